"""The reply to a request with `inputs`: each row's labels and scores, in JSON."""

from functools import cache

import numpy as np
import orjson

from ..arrays import make_object_array
from ..decisions import choose_classes
from ..probabilities import compute_confidence, compute_probabilities
from ..serving import TaskChunk
from .protocol import ScoreFormat

_ENDS_OF_FIRST_ENTRY = {False: b',"abstained":false', True: b',"abstained":true'}


def encode_scores(result: TaskChunk, score_format: ScoreFormat) -> list[bytes]:
    """Returns each row's list of labels and scores, the highest first.

    Clients take the first label for the prediction. So a classifier's predicted class stands there
    even where tuned thresholds make it another than the likeliest, and says whether it abstained.
    """
    task = result.plan.task
    outputs = result.chunk.outputs
    if task.kind == "regression":
        numbers = result.pipeline.decoders[task.name].decide(task, outputs).tolist()
        return [orjson.dumps([{"label": task.name, "score": number}]) for number in numbers]

    scores = outputs if score_format.gives_logits else compute_probabilities(task, outputs)
    rows = np.arange(len(outputs))
    sort_keys = -outputs
    if task.kind == "classification" and task.thresholds:
        sort_keys[rows, choose_classes(task, outputs)] = -np.inf
    class_ids = sort_keys.argsort(axis=1, kind="stable")[:, : score_format.top_k]

    # A dict for each class would cost half as much as a small model does. So each row is joined
    # from pieces of JSON: an entry's opening, its score, the next opening, and so on.
    pieces = np.empty((*class_ids.shape, 2), object)
    pieces[:, :, 0] = _encode_openings(task.classes)[class_ids]
    pieces[:, :, 1] = _encode_numbers(scores[rows[:, None], class_ids])
    if task.min_confidence is not None:
        abstained = compute_confidence(task, outputs) < task.min_confidence
        pieces[:, 0, 1] += make_object_array(map(_ENDS_OF_FIRST_ENTRY.get, abstained.tolist()))
    joined = map(b"".join, pieces.reshape(len(rows), -1).tolist())
    return [b"[%b}]" % entries.removeprefix(b"},") for entries in joined]


@cache
def _encode_openings(classes: tuple[str, ...]) -> np.ndarray:
    """Returns, for each class, all that stands between the previous entry's score and its own."""
    return make_object_array(b'},{"label":%b,"score":' % orjson.dumps(name) for name in classes)


def _encode_numbers(numbers: np.ndarray) -> np.ndarray:
    """Returns each number in JSON, with the digits of float32, as an array of the same shape."""
    flat = numbers.astype(np.float32).ravel()
    encoded = orjson.dumps(flat, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].split(b",")
    return np.fromiter(encoded, object, len(flat)).reshape(numbers.shape)
