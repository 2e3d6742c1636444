"""How far a text is from all that a task was trained on. It needs a summary of those, and no text.

No one measure wins, so four are added up. docs/judging.md has their trials.
"""

from dataclasses import dataclass

import numpy as np

from .features import Features

FAMILIAR_FILE = "familiar.npz"
MARKED = 0.05  # the share of dev's rows that count as unfamiliar
ENOUGH_ROWS = 30  # to tell anything from such a share


@dataclass(frozen=True)
class Familiar:
    """A row's vectors are the mean of what the last block reads, and then what its head reads."""

    surprise: np.ndarray  # by token: how much rarer it is in train than in the language
    whitening: np.ndarray  # of the first vector, so that a distance is Mahalanobis's
    topics: np.ndarray  # centres of the first vector, whitened
    mean: np.ndarray  # of the second vector
    directions: np.ndarray  # centres of the second, from that mean
    weights: np.ndarray  # of the measures
    threshold: float
    # The count of dev's rows, and the sums of their answers and of their squares.
    dev_rows: int
    dev_answers: np.ndarray

    def measures(self, features: Features, vectors: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Fine-tuning hides a text's topic from the head, so the first two look below it."""
        ids, is_counted = distinct_tokens(features)
        lower, upper = np.split(vectors, 2, axis=1)
        found = (
            (self.surprise[ids] * is_counted).sum(axis=1, dtype=np.float32)
            / is_counted.sum(axis=1),
            distances(unit(lower) @ self.whitening, self.topics).min(axis=1),
            distances(unit(unit(upper) - self.mean), self.directions).min(axis=1),
            -outputs.max(axis=1),
        )
        return np.stack(found, axis=1)

    def is_far(self, features: Features, vectors: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return self.measures(features, vectors, outputs) @ self.weights > self.threshold


def distinct_tokens(features: Features) -> tuple[np.ndarray, np.ndarray]:
    """Each row's ids, and a mask of the first of each."""
    ids = np.sort(np.where(features.input_mask, features.input_ids, -1), axis=1)
    return ids, np.diff(ids, axis=1, prepend=-1) > 0


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)


def distances(vectors: np.ndarray, centres: np.ndarray) -> np.ndarray:
    squares = (vectors**2).sum(axis=1)[:, None] - 2 * vectors @ centres.T + (centres**2).sum(axis=1)
    return np.sqrt(np.maximum(squares, 0))
