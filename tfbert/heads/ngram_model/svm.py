"""One-against-rest linear SVMs on features scaled by naive Bayes (Wang and Manning, 2012)."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy  # it loads each subpackage on first use

# The suite's scores hardly move around these four. See docs/reference/ngram-model.md.
_SVM_COST = 0.5
_LOG_RATIO_POWER = 0.75
_MIN_LOG_RATIO = 0.1
_CLASS_BALANCE_POWER = 0.25

_LOGITS_PER_MARGIN = 4  # turns an SVM's decision value into a logit
# The matrix entries that all SVMs together may read, at about 60 ns each. Beyond that, each SVM
# learns from a sample of the negative rows.
_MAX_ENTRIES_READ = 100_000_000
_MIN_NEGATIVES = 200
_MIN_NEGATIVES_PER_POSITIVE = 5
# The search for hard negatives uses a class's strongest features, and each one's strongest rows.
_MAX_QUERY_FEATURES = 200
_MAX_ROWS_PER_FEATURE = 200


class OutputModel(NamedTuple):
    """The sparse linear model of one of a head's outputs."""

    features: np.ndarray  # the indices of the features that have a weight
    weights: np.ndarray  # of those features
    bias: float

    def negate(self) -> "OutputModel":
        """Returns the model whose output has the opposite sign."""
        return OutputModel(self.features, -self.weights, -self.bias)


def fit_svms(
    matrix: "scipy.sparse.csr_array", class_rows: Sequence[np.ndarray], row_weights: np.ndarray
) -> Iterator[OutputModel]:
    """Yields an SVM for each class, which tells the class's rows of `matrix` from the others.

    `matrix` has the shape [rows, features], and `class_rows` has each class's row indices.
    """
    row_count = matrix.shape[0]
    feature_row_counts = _count_rows_by_feature(matrix, row_weights)
    sampler = _RowSampler(matrix, class_count=len(class_rows))
    for positives in class_rows:
        if len(positives) == 0:
            yield _build_constant_model(-_LOGITS_PER_MARGIN)
        elif len(positives) == row_count:
            yield _build_constant_model(_LOGITS_PER_MARGIN)
        else:
            rows = sampler.choose_rows(positives)
            yield _fit_svm(matrix, rows, positives, feature_row_counts, row_weights)


class _RowSampler:
    """Chooses the rows that each SVM learns from, so that many classes take no longer than few."""

    def __init__(self, matrix: "scipy.sparse.csr_array", class_count: int) -> None:
        self._matrix = matrix
        self._rng = np.random.default_rng(0)
        self._affordable_share = _MAX_ENTRIES_READ / (class_count * max(matrix.nnz, 1))
        self._rows_by_feature = None
        if self._affordable_share < 1:
            self._rows_by_feature = _keep_largest(matrix.T.tocsr(), _MAX_ROWS_PER_FEATURE)

    def choose_rows(self, positives: np.ndarray) -> np.ndarray:
        """Returns all rows, or the positives with equally many hard and random negatives."""
        row_count = self._matrix.shape[0]
        negative_count = max(
            int(self._affordable_share * row_count),
            _MIN_NEGATIVES,
            _MIN_NEGATIVES_PER_POSITIVE * len(positives),
        )
        if self._rows_by_feature is None or len(positives) + negative_count >= row_count:
            return np.arange(row_count)

        ones = scipy.sparse.csr_array(np.ones((1, len(positives)), np.float32))
        class_vector = ones @ self._matrix[positives]  # [1, features]
        similarities = _keep_largest(class_vector, _MAX_QUERY_FEATURES) @ self._rows_by_feature
        most_similar_first = similarities.indices[np.argsort(-similarities.data, kind="stable")]
        similar_rows = most_similar_first[: len(positives) + negative_count // 2]
        random_rows = self._rng.integers(row_count, size=negative_count // 2)
        return np.unique(np.r_[positives, similar_rows, random_rows])


def _fit_svm(
    matrix: "scipy.sparse.csr_array",
    rows: np.ndarray,
    positives: np.ndarray,
    feature_row_counts: np.ndarray,
    row_weights: np.ndarray,
) -> OutputModel:
    """Fits one class's SVM to `rows`. The counts and the weights are of all rows of the matrix."""
    from sklearn.svm import LinearSVC  # slow to import

    # Keep the features that these rows have. An SVM needs at least one.
    sample = matrix[rows]
    features = np.flatnonzero(np.bincount(sample.indices)) if sample.nnz else np.array([0])
    sample = sample[:, features]
    sample_weights = row_weights[rows]
    is_positive = np.isin(rows, positives)

    # Scale each feature by its naive Bayes ratio, and all of them to a mean squared length of 1.
    positive_counts = _count_rows_by_feature(sample[is_positive], sample_weights[is_positive])
    scales = _compute_naive_bayes_scales(
        positive_counts,
        negative_counts=feature_row_counts[features] - positive_counts,
        positive_share=positive_counts.sum() / max(feature_row_counts.sum(), 1),
    )
    values = sample.data * scales[sample.indices]
    row_length = np.sqrt(values @ values / len(rows))
    if row_length > 0:
        scales /= row_length
        values /= row_length
    scaled_sample = scipy.sparse.csr_array((values, sample.indices, sample.indptr), sample.shape)

    negatives_per_positive = max(matrix.shape[0] / len(positives) - 1, 1)
    class_weights = np.where(is_positive, negatives_per_positive**_CLASS_BALANCE_POWER, 1)
    svm = LinearSVC(C=_SVM_COST, dual=True, tol=0.1, random_state=0)
    svm.fit(scaled_sample, is_positive, sample_weight=class_weights * sample_weights)

    weights = svm.coef_[0] * scales
    bias = float(svm.intercept_[0])
    return OutputModel(features, _LOGITS_PER_MARGIN * weights, _LOGITS_PER_MARGIN * bias)


def _count_rows_by_feature(matrix: "scipy.sparse.csr_array", row_weights: np.ndarray) -> np.ndarray:
    """Returns for each feature the summed weight of the rows that have it."""
    entry_weights = np.repeat(row_weights, np.diff(matrix.indptr))
    return np.bincount(matrix.indices, weights=entry_weights, minlength=matrix.shape[1])


def _compute_naive_bayes_scales(
    positive_counts: np.ndarray, negative_counts: np.ndarray, positive_share: float
) -> np.ndarray:
    """Returns a scale for each feature, which grows as it is commoner or rarer in the class.

    The counts are of the rows that have each feature. The share is the class's, of all entries.
    """
    share = min(max(positive_share, 1e-9), 1 - 1e-9)
    ratios = (positive_counts / share + 2) / (negative_counts / (1 - share) + 2)
    return (_MIN_LOG_RATIO + abs(np.log(ratios))) ** _LOG_RATIO_POWER


def _build_constant_model(logit: float) -> OutputModel:
    return OutputModel(features=np.zeros(0, int), weights=np.zeros(0), bias=logit)


def _keep_largest(matrix: "scipy.sparse.csr_array", count: int) -> "scipy.sparse.csr_array":
    """Removes all but the `count` largest values of each row, in place, and returns the matrix."""
    for row in np.flatnonzero(np.diff(matrix.indptr) > count):
        values = matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]]
        values[np.argpartition(values, -count)[:-count]] = 0
    matrix.eliminate_zeros()
    return matrix
