"""Between a text's words and its windows. A word is tagged at its first piece, in one window.

A record's target is 0 where no word begins, and otherwise one more than the tag's index.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special

from tfbert.kinds import marks
from tfbert.kinds.tagging.cells import words_of
from tfbert.kinds.tagging.schemes import best_tags, entities, repaired
from tfbert.tables.arrays import objects
from tfbert.tables.cells import Words, divided
from tfbert.tasks import Task, Texts
from tfbert.text.tokenizer import Tokenizer
from tfbert.text.windows import Windows


def as_labelled(texts: Texts, labels: np.ndarray) -> Texts:
    pairs = zip(texts[0], labels, strict=True)
    return [[divided(text, zip(y["starts"], y["ends"], strict=True)) for text, y in pairs]]


def _places(text: str, windows: Windows) -> tuple[np.ndarray, np.ndarray]:
    """Which words have a piece at all, and where the first piece of each of those stands."""
    starts, ends = np.array(words_of(text), np.int64).reshape(-1, 2).T
    pieces = np.searchsorted(windows.offsets[:, 1], starts, side="right")
    has_piece = np.r_[windows.offsets[:, 0], len(text)][pieces] < ends
    return has_piece, windows.homes[pieces[has_piece]]


def targets(
    task: Task, tokenizer: Tokenizer, text: str, windows: Windows, label: Any
) -> np.ndarray:
    has_piece, places = _places(text, windows)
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


def merge(task: Task, text: str, windows: Windows, outputs: np.ndarray) -> dict[str, Any]:
    """A word that the tokenizer drops, such as a control character, favours no tag."""
    has_piece, places = _places(text, windows)
    logits = np.zeros((len(has_piece), len(task.classes)), np.float32)
    logits[has_piece] = outputs.reshape(-1, len(task.classes))[places]
    output = _decoded(task, logits)
    if isinstance(text, Words):
        return output
    spans = _spans(task, output["tags"], words_of(text))
    found = [{"text": text[a:b], "type": type_, "start": a, "end": b} for a, b, type_ in spans]
    return output | {"entities": found}


def _decoded(task: Task, logits: np.ndarray) -> dict[str, Any]:
    # A hub's tagger may have learned IOB1 or BIOES, so each of its words takes its likeliest tag.
    ids = logits.argmax(axis=1) if task.is_imported else best_tags(task.classes, logits)
    tags = repaired(task.classes, ids)
    return {"tags": tags, "log_probabilities": special.log_softmax(logits, axis=1).ravel()}


def _spans(
    task: Task, tags: Sequence[str], words: Sequence[tuple[int, int]]
) -> list[tuple[int, int, str]]:
    return [(words[a][0], words[b - 1][1], type_) for type_, a, b in entities(task.classes, tags)]


def as_examples(
    task: Task, targets: np.ndarray, outputs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    labels = objects({"tags": [task.classes[n - 1] for n in row[row > 0]]} for row in targets)
    pairs = zip(targets, outputs.reshape(*targets.shape, -1), strict=True)
    return labels, objects(_decoded(task, logits[row > 0]) for row, logits in pairs)


def marked(task: Task, texts: Sequence[str], label: Any, output: Any) -> list[marks.Marked]:
    words = list(zip(label["starts"], label["ends"], strict=True))
    sides = {"true": label["tags"], "predicted": output["tags"]}
    focus = next(
        (start for (start, _), a, b in zip(words, *sides.values(), strict=True) if a != b), 0
    )
    return [marks.marked(k, texts[0], _spans(task, v, words), focus) for k, v in sides.items()]


def signatures(task: Task, read: Callable[..., Any]) -> dict[str, Any]:
    from tfbert.kinds.tagging import graph  # only an export waits for TensorFlow

    return graph.signatures(task, read)
