"""The web application: its routes, around one export."""

import base64
import hashlib
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict
from http import HTTPStatus
from pathlib import Path
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from ..errors import TfbertError
from ..serving import ServedModel
from .endpoint import PredictEndpoint, check_api_key
from .limits import Limits, RefusalError
from .metrics import Metrics
from .replies import make_error_reply

_PAGE = Path(__file__).with_name("page.html")
_OPENAPI = Path(__file__).with_name("openapi.json")
_TASK_FIELDS = ("name", "kind", "text", "classes", "min_confidence")


def build_app(model: ServedModel, *, limits: Limits, api_key: str | None) -> ASGIApp:
    """Returns the ASGI app. Only what tells nothing of the model is open without the API key."""
    _warm_up(model)
    metrics = Metrics(model.find_tasks(None))
    predict = PredictEndpoint(model, metrics, limits=limits, api_key=api_key)
    page = _PAGE.read_text(encoding="utf-8")
    page_headers = {"content-security-policy": _write_security_policy(page)}
    description = _OPENAPI.read_bytes()

    @asynccontextmanager
    async def run_model_threads(app: Starlette) -> AsyncIterator[None]:
        predict.start()
        yield
        predict.stop()

    async def show_health(request: Request) -> Response:
        if not predict.is_healthy:
            raise RefusalError(HTTPStatus.SERVICE_UNAVAILABLE, "The model's thread has ended.")
        return JSONResponse({"status": "ok"})

    async def show_info(request: Request) -> Response:
        check_api_key(request.scope, api_key)
        return JSONResponse(_describe_model(model) | {"limits": asdict(limits)})

    async def show_metrics(request: Request) -> Response:
        check_api_key(request.scope, api_key)
        return Response(metrics.render(), media_type=CONTENT_TYPE_LATEST)

    async def show_page(request: Request) -> Response:
        return HTMLResponse(page, headers=page_headers)

    async def show_description(request: Request) -> Response:
        return Response(description, media_type="application/json")

    routes = [
        Route("/predict", predict, methods=["POST"]),
        Route("/", predict, methods=["POST"]),  # where Hugging Face's clients send by default
        Route("/", show_page),
        Route("/health", show_health),
        Route("/info", show_info),
        Route("/metrics", show_metrics),
        Route("/openapi.json", show_description),
    ]
    app = Starlette(
        routes=routes, lifespan=run_model_threads, exception_handlers={RefusalError: _refuse}
    )

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        """Takes a prediction past the middleware, which it does not need."""
        is_prediction = scope.get("method") == "POST" and scope["path"] == "/predict"
        await (predict if is_prediction else app)(scope, receive, send)

    return dispatch


async def _refuse(request: Request, error: Exception) -> Response:
    reply = make_error_reply(error)
    return Response(reply.body, reply.status, reply.headers, media_type="application/json")


def _warm_up(model: ServedModel) -> None:
    """Builds every pipeline and reads every file now, so the folder may be replaced later."""
    for task in model.find_tasks(None):
        rows = [dict.fromkeys(task.text, "a")]
        model(rows, task.name)
        with suppress(TfbertError):  # not every task has a detector
            model(rows, task.name, unfamiliar=True)


def _describe_model(model: ServedModel) -> dict[str, Any]:
    fields = model.export_fields
    run = fields["run"] or {}
    return {
        "id": fields["id"],
        "run_id": run.get("id"),
        "tfbert_version": fields["tfbert_version"],
        "quantize": fields["quantize"],
        "max_seq_length": fields["layout"]["max_seq_length"],
        "tasks": [{name: task[name] for name in _TASK_FIELDS} for task in fields["tasks"]],
        "scores": run.get("scores"),
    }


def _write_security_policy(page: str) -> str:
    """Lets the browser run only the page's own style and script, and reach only this server."""
    directives = ["default-src 'none'", "connect-src 'self'", "img-src data:"]
    for tag, source in re.findall(r"<(style|script)>(.*?)</\1>", page, re.DOTALL):
        digest = base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
        directives.append(f"{tag}-src 'sha256-{digest}'")
    return "; ".join([*directives, "form-action 'none'", "frame-ancestors 'none'"])
