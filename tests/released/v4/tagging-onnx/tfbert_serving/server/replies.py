"""Runs a batch of requests through the model, and makes each one's reply."""

import logging
import re
import traceback
from collections import defaultdict
from collections.abc import Sequence
from http import HTTPStatus
from itertools import islice
from typing import NamedTuple

import orjson

from ..column_plan import ColumnOptions
from ..errors import TfbertError
from ..serving import Inputs, ServedModel, TaskChunk, TaskTexts, transpose
from ..texts import concatenate_texts
from .limits import RefusalError
from .metrics import Metrics
from .protocol import Request
from .scores import encode_scores

_LOG = logging.getLogger("tfbert.server")
_FLAG = re.compile(r"--(task|top_k|min_confidence|explain|unfamiliar)\b")
# TEI's names for errors. Any other is "Validation".
_ERROR_TYPES = {
    HTTPStatus.TOO_MANY_REQUESTS: "Overloaded",
    HTTPStatus.INTERNAL_SERVER_ERROR: "Backend",
    HTTPStatus.SERVICE_UNAVAILABLE: "Unhealthy",
}
_HEADERS_BY_STATUS: dict[int, dict[str, str]] = {
    HTTPStatus.UNAUTHORIZED: {"www-authenticate": "Bearer"},
    HTTPStatus.REQUEST_TIMEOUT: {"connection": "close"},
    HTTPStatus.TOO_MANY_REQUESTS: {"retry-after": "1"},
}


class Reply(NamedTuple):
    """A status, and a body in JSON."""

    status: int
    body: bytes

    @property
    def headers(self) -> dict[str, str]:
        """The headers that the status calls for."""
        return _HEADERS_BY_STATUS.get(self.status, {})


def reply_to_batch(
    model: ServedModel, metrics: Metrics, requests: Sequence[Request]
) -> list[Reply]:
    """Returns a reply for each request. One that fails takes none of the others with it."""
    indices_by_key = defaultdict(list)
    for index, request in enumerate(requests):
        indices_by_key[request.batch_key].append(index)

    replies: dict[int, Reply] = {}
    for indices in indices_by_key.values():
        alike = [requests[index] for index in indices]
        replies.update(zip(indices, _reply_or_isolate(model, metrics, alike), strict=True))
    return [replies[index] for index in range(len(requests))]


def make_error_reply(error: Exception) -> Reply:
    """Returns the reply for a request that has raised this. An error of our own is also logged."""
    if isinstance(error, RefusalError):
        status = error.status
        message = str(error)
    elif isinstance(error, TfbertError):
        status = HTTPStatus.UNPROCESSABLE_ENTITY
        message = _FLAG.sub(r"\1", error.args[0])  # here they are parameters of the URL
    else:
        status = HTTPStatus.INTERNAL_SERVER_ERROR
        message = f"The model failed on this request, with a {type(error).__name__}."
        # The exception's own message may quote a user's text, so only its frames are logged.
        _LOG.error("%s\n%s", message, "".join(traceback.format_tb(error.__traceback__)))
    # TEI's clients read `error`, and FastAPI's read `detail`.
    error_type = _ERROR_TYPES.get(status, "Validation")
    document = {"error": message, "error_type": error_type, "detail": message}
    return Reply(int(status), orjson.dumps(document))


def _reply_or_isolate(
    model: ServedModel, metrics: Metrics, requests: Sequence[Request]
) -> list[Reply]:
    """Runs like requests together. If that fails, it halves them until the cause stands alone."""
    try:
        return _reply_together(model, metrics, requests)
    except Exception as error:
        if len(requests) == 1:
            return [make_error_reply(error)]
    middle = len(requests) // 2
    first_half = _reply_or_isolate(model, metrics, requests[:middle])
    return first_half + _reply_or_isolate(model, metrics, requests[middle:])


def _reply_together(
    model: ServedModel, metrics: Metrics, requests: Sequence[Request]
) -> list[Reply]:
    inputs = _join_inputs([request.inputs for request in requests])
    options = requests[0].options
    score_format = requests[0].score_format
    chunks: list[TaskChunk] = []
    encoded_rows: list[bytes] = []
    if score_format is None:
        columns = model.predict_columns(inputs, options, nests=True, observe=chunks.append)
        encoded_rows += map(orjson.dumps, transpose(columns))
    else:
        chunks += model.run(inputs, ColumnOptions(min_confidence=options.min_confidence))
        for chunk in chunks:
            encoded_rows += encode_scores(chunk, score_format)

    is_list = score_format is None or score_format.is_nested
    remaining = iter(encoded_rows)
    replies = []
    for request in requests:
        body = b",".join(islice(remaining, request.inputs.row_count))
        replies.append(Reply(200, b"[%b]" % body if is_list else body))
    metrics.count_batch(inputs.row_count, chunks)  # last, since a batch that fails is run again
    return replies


def _join_inputs(parts: Sequence[Inputs]) -> Inputs:
    groups = []
    for same_groups in zip(*(part.groups for part in parts), strict=True):
        texts = concatenate_texts(*(group.texts for group in same_groups))
        groups.append(TaskTexts(same_groups[0].tasks, texts))
    return Inputs(groups, parts[0].names_tasks, sum(part.row_count for part in parts))
