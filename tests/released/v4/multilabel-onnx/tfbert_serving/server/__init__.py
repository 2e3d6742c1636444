"""The HTTP server, for `tfbert serve` and for an export's serve.py.

Only this part of the runtime needs Starlette, uvicorn, orjson and `prometheus_client`.

    launch ──> app ──> protocol ──> batcher ──> replies ──> the model
"""
