"""The texts that a model has seen, as hashes. A score on those that it trained on would flatter."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from tfbert.datasets.splits import copy_keys
from tfbert.tasks import SPLITS, Task, Texts
from tfbert.text.cleanup import cleaned

# Each text of a trained pair is known by itself too, for a later task that reads only that column.
PART = "part of train"
ROLES = (*SPLITS, PART)
_NO_KEYS = np.zeros(0, np.int64)


@dataclass(frozen=True)
class SeenTexts:
    keys: Mapping[str, np.ndarray] = field(default_factory=dict)  # sorted, by role
    unknown: tuple[str, ...] = ()  # the models whose train texts cannot be told

    @property
    def is_empty(self) -> bool:
        return not any(map(len, self.keys.values()))

    def splits_of(self, task: Task, texts: Texts) -> np.ndarray:
        """The split that each row was in, or None. Train goes first, and then dev."""
        found = np.full(len(texts[0]), None, object)
        if self.is_empty:
            return found
        texts = [cleaned(column, task.clean) for column in texts]
        if texts[1:]:
            for column in texts:
                is_filled = np.array([bool(text.strip()) for text in column], bool)
                found[is_filled & self._has("train", copy_keys([column]))] = "train"
        keys = copy_keys(texts)
        for role in (PART, "test", "dev", "train"):
            found[self._has(role, keys)] = "train" if role == PART else role
        return found

    def is_trained(self, task: Task, texts: Texts) -> np.ndarray:
        return self.splits_of(task, texts) == "train"

    def _has(self, role: str, keys: np.ndarray) -> np.ndarray:
        if not len(own := self.keys.get(role, _NO_KEYS)):
            return np.zeros(len(keys), bool)
        return own[own.searchsorted(keys).clip(max=len(own) - 1)] == keys


def seen_in(split: str, texts: Texts) -> SeenTexts:
    """As they are and without their HTML, since a later task may have another clean-up."""
    marked = [row for row in zip(*texts, strict=True) if any("<" in t or "&" in t for t in row)]
    forms = [texts, [cleaned([row[n] for row in marked], "html") for n in range(len(texts))]]
    keys = {split: np.unique(np.concatenate(list(map(copy_keys, forms))))}
    if split == "train" and texts[1:]:
        keys[PART] = np.unique(copy_keys([[text for form in forms for c in form for text in c]]))
    return SeenTexts(keys)


def all_seen(parts: Iterable[SeenTexts]) -> SeenTexts:
    parts = list(parts)
    keys = {
        role: np.unique(np.concatenate([_NO_KEYS, *(p.keys.get(role, _NO_KEYS) for p in parts)]))
        for role in ROLES
    }
    return SeenTexts(keys, tuple(dict.fromkeys(name for each in parts for name in each.unknown)))
