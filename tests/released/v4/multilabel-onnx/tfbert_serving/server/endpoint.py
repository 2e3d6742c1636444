"""The endpoint /predict, from a request's first byte to its reply."""

import asyncio
import hmac
import sys
import time
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from ..serving import ServedModel
from .batcher import Batcher
from .limits import Limits, RefusalError
from .metrics import Metrics
from .protocol import Request, parse_request
from .replies import Reply, make_error_reply, reply_to_batch

_BATCH_BYTES = 32_000  # of the bodies in one batch, which bounds the wait for it
# How long a thread may keep the interpreter from the others, while a large request runs.
_SHORT_SWITCH_SECONDS = 0.0005


class PredictEndpoint:
    """A plain ASGI app, which saves each request the time of Starlette's own objects."""

    def __init__(
        self, model: ServedModel, metrics: Metrics, *, limits: Limits, api_key: str | None
    ) -> None:
        self._model = model
        self._metrics = metrics
        self._limits = limits
        self._api_key = api_key
        self._requests_in_flight = 0

    def start(self) -> None:
        """Starts the model's threads, from within the event loop."""
        self._small = Batcher(self._run_batch, batch_size=_BATCH_BYTES)
        self._large = Batcher(self._run_large_request, batch_size=1)

    def stop(self) -> None:
        """Ends the model's threads, after the last request."""
        self._small.close()
        self._large.close()

    @property
    def is_healthy(self) -> bool:
        return self._small.is_alive and self._large.is_alive

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.perf_counter()
        self._requests_in_flight += 1
        try:
            reply = await self._predict(scope, receive)
        except ClientDisconnect:
            return
        except asyncio.CancelledError:  # by uvicorn, at the deadline of a shutdown
            refusal = RefusalError(HTTPStatus.SERVICE_UNAVAILABLE, "The server is shutting down.")
            reply = make_error_reply(refusal)
        except Exception as error:
            reply = make_error_reply(error)
        finally:
            self._requests_in_flight -= 1
        self._metrics.count_request(reply.status, time.perf_counter() - began)
        await _send_reply(reply, send)

    async def _predict(self, scope: Scope, receive: Receive) -> Reply:
        limits = self._limits
        check_api_key(scope, self._api_key)
        if self._requests_in_flight > limits.max_requests:
            raise _make_overload_error(f"{limits.max_requests:,} requests")
        body = await _read_body(scope, receive, limits)
        request = parse_request(self._model, scope["query_string"], body, limits)
        if not request.is_large:
            return await self._small.submit(request, len(body))
        if self._large.pending >= limits.max_large_requests:
            raise _make_overload_error(f"{limits.max_large_requests:,} large requests")
        return await _wait_while_connected(self._large.submit(request, len(body)), receive)

    def _run_batch(self, requests: Sequence[Request]) -> list[Reply]:
        return reply_to_batch(self._model, self._metrics, requests)

    def _run_large_request(self, requests: Sequence[Request]) -> list[Reply]:
        """Lets the other threads interrupt it often. At other times, that would only slow them."""
        usual_seconds = sys.getswitchinterval()
        sys.setswitchinterval(_SHORT_SWITCH_SECONDS)
        try:
            return self._run_batch(requests)
        finally:
            sys.setswitchinterval(usual_seconds)


def check_api_key(scope: Scope, api_key: str | None) -> None:
    """Refuses a request without the key, if the server has one."""
    if api_key is None:
        return
    scheme, _, token = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
    if scheme.lower() != b"bearer" or not hmac.compare_digest(token.strip(), api_key.encode()):
        raise RefusalError(
            HTTPStatus.UNAUTHORIZED, "Send the API key, in the header `Authorization: Bearer KEY`."
        )


async def _wait_while_connected(reply: asyncio.Future[Reply], receive: Receive) -> Reply:
    """Waits for a reply, and cancels the work for it if the client disconnects first."""
    # After the body, the only message that can come is the disconnect.
    disconnect: asyncio.Future[Any] = asyncio.ensure_future(receive())
    try:
        await asyncio.wait([reply, disconnect], return_when=asyncio.FIRST_COMPLETED)
        if not reply.done():
            raise ClientDisconnect
        return reply.result()
    finally:
        reply.cancel()
        disconnect.cancel()


async def _send_reply(reply: Reply, send: Send) -> None:
    headers = [
        (b"content-type", b"application/json"),
        (b"content-length", b"%d" % len(reply.body)),
    ]
    headers += [(name.encode(), value.encode()) for name, value in reply.headers.items()]
    await send({"type": "http.response.start", "status": reply.status, "headers": headers})
    await send({"type": "http.response.body", "body": reply.body})


async def _read_body(scope: Scope, receive: Receive, limits: Limits) -> bytes:
    """Reads the body. One that is too large is refused by its header, or as soon as it shows."""
    _check_body_size(int(dict(scope["headers"]).get(b"content-length", 0)), limits)
    body = bytearray()
    try:
        async with asyncio.timeout(limits.max_body_seconds):
            while True:
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise ClientDisconnect
                body += message["body"]
                _check_body_size(len(body), limits)
                if not message.get("more_body"):
                    return bytes(body)
    except TimeoutError:
        raise RefusalError(
            HTTPStatus.REQUEST_TIMEOUT,
            f"The body did not arrive within {limits.max_body_seconds:g} seconds.",
        ) from None


def _check_body_size(size: int, limits: Limits) -> None:
    if size > limits.max_body_bytes:
        raise RefusalError(
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
            f"The body is larger than the limit of {limits.max_body_bytes:,} bytes.",
        )


def _make_overload_error(limit: str) -> RefusalError:
    return RefusalError(
        HTTPStatus.TOO_MANY_REQUESTS, f"The server is at its limit of {limit}. Try again shortly."
    )
