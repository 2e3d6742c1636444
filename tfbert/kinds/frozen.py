"""Heads on a frozen encoder's vectors: by folds, and from class names and unlabelled texts.

docs/few-labels.md has the method, and what it was settled on.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tfbert.kinds import kind_of
from tfbert.kinds.linear import Linear, fit_softmax, no_weights
from tfbert.runtime.config import HeadConfig, Task
from tfbert.runtime.familiarity import unit

_FOLDS = 5
_NAME_ROWS, _POOL_ROWS = 5, 10  # what a name counts as, and a usual class's unlabelled texts
_ROUNDS, _SURER_SHARE, _ITERATIONS = 4, 0.9, 30
_CLEAR = 1.5  # standard errors
_SAYS_NOTHING = re.compile(
    r"\b(labels?|class|category|cluster|topic|group|type|[a-z])\b|[\d\W]", re.I
)

Fit = Callable[[np.ndarray, np.ndarray], Linear]  # from vectors and their labels


def plain_fit(task: Task, head: HeadConfig) -> Fit:
    def fit(vectors: np.ndarray, labels: np.ndarray) -> Linear:
        start = no_weights(vectors.shape[1], head.outputs)
        return kind_of(task).fit_head(head, vectors, labels, start, np.arange(head.outputs))

    return fit


def cross_validated(
    fit: Fit, head: HeadConfig, vectors: np.ndarray, labels: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    """Each row's outputs, from a fit to the other folds."""
    outputs = np.zeros((len(labels), head.outputs), np.float32)
    for held in (folds == fold for fold in np.unique(folds)):
        outputs[held] = head.center + head.scale * fit(vectors[~held], labels[~held])(vectors[held])
    return outputs


def folds_of(task: Task, labels: np.ndarray, groups: np.ndarray, count: int = _FOLDS) -> np.ndarray:
    """Each class is dealt round the folds, and copies of a text stay together."""
    _, firsts, groups = np.unique(groups, return_index=True, return_inverse=True)
    order = np.lexsort((firsts, kind_of(task).class_ids(labels)[firsts]))
    return (np.argsort(order) % count)[groups]


def name_texts(task: Task, descriptions: Mapping[str, str]) -> dict[int, str]:
    """What stands for each class, by its index. One such as `0` or `LABEL_3` has nothing."""
    found = {}
    for index, name in enumerate(task.classes):
        words = " ".join(re.sub(r"[_-]|(?<=[a-z])(?=[A-Z][a-z])", " ", name).split())
        is_telling = bool(_SAYS_NOTHING.sub("", re.sub(r"\d", " ", words)))
        if text := ": ".join(filter(None, [words * is_telling, descriptions.get(name)])):
            found[index] = text
    return found if len(found) > 1 else {}


class Hints(NamedTuple):
    """What teaches classes beside the labels. `fit` is a `Fit`."""

    classes: int
    named: Sequence[int]
    names: np.ndarray  # the vectors of those classes' names
    pool: np.ndarray  # of unlabelled texts

    def fit(self, vectors: np.ndarray, labels: np.ndarray) -> Linear:
        """In each round, the surer answers for the pool join the rows."""
        names, name_weights = self._name_rows(vectors, labels)
        x, y = np.r_[vectors, names], np.r_[labels, self.named].astype(int)
        weights = np.r_[np.ones(len(labels)), name_weights].astype(np.float32)
        start, every = no_weights(x.shape[1], self.classes), np.arange(self.classes)
        head = fit_softmax(x, y, start, every, weights)
        for _ in range(_ROUNDS if len(self.pool) else 0):
            rows, answers, worth = _surer(head(self.pool))
            more = np.r_[x, self.pool[rows]], np.r_[y, answers]
            head = fit_softmax(*more, start, every, np.r_[weights, worth], _ITERATIONS)
        return head

    def _name_rows(self, vectors: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """All names differ from the texts in the same way, so they are moved among those."""
        if not len(self.named):
            return self.names, np.zeros(0)
        texts = np.r_[vectors, self.pool]
        centre, directions = texts.mean(axis=0), unit(self.names - self.names.mean(axis=0))
        names = centre + np.linalg.norm(texts - centre, axis=1).mean() * directions
        # They count as far as the labelled texts lean towards their own class's.
        rows, places = np.nonzero(labels[:, None] == np.array(self.named))
        likeness = unit(vectors[rows] - centre) @ directions.T
        leaning = likeness[np.arange(len(rows)), places] - likeness.mean(axis=1)
        trust = 1.0
        if len(rows) > 1:
            chance = likeness.std() / np.sqrt(len(rows)) + 1e-9
            trust = np.clip(leaning.mean() / chance / _CLEAR, 0, 1)
        return names, _NAME_ROWS * np.where(np.isin(self.named, labels), trust, 1)


def _surer(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Some rows, their answers and their weights. A large class weighs more, but not in full."""
    answers, ranked = logits.argmax(axis=1), np.sort(logits, axis=1)
    order = np.lexsort((ranked[:, -2] - ranked[:, -1], answers))
    sizes = np.bincount(answers, minlength=logits.shape[1])
    kept = np.ceil(_SURER_SHARE * sizes)
    places = np.arange(len(order)) - (sizes.cumsum() - sizes)[answers[order]]
    rows = order[places < kept[answers[order]]]
    weights = _POOL_ROWS * np.sqrt(sizes / sizes.mean()) / np.maximum(kept, 1)
    return rows, answers[rows], weights[answers[rows]].astype(np.float32)
