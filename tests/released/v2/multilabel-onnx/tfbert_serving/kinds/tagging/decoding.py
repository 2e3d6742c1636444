"""From the logits of a text's windows to its tags and entities."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfbert_serving.kinds.decoding import Columns, class_values, log_softmax
from tfbert_serving.kinds.tagging.schemes import best_tags, entities, repaired
from tfbert_serving.tables.arrays import objects
from tfbert_serving.tables.cells import Words
from tfbert_serving.tasks import Task
from tfbert_serving.text.windows import Windows
from tfbert_serving.text.words import word_offsets


def words_of(text: str) -> Sequence[tuple[int, int]]:
    return text.offsets if isinstance(text, Words) else word_offsets(text)


def first_pieces(text: str, windows: Windows) -> tuple[np.ndarray, np.ndarray]:
    """Which words have a piece at all, and where the first piece of each of those stands."""
    starts, ends = np.array(words_of(text), np.int64).reshape(-1, 2).T
    pieces = np.searchsorted(windows.offsets[:, 1], starts, side="right")
    has_piece = np.r_[windows.offsets[:, 0], len(text)][pieces] < ends
    return has_piece, windows.homes[pieces[has_piece]]


def merge(task: Task, text: str, windows: Windows, outputs: np.ndarray) -> dict[str, Any]:
    """A word that the tokenizer drops, such as a control character, favours no tag."""
    has_piece, places = first_pieces(text, windows)
    logits = np.zeros((len(has_piece), len(task.classes)), np.float32)
    logits[has_piece] = outputs.reshape(-1, len(task.classes))[places]
    output = decoded(task, logits)
    if isinstance(text, Words):
        return output
    parts = spans(task, output["tags"], words_of(text))
    found = [{"text": text[a:b], "type": type_, "start": a, "end": b} for a, b, type_ in parts]
    return output | {"entities": found}


def decoded(task: Task, logits: np.ndarray) -> dict[str, Any]:
    # A hub's tagger may have learned IOB1 or BIOES, so each of its words takes its likeliest tag.
    ids = logits.argmax(axis=1) if task.is_imported else best_tags(task.classes, logits)
    tags = repaired(task.classes, ids)
    return {"tags": tags, "log_probabilities": log_softmax(logits, axis=1).ravel()}


def spans(
    task: Task, tags: Sequence[str], words: Sequence[tuple[int, int]]
) -> list[tuple[int, int, str]]:
    return [(words[a][0], words[b - 1][1], type_) for type_, a, b in entities(task.classes, tags)]


def decide(task: Task, outputs: np.ndarray) -> np.ndarray:
    return objects(list(output["tags"]) for output in outputs)


def answers(task: Task, outputs: np.ndarray) -> Columns:
    values = dict(zip(task.classes, class_values(task), strict=True))
    return {
        "prediction": [e.get("entities", [values.get(t, t) for t in e["tags"]]) for e in outputs]
    }
