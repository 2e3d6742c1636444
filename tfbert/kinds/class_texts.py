"""Turns the names of classes into texts that an encoder can read, for zero-shot and few-shot."""

import re
from collections.abc import Mapping

from tfbert.runtime.task import Task

# The gaps in snake_case, kebab-case and CamelCase.
_WORD_GAP = re.compile(r"[_-]|(?<=[a-z])(?=[A-Z][a-z])")
# Generic words, single letters, digits and punctuation.
_MEANINGLESS_PART = re.compile(
    r"\b(labels?|class|category|cluster|topic|group|type|[a-z])\b|[\d\W]", re.IGNORECASE
)


def build_class_texts(task: Task, descriptions: Mapping[str, str]) -> dict[int, str]:
    """Returns a text for each class id: the class's name in words, then any description of it.

    A name such as `0` or `LABEL_3` says nothing, so without a description that class has no text.
    The result is empty unless at least two classes have one.
    """
    texts = {}
    for class_id, name in enumerate(task.classes):
        words = " ".join(_WORD_GAP.sub(" ", name).split())
        parts = []
        if _is_meaningful(words):
            parts.append(words)
        if descriptions.get(name):
            parts.append(descriptions[name])
        if parts:
            texts[class_id] = ": ".join(parts)
    return texts if len(texts) > 1 else {}


def _is_meaningful(words: str) -> bool:
    without_digits = re.sub(r"\d", " ", words)  # so that `class1` counts as `class`
    return bool(_MEANINGLESS_PART.sub("", without_digits))
