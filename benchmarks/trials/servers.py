"""The peers of benchmarks/server.py, each around an export's own predict.py.

    EXPORT=FOLDER PORT=8000 python servers.py fastapi|mosec|litserve

mosec and LitServe batch, and give the reply that tfbert gives for `inputs`.
"""

import os
import sys
from operator import itemgetter

import orjson

sys.path.insert(0, os.environ["EXPORT"])
import predict

_HOST = "127.0.0.1"
_PORT = int(os.environ["PORT"])
_MAX_BATCH_SIZE = int(os.environ.get("BATCH_SIZE", 16))
_WAIT_MILLISECONDS = 1  # the least that mosec takes


def list_scores(model, texts):
    """Returns each text's labels and scores, the highest first."""
    rows = []
    for result in model(texts):
        ranked = sorted(result["probabilities"].items(), key=itemgetter(1), reverse=True)
        rows.append([{"label": label, "score": score} for label, score in ranked])
    return rows


def serve_with_fastapi():
    """The plain service that one writes first: a call of the model for each request."""
    import uvicorn
    from fastapi import FastAPI

    app = FastAPI()
    model = predict.load()

    @app.post("/predict")
    def answer(rows: list[str | list[str] | dict]):
        return model(rows)

    uvicorn.run(app, host=_HOST, port=_PORT, access_log=False)


if sys.argv[1] == "mosec":
    import mosec

    class MosecWorker(mosec.Worker):
        def __init__(self):
            super().__init__()
            self.model = predict.load()

        def deserialize(self, data):
            return orjson.loads(data)["inputs"]

        def forward(self, data):
            return list_scores(self.model, data)

        def serialize(self, data):
            return orjson.dumps(data)


def serve_with_mosec():
    sys.argv += ["--address", _HOST, "--port", str(_PORT), "--log-level", "error"]
    server = mosec.Server()
    server.append_worker(
        MosecWorker,
        max_batch_size=_MAX_BATCH_SIZE,
        max_wait_time=_WAIT_MILLISECONDS,
        route="/predict",
    )
    server.run()


if sys.argv[1] == "litserve":
    import litserve
    from fastapi import Response

    class LitApi(litserve.LitAPI):
        def setup(self, device):
            self.model = predict.load()

        def decode_request(self, request):
            return request["inputs"]

        def predict(self, texts):
            return list_scores(self.model, texts)

        def encode_response(self, output):
            return Response(orjson.dumps(output), media_type="application/json")


def serve_with_litserve():
    api = LitApi(max_batch_size=_MAX_BATCH_SIZE, batch_timeout=_WAIT_MILLISECONDS / 1000)
    server = litserve.LitServer(api, accelerator="cpu")
    server.run(host=_HOST, port=_PORT, log_level="error", generate_client_file=False)


if __name__ == "__main__":
    {"fastapi": serve_with_fastapi, "mosec": serve_with_mosec, "litserve": serve_with_litserve}[
        sys.argv[1]
    ]()
