"""Out-of-distribution detection: how far a text is from all that a task was trained on.

The detector holds a summary of the train rows, and none of their texts. No single measure of
distance wins on every data set, so it adds up four. `heads/out_of_distribution.py` fits it.
"""

from dataclasses import dataclass

import numpy as np

from .engine import HiddenVectors
from .layout import Features

OOD_FILE = "familiar.npz"
FALSE_ALARM_RATE = 0.05  # the share of dev's rows that lie beyond the threshold
MIN_ROWS_FOR_RATE = 30  # with fewer rows, such a share tells nothing


@dataclass(frozen=True)
class OodDetector:
    """One task's detector. The names of its fields are the keys of `OOD_FILE`."""

    surprise: np.ndarray  # [vocabulary]: how much rarer a token is in train than in the language
    whitening: np.ndarray  # [hidden, hidden]: turns a distance to a topic into Mahalanobis's
    topics: np.ndarray  # [centres, hidden]: whitened centres of the vectors below the last layer
    mean: np.ndarray  # [hidden]: of the vectors that the head reads
    directions: np.ndarray  # [centres, hidden]: from that mean to the centres of those vectors
    weights: np.ndarray  # [4]: of the measures
    threshold: float  # of their weighted sum
    # For the drift warning: the count of dev's rows, and for each output the sum of their
    # predictions and the sum of the squares.
    dev_rows: int
    dev_answers: np.ndarray  # [2, outputs]

    def measure(self, features: Features, vectors: HiddenVectors, logits: np.ndarray) -> np.ndarray:
        """Returns the four measures as [rows, 4]. Each is higher for a text that is further out.

        Fine-tuning hides a text's topic from the head, so the first two measures look below it.
        """
        ids, is_counted = find_distinct_tokens(features)
        total_surprise = (self.surprise[ids] * is_counted).sum(axis=1, dtype=np.float32)
        mean_surprise = total_surprise / is_counted.sum(axis=1)

        whitened = normalize_rows(vectors.below_last) @ self.whitening
        topic_distance = compute_distances(whitened, self.topics).min(axis=1)

        direction = normalize_rows(normalize_rows(vectors.head_input) - self.mean)
        direction_distance = compute_distances(direction, self.directions).min(axis=1)

        negative_max_logit = -logits.max(axis=1)
        measures = [mean_surprise, topic_distance, direction_distance, negative_max_logit]
        return np.stack(measures, axis=1)

    def detect(self, features: Features, vectors: HiddenVectors, logits: np.ndarray) -> np.ndarray:
        """Returns a mask of the rows that are out of distribution."""
        return self.measure(features, vectors, logits) @ self.weights > self.threshold


def find_distinct_tokens(features: Features) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's sorted token ids, and a mask that keeps each id once and no padding."""
    ids = np.sort(np.where(features.input_mask, features.input_ids, -1), axis=1)
    is_first = np.diff(ids, axis=1, prepend=-1) > 0
    return ids, is_first


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Scales each row to the length 1. A row of zeros stays as it is."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)


def compute_distances(vectors: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Returns the Euclidean distance of each vector to each centre, as [vectors, centres]."""
    squares = (vectors**2).sum(axis=1)[:, None] - 2 * vectors @ centres.T + (centres**2).sum(axis=1)
    return np.sqrt(np.maximum(squares, 0))
