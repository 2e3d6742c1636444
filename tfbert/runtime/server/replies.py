"""Runs a batch of requests through the model, and makes each one's reply."""

import logging
import re
import traceback
from collections import defaultdict
from collections.abc import Sequence
from http import HTTPStatus
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import orjson

from ..column_plan import ColumnOptions
from ..decisions import choose_classes
from ..errors import TfbertError
from ..probabilities import compute_confidence, compute_probabilities
from ..serving import Inputs, ServedModel, TaskChunk, TaskTexts, transpose
from ..texts import concatenate_texts
from .limits import RefusalError
from .metrics import Metrics
from .protocol import Request, ScoreFormat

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
    results: list[Any] = []
    if score_format is None:
        results = transpose(
            model.predict_columns(inputs, options, nests=True, observe=chunks.append)
        )
    else:
        chunks = list(model.run(inputs, ColumnOptions(min_confidence=options.min_confidence)))
        for chunk in chunks:
            results += _list_scores(chunk, score_format)

    is_flat = score_format is not None and not score_format.is_nested
    remaining = iter(results)
    replies = []
    for request in requests:
        own_results = list(islice(remaining, request.inputs.row_count))
        body = orjson.dumps(own_results[0] if is_flat else own_results)
        replies.append(Reply(HTTPStatus.OK.value, body))
    metrics.count_batch(inputs.row_count, chunks)  # last, since a batch that fails is run again
    return replies


def _join_inputs(parts: Sequence[Inputs]) -> Inputs:
    groups = []
    for same_groups in zip(*(part.groups for part in parts), strict=True):
        texts = concatenate_texts(*(group.texts for group in same_groups))
        groups.append(TaskTexts(same_groups[0].tasks, texts))
    return Inputs(groups, parts[0].names_tasks, sum(part.row_count for part in parts))


def _list_scores(result: TaskChunk, score_format: ScoreFormat) -> list[list[dict[str, Any]]]:
    """Returns each row's labels with their scores, the highest first.

    Clients take the first label for the prediction. So a classifier's predicted class stands there
    even where tuned thresholds make it another than the likeliest, and says whether it abstained.
    """
    task = result.plan.task
    outputs = result.chunk.outputs
    if task.kind == "regression":
        numbers = result.pipeline.decoders[task.name].decide(task, outputs).tolist()
        return [[{"label": task.name, "score": number}] for number in numbers]

    scores = outputs if score_format.gives_logits else compute_probabilities(task, outputs)
    sort_keys = -outputs
    if task.kind == "classification" and task.thresholds:
        sort_keys[np.arange(len(outputs)), choose_classes(task, outputs)] = -np.inf
    class_ids = np.argsort(sort_keys, axis=1, kind="stable")[:, : score_format.top_k]
    sorted_scores = np.take_along_axis(scores, class_ids, axis=1)

    classes = task.classes
    rows = [
        [{"label": classes[index], "score": score} for index, score in zip(ids, row, strict=True)]
        for ids, row in zip(class_ids.tolist(), sorted_scores.tolist(), strict=True)
    ]
    if task.min_confidence is not None:
        abstained = compute_confidence(task, outputs) < task.min_confidence
        for row, is_unsure in zip(rows, abstained.tolist(), strict=True):
            row[0]["abstained"] = is_unsure
    return rows
