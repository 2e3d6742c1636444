"""Between a text's words and its windows. A word is tagged at its first piece, in one window.

A record's target is 0 where no word begins, and otherwise one more than the tag's index.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfbert.kinds import marks
from tfbert.kinds.tagging import decoding
from tfbert.tables.arrays import objects
from tfbert.tables.cells import divided
from tfbert.tasks import Task, Texts
from tfbert.text.tokenizer import Tokenizer
from tfbert.text.windows import Windows


def as_labelled(texts: Texts, labels: np.ndarray) -> Texts:
    pairs = zip(texts[0], labels, strict=True)
    return [[divided(text, zip(y["starts"], y["ends"], strict=True)) for text, y in pairs]]


def targets(
    task: Task, tokenizer: Tokenizer, text: str, windows: Windows, label: Any
) -> np.ndarray:
    has_piece, places = decoding.first_pieces(text, windows)
    ids = {tag: index for index, tag in enumerate(task.classes, 1)}
    result = np.zeros(windows.tokens.shape, np.int16)
    result.flat[places] = np.array([ids.get(tag, 0) for tag in label["tags"]], int)[has_piece]
    return result


def unreachable(label: Any, targets: np.ndarray) -> str:
    return ""


def count(targets: np.ndarray) -> int:
    return max(int(np.count_nonzero(targets)), 1)


def probe(vectors: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return vectors[targets > 0], targets[targets > 0][:, None]


merge = decoding.merge


def consensus(text: str, answers: Sequence[tuple[Task, Any]]) -> dict[str, Any]:
    """The best tags by the mean of the probabilities."""
    task, logs = answers[0][0], [output["log_probabilities"] for _, output in answers]
    summed = np.logaddexp.reduce(logs).reshape(-1, len(task.classes))
    starts, ends = np.array(decoding.words_of(text), int).reshape(-1, 2).T.tolist()
    return {"tags": decoding.decoded(task, summed)["tags"], "starts": starts, "ends": ends}


def as_examples(
    task: Task, targets: np.ndarray, outputs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    labels = objects({"tags": [task.classes[n - 1] for n in row[row > 0]]} for row in targets)
    pairs = zip(targets, outputs.reshape(*targets.shape, -1), strict=True)
    return labels, objects(decoding.decoded(task, logits[row > 0]) for row, logits in pairs)


def marked(task: Task, texts: Sequence[str], label: Any, output: Any) -> list[marks.Marked]:
    words = list(zip(label["starts"], label["ends"], strict=True))
    sides = {"true": label["tags"], "predicted": output["tags"]}
    focus = next(
        (start for (start, _), a, b in zip(words, *sides.values(), strict=True) if a != b), 0
    )
    return [
        marks.marked(k, texts[0], decoding.spans(task, v, words), focus) for k, v in sides.items()
    ]


def signatures(task: Task, read: Callable[..., Any]) -> dict[str, Any]:
    from tfbert.kinds.tagging import graph  # only an export waits for TensorFlow

    return graph.signatures(task, read)
