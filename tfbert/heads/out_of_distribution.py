"""Fits the out-of-distribution detector, which `runtime/out_of_distribution.py` applies."""

from dataclasses import dataclass, replace

import numpy as np

from tfbert.heads.clustering import fit_k_means
from tfbert.kinds.metrics import sum_predictions
from tfbert.runtime.engine import HiddenVectors
from tfbert.runtime.layout import Features
from tfbert.runtime.out_of_distribution import (
    FALSE_ALARM_RATE,
    MIN_ROWS_FOR_RATE,
    OodDetector,
    find_distinct_tokens,
    normalize_rows,
)
from tfbert.runtime.task import Task
from tfbert.runtime.vocabulary import Vocabulary

_MIN_ROWS = 5
_MAX_CENTRES = 256
_ROWS_PER_CENTRE = 6
_SHRINKAGE = 0.1  # of the covariance, towards its mean variance
# Of a token's probability, the share that comes from the language. So none is infinitely rare.
_LANGUAGE_SHARE = 0.2
# By Zipf's law, a word's frequency is 1 / (rank + offset). Other tokens count as of one rank.
_RANK_OFFSET = 10
_RANK_OF_OTHER_TOKENS = 500


@dataclass(frozen=True)
class EncodedRows:
    """Some rows, with what the trained model makes of them."""

    features: Features
    vectors: HiddenVectors
    logits: np.ndarray

    def __len__(self) -> int:
        return len(self.vectors)

    def __getitem__(self, rows: slice) -> "EncodedRows":
        features = self.features.select(rows)
        return EncodedRows(features, self.vectors[rows], self.logits[rows])


def fit_ood_detector(
    task: Task, vocabulary: Vocabulary, train: EncodedRows, other_train: Features, dev: EncodedRows
) -> OodDetector | None:
    """Summarises a sample of train, and sets the threshold on dev. Too few rows give None.

    `other_train` are more train rows, of which only the tokens are counted.
    """
    has_several_logits = dev.logits.shape[1] > 1
    is_measure_used = np.array([True, True, True, has_several_logits])
    held_out = dev
    if len(dev) < MIN_ROWS_FOR_RATE:
        # A fifth of train stands in. The head has learned those rows, so its two measures go.
        boundary = len(train) * 4 // 5
        held_out = train[boundary:]
        train = train[:boundary]
        is_measure_used[2:] = False
    if min(len(held_out), len(train)) < _MIN_ROWS:
        return None

    topics, residuals = _find_centres(normalize_rows(train.vectors.below_last))
    whitening = _round_to_16_bits(_fit_whitening(residuals))
    head_inputs = normalize_rows(train.vectors.head_input)
    head_mean = head_inputs.mean(axis=0)
    head_centres, _ = _find_centres(head_inputs)
    detector = OodDetector(
        surprise=_round_to_16_bits(_compute_surprise(vocabulary, [train.features, other_train])),
        whitening=whitening,
        topics=_round_to_16_bits(topics @ whitening),
        mean=head_mean,
        directions=_round_to_16_bits(normalize_rows(head_centres - head_mean)),
        weights=np.zeros(len(is_measure_used)),
        threshold=0,
        dev_rows=len(dev),
        dev_answers=sum_predictions(task, dev.logits),
    )

    measures = detector.measure(held_out.features, held_out.vectors, held_out.logits)
    weights = is_measure_used / np.maximum(measures.std(axis=0), 1e-3)
    quantile = float(np.quantile(measures @ weights, 1 - FALSE_ALARM_RATE))
    threshold = quantile + 1e-3  # so that rounding marks no row that ties with it
    return replace(detector, weights=weights, threshold=threshold)


def _find_centres(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the centres of k-means, and each vector's difference from its own centre.

    The centre of a single row would tell of its text, and so is left out.
    """
    count = min(len(vectors) // _ROWS_PER_CENTRE + 1, _MAX_CENTRES)
    centres, assignments = fit_k_means(vectors, count)
    is_shared = np.bincount(assignments, minlength=len(centres)) > 1
    return centres[is_shared], vectors - centres[assignments]


def _fit_whitening(residuals: np.ndarray) -> np.ndarray:
    variances, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    return axes / np.sqrt(variances + _SHRINKAGE * variances.mean() + 1e-8)


def _compute_surprise(vocabulary: Vocabulary, train: list[Features]) -> np.ndarray:
    """Returns, for each token, the log of how much rarer it is in train than in the language.

    A vocabulary lists its commonest words first, so a word's rank tells how common it is.
    """
    ids = []
    for features in train:
        sorted_ids, is_counted = find_distinct_tokens(features)
        ids.append(sorted_ids[is_counted])
    counts = np.bincount(np.concatenate(ids), minlength=len(vocabulary))
    counts[counts < 2] = 0  # the token of a single row would tell of its text

    is_word = np.array([_is_word(token) for token in vocabulary.tokens])
    frequencies = 1 / np.where(is_word, is_word.cumsum() + _RANK_OFFSET, _RANK_OF_OTHER_TOKENS)
    ratios = (counts / counts.sum()) / (frequencies / frequencies.sum())
    return -np.log(_LANGUAGE_SHARE + (1 - _LANGUAGE_SHARE) * ratios)


def _is_word(token: str) -> bool:
    """Single characters and special tokens stand in a vocabulary by no order of frequency."""
    return len(token.lstrip("#")) > 1 and token[0] not in "[<"


def _round_to_16_bits(values: np.ndarray) -> np.ndarray:
    """Zeroes the lower half of each float32, so that the file compresses to half its size."""
    bits = values.astype(np.float32).view(np.uint32)
    return (bits & np.uint32(0xFFFF0000)).view(np.float32)
