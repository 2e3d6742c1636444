"""Summarising a task's train rows, and telling when new rows have drifted away from them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from tfbert.kinds import kind_of
from tfbert.kinds.linear import k_means
from tfbert.runtime.config import Task
from tfbert.runtime.familiarity import Familiar, distinct_tokens, unit
from tfbert.runtime.features import Features
from tfbert.runtime.pipeline import Answered
from tfbert.runtime.vocabulary import Vocabulary

_MARKED = 0.05  # of dev
_MOST_CENTRES, _ROWS_A_CENTRE, _SHRINKAGE = 256, 6, 0.1
_LEAST_ROWS, _ENOUGH_ROWS = 5, 30
_SHARE_OF_LANGUAGE = 0.2  # of a token's chance, so that none is infinitely surprising
_FAR_MORE, _UNLIKELY = 0.15, 0.001
_MOVED, _CLEARLY = 0.25, 4  # in standard deviations of a row, and of the mean


class Sample(NamedTuple):
    """Some rows, as a model has read them."""

    features: Features
    vectors: np.ndarray
    outputs: np.ndarray

    def only(self, rows: slice) -> "Sample":
        features = Features(*(each[rows] for each in self.features))
        return Sample(features, self.vectors[rows], self.outputs[rows])


def summarised(
    task: Task, vocabulary: Vocabulary, train: Sample, more: Features, dev: Sample
) -> Familiar | None:
    """None if the rows are too few. `more` are other train rows, which only count their tokens."""
    unseen, is_used = dev, np.array([True, True, True, dev.outputs.shape[1] > 1])
    if len(dev.vectors) < _ENOUGH_ROWS:
        # Train rows must stand in. The head has learned those, so its two measures are left out.
        kept = len(train.vectors) * 4 // 5
        train, unseen, is_used[2:] = train.only(slice(kept)), train.only(slice(kept, None)), False
    if min(len(unseen.vectors), len(train.vectors)) < _LEAST_ROWS:
        return None
    lower, upper = map(unit, np.split(train.vectors, 2, axis=1))
    topics, rest = _centres(lower)
    variances, axes = np.linalg.eigh(rest.T @ rest / len(rest))
    whitening = _rounded(axes / np.sqrt(variances + _SHRINKAGE * variances.mean() + 1e-8))
    summary = Familiar(
        _rounded(_surprise(vocabulary, train.features, more)),
        whitening,
        _rounded(topics @ whitening),
        mean := upper.mean(axis=0),
        _rounded(unit(_centres(upper)[0] - mean)),
        weights=np.zeros(4),
        threshold=0,
        dev_rows=len(dev.vectors),
        dev_answers=kind_of(task).answer_sums(task, dev.outputs),
    )
    measures = summary.measures(*unseen)
    weights = is_used / np.maximum(measures.std(axis=0), 1e-3)
    threshold = float(np.quantile(measures @ weights, 1 - _MARKED)) + 1e-3  # rounding marks no tie
    return replace(summary, weights=weights, threshold=threshold)


def _centres(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """And what they leave of each vector. That of a single row would tell of its text."""
    centres, owners = k_means(vectors, min(len(vectors) // _ROWS_A_CENTRE + 1, _MOST_CENTRES))
    return centres[np.bincount(owners, minlength=len(centres)) > 1], vectors - centres[owners]


def _surprise(vocabulary: Vocabulary, *train: Features) -> np.ndarray:
    """A vocabulary lists its commonest words first, so a word's rank tells how common it is."""
    ids = np.concatenate([ids[is_counted] for ids, is_counted in map(distinct_tokens, train)])
    counts = np.bincount(ids, minlength=len(vocabulary))
    counts[counts < 2] = 0
    is_word = np.array([len(t.lstrip("#")) > 1 and t[0] not in "[<" for t in vocabulary.tokens])
    usual = 1 / np.where(is_word, is_word.cumsum() + 10, 500)
    ratios = (counts / counts.sum()) / (usual / usual.sum())
    return -np.log(_SHARE_OF_LANGUAGE + (1 - _SHARE_OF_LANGUAGE) * ratios)


def _rounded(values: np.ndarray) -> np.ndarray:
    """To 16 bits, so that the file packs to half."""
    return (values.astype(np.float32).view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)


class Drift:
    """A running count of how new rows differ from those of dev."""

    def __init__(self, task: Task, familiar: Familiar | None) -> None:
        self._task, self._familiar, self._rows, self._far = task, familiar, 0, 0
        self._answers = np.zeros(familiar.dev_answers.shape if familiar else 0)

    def add(self, found: Answered) -> None:
        if found.unfamiliar is not None:
            self._rows += len(outputs := found.outputs[found.judged])
            self._far += int(found.unfamiliar.sum())
            self._answers += kind_of(self._task).answer_sums(self._task, outputs)

    def warnings(self) -> list[str]:
        if not self._familiar or self._rows < _ENOUGH_ROWS:
            return []
        found, rows, far, dev = [], self._rows, self._far, self._familiar.dev_rows
        if far > _FAR_MORE * rows and _chance_of(far, rows, dev) < _UNLIKELY:
            found.append(
                f"{far:,} of the {rows:,} rows ({far / rows:.0%}) are unlike all that the model "
                f"was trained on, where {_MARKED:.0%} are usual. Its scores may not hold for "
                "those. `predict --unfamiliar` marks them."
            )
        if dev < _ENOUGH_ROWS:
            return found
        now, before = self._answers[0] / rows, self._familiar.dev_answers[0] / dev
        mean, squares = (self._answers + self._familiar.dev_answers) / (rows + dev)
        spread = np.sqrt(np.maximum(squares - mean**2, 1e-12))
        shifts = abs(now - before) / spread
        if shifts.max() > max(_MOVED, _CLEARLY * np.sqrt(1 / rows + 1 / dev)):
            n = int(shifts.argmax())
            change = kind_of(self._task).shift_in_words(self._task, n, now[n], before[n])
            found.append(f"The mix of answers has moved: {change}.")
        return found


def _chance_of(far: int, rows: int, dev: int) -> float:
    """Of so many marks or more among rows like dev's. Few dev rows make a loose threshold."""
    error = np.sqrt(_MARKED * (1 - _MARKED) * (1 / rows + 1 / max(dev, _ENOUGH_ROWS)))
    return float(special.ndtr((_MARKED - (far - 0.5) / rows) / error))
