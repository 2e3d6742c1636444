"""Reads a request to /predict, in either of its forms, and refuses a bad one before it is queued.

A list of rows gets what the export's Python model returns. An object with `inputs` gets labels and
scores, as from Hugging Face's text-embeddings-inference (TEI).
"""

import json
from collections.abc import Callable, Hashable
from functools import lru_cache
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from ..column_plan import ColumnOptions
from ..errors import TfbertError, listing
from ..limits import TOO_DEEP, find_too_deep_line
from ..serving import Inputs, ServedModel, check_numbers
from ..task import Task
from .limits import Limits, RefusalError

_KINDS_WITH_SCORES = ("classification", "multilabel", "regression")
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


class ScoreFormat(NamedTuple):
    """How a request with `inputs` wants its labels and scores."""

    is_nested: bool  # a list for each row, even if there is only one
    gives_logits: bool
    top_k: int | None


class Request(NamedTuple):
    """A request that the model can run."""

    inputs: Inputs
    options: ColumnOptions
    score_format: ScoreFormat | None  # None for a list of rows
    is_large: bool

    @property
    def batch_key(self) -> Hashable:
        """Requests with the same key can share a call of the model."""
        shapes = tuple(
            (len(group.texts), *[task.name for task in group.tasks]) for group in self.inputs.groups
        )
        return shapes, self.inputs.names_tasks, self.options, self.score_format


def parse_request(model: ServedModel, query: bytes, body: bytes, limits: Limits) -> Request:
    """Returns the request, or raises a `RefusalError` or a `TfbertError` with the cause."""
    task_name, options = _parse_query(query)
    document = _parse_json(body)
    score_format = None
    if isinstance(document, list):
        rows = document
    elif isinstance(document, dict) and "inputs" in document:
        task = _find_scored_task(model, task_name, options)
        rows, score_format = _parse_inputs(document, task, options)
    else:
        raise TfbertError('Send a list of rows, such as ["A text."], or {"inputs": "A text."}.')

    if len(rows) > limits.max_rows:
        raise RefusalError(
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
            f"The request has {len(rows):,} rows, and the limit is {limits.max_rows:,}.",
        )
    is_large = (
        len(rows) > limits.max_small_rows
        or len(body) > limits.max_small_bytes
        or options.explain  # it runs the model dozens of times for each row
    )
    return Request(model.read(rows, task_name), options, score_format, is_large)


def _parse_boolean(word: str) -> bool:
    return _BOOLEANS[word.lower()]


_PARSERS_BY_PARAMETER: dict[str, tuple[Callable[[str], Any], str]] = {
    "task": (str, "a task's name"),
    "top_k": (int, "a whole number"),
    "min_confidence": (float, "a number"),
    "explain": (_parse_boolean, "true or false"),
    "unfamiliar": (_parse_boolean, "true or false"),
}


@lru_cache(maxsize=64)
def _parse_query(query: bytes) -> tuple[str | None, ColumnOptions]:
    """Returns the task that the URL names, and its other parameters."""
    values = {}
    for name, word in parse_qsl(query.decode(errors="replace"), keep_blank_values=True):
        if name not in _PARSERS_BY_PARAMETER:
            known = listing(_PARSERS_BY_PARAMETER)
            raise TfbertError(f"There is no parameter {name!r}. The parameters are: {known}.")
        parse, description = _PARSERS_BY_PARAMETER[name]
        try:
            values[name] = parse(word)
        except (KeyError, ValueError):
            raise TfbertError(f"{name} is {word!r}, and must be {description}.") from None
    task_name = values.pop("task", None)
    options = ColumnOptions(**values)
    check_numbers(options)
    return task_name, options


def _parse_json(body: bytes) -> Any:
    # orjson would refuse half of a surrogate pair, which JavaScript leaves where it cuts an emoji.
    try:
        text = body.decode("utf-8-sig")
        if find_too_deep_line(text) is not None:
            raise RefusalError(HTTPStatus.BAD_REQUEST, f"The body {TOO_DEEP}.")
        return json.loads(text)
    except ValueError as error:
        raise RefusalError(
            HTTPStatus.BAD_REQUEST, f"The body is not JSON in UTF-8: {error}."
        ) from None


def _find_scored_task(model: ServedModel, name: str | None, options: ColumnOptions) -> Task:
    """Returns the one task whose labels and scores a request with `inputs` gets."""
    tasks = model.find_tasks(name)
    if len(tasks) > 1:
        raise TfbertError(
            f"`inputs` gets the scores of one task. Add ?task=NAME, with one of: "
            f"{listing(model.tasks)}. A list of rows gets all tasks."
        )
    if not tasks or tasks[0].kind not in _KINDS_WITH_SCORES:
        raise TfbertError('This model has no labels with scores. Send a list, as in ["A text."].')
    if options.explain or options.unfamiliar:
        raise TfbertError('For explain and unfamiliar, send a list, as in ["A text."].')
    return tasks[0]


def _parse_inputs(
    document: dict[str, Any], task: Task, options: ColumnOptions
) -> tuple[list[Any], ScoreFormat]:
    """Returns the rows of a request with `inputs`, and the format of its reply."""
    inputs = document["inputs"]
    is_batch = _is_batch(inputs, task)
    parameters = document.get("parameters")
    if not isinstance(parameters, dict | None):
        raise TfbertError("`parameters` must be an object.")
    score_format = ScoreFormat(
        # `InferenceClient` always sends `parameters`, and reads the reply as a batch of one.
        is_nested=is_batch or parameters is not None,
        gives_logits=_wants_logits(document.get("raw_scores"), parameters or {}, task),
        top_k=_read_top_k(parameters or {}, default=options.top_k),
    )
    return inputs if is_batch else [inputs], score_format


def _is_batch(inputs: Any, task: Task) -> bool:
    """A list of strings is one row, as in TEI, unless the task cannot read so many texts."""
    if not isinstance(inputs, list):
        return False
    has_only_strings = all(isinstance(item, str) for item in inputs)
    return not (has_only_strings and len(inputs) in task.text_column_counts and len(inputs) > 1)


def _wants_logits(raw_scores: Any, parameters: dict[str, Any], task: Task) -> bool:
    if not isinstance(raw_scores, bool | None):
        raise TfbertError("`raw_scores` must be true or false.")
    function = parameters.get("function_to_apply")
    own_function = {"classification": "softmax", "multilabel": "sigmoid"}.get(task.kind, "none")
    if function not in (None, "none", own_function):
        raise TfbertError(f"This model's `function_to_apply` is {own_function!r}.")
    return bool(raw_scores) or function == "none"


def _read_top_k(parameters: dict[str, Any], default: int | None) -> int | None:
    top_k = parameters.get("top_k")
    if top_k is None:
        return default
    check_numbers(ColumnOptions(top_k=top_k))
    return top_k
