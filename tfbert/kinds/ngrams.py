"""Fitting the n-gram head: a linear model on the n-grams of a table, pruned and in int8."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from tfbert.kinds.ngram_table import build_ngram_table
from tfbert.runtime.cells import in_chunks, taken
from tfbert.runtime.config import Task, Texts
from tfbert.runtime.ngrams import NgramHead, batches, entries, feature_count
from tfbert.runtime.tokenizer import Tokenizer, Tokens

NGRAMS_ALONE = "N-grams alone"  # as a report calls them
_AT_ONCE = 2048  # texts
# Weights that stay: in all, or for each of many outputs, or in all again for very many.
_WEIGHTS, _WEIGHTS_AN_OUTPUT, _MOST_WEIGHTS = 600_000, 2000, 20_000_000
# The suite's scores hardly move around these. See docs/ngrams.md.
_COST, _RATIO_POWER, _LEAST_RATIO, _BALANCE = 0.5, 0.75, 0.1, 0.25
_LOGITS_A_MARGIN = 4
_MOST_WORK = 100_000_000  # entries that all machines together read, at about 60 ns each
_LEAST_RIVALS, _RIVALS_A_ROW, _QUERY_FEATURES, _ROWS_A_FEATURE = 200, 5, 200, 200
# Each fit may take a gigabyte, and all of liblinear's share one random generator.
_ONE_AT_A_TIME = threading.Lock()


class Output(NamedTuple):
    """The linear model of one output."""

    features: np.ndarray
    weights: np.ndarray  # of those
    bias: float

    def negated(self) -> "Output":
        return Output(self.features, -self.weights, -self.bias)


# From the features and the labels of some rows. A kind has one.
Fit = Callable[[Task, sparse.csr_array, np.ndarray], Iterator[Output]]


def fit_ngram_head(
    task: Task, tokenizer: Tokenizer, texts: Texts, labels: np.ndarray, fit: Fit
) -> NgramHead | None:
    """None if the labels are all alike, or if no n-gram stands in two rows."""
    with _ONE_AT_A_TIME, threadpool_limits(1, "blas"):  # the other cores are training's
        tokens = list(map(tokenizer, texts))
        keys, idf = build_ngram_table(task, tokenizer, texts, tokens)
        if len(keys) == 1 or (labels == labels[0]).all():
            return None
        x = _features(tokens, keys, idf, task.symmetric)
        count = max(len(task.classes), 1)
        most = min(max(_WEIGHTS // count, _WEIGHTS_AN_OUTPUT), _MOST_WEIGHTS // count)
        sizes = np.sqrt(x.sum(axis=0))
        outputs = [_pruned(each, sizes, most) for each in fit(task, x, labels)]
        bias = np.array([each.bias for each in outputs])
        return NgramHead(keys, idf, task.symmetric, *_quantized(outputs, x.shape[1]), bias)


def ngram_outputs(head: NgramHead, tokenizer: Tokenizer, texts: Texts) -> np.ndarray:
    chunks = (list(map(tokenizer, some)) for _, some in in_chunks(texts, _AT_ONCE))
    return np.concatenate(list(map(head, chunks)))


def out_of_fold(
    task: Task,
    tokenizer: Tokenizer,
    texts: Texts,
    labels: np.ndarray,
    folds: np.ndarray,
    fit: Fit,
    blank: np.ndarray,
) -> np.ndarray:
    """Each row's outputs, from a fit to the other folds, or else the `blank` ones."""
    outputs = np.tile(blank.astype(np.float32), (len(labels), 1))
    for held in (folds == fold for fold in np.unique(folds)):
        rest = taken(texts, np.flatnonzero(~held))
        if head := fit_ngram_head(task, tokenizer, rest, labels[~held], fit):
            outputs[held] = ngram_outputs(head, tokenizer, taken(texts, np.flatnonzero(held)))
    return outputs


def _features(
    texts: Sequence[Tokens], keys: np.ndarray, idf: np.ndarray, symmetric: bool
) -> sparse.csr_array:
    def matrix(some: Sequence[Tokens]) -> sparse.csr_array:
        rows, columns, values = entries(some, keys, idf, symmetric)
        places = rows.astype(np.int32), columns.astype(np.int32)
        shape = len(some[0].lengths), feature_count(keys, len(texts))
        return sparse.csr_array((values.astype(np.float32), places), shape)

    return sparse.vstack(list(map(matrix, batches(texts, _AT_ONCE))), format="csr")


def _pruned(output: Output, sizes: np.ndarray, most: int) -> Output:
    """Only the weights that move the outputs of the train rows the most."""
    effects = abs(output.weights) * sizes[output.features]
    kept = np.argsort(-effects, kind="stable")[: min(most, np.count_nonzero(effects))]
    return Output(output.features[kept], output.weights[kept].astype(np.float32), output.bias)


def _quantized(
    outputs: Sequence[Output], features: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The `starts`, `scales`, `outputs` and `weights` of a head."""
    rows, weights, _ = zip(*outputs, strict=True)
    parts = np.concatenate(weights), np.concatenate(rows), np.cumsum([0, *map(len, rows)])
    matrix = sparse.csc_array(parts, (features, len(outputs))).tocsr()
    scales = abs(matrix).max(axis=1).toarray().ravel() / np.float32(127)
    rounded = np.rint(matrix.data / np.repeat(scales, np.diff(matrix.indptr))).astype(np.int8)
    return matrix.indptr.astype(np.int64), scales, matrix.indices.astype(np.uint16), rounded


# --- The linear models


def ridge(x: sparse.csr_array, labels: np.ndarray) -> Iterator[Output]:
    from sklearn.linear_model import Ridge  # slow to import

    for column in labels.reshape(len(labels), -1).T.astype(np.float64):
        model = Ridge().fit(x.astype(np.float64), column)
        yield Output(np.arange(x.shape[1]), model.coef_, float(model.intercept_))


def machines(x: sparse.csr_array, members: Sequence[np.ndarray]) -> Iterator[Output]:
    """A linear SVM for each group of rows, against the others.

    Each sees the features scaled by how much commoner or rarer they are in its own rows (Wang and
    Manning, 2012). Where groups are many, it learns from only some of the other rows.
    """
    from sklearn.svm import LinearSVC  # slow to import

    total, counts = x.shape[0], np.bincount(x.indices, minlength=x.shape[1])
    share = _MOST_WORK / (len(members) * max(x.nnz, 1))
    rows_by_feature = _largest(x.T.tocsr(), _ROWS_A_FEATURE) if share < 1 else None
    rng = np.random.default_rng(0)
    for own in members:
        if len(own) in (0, total):
            yield Output(np.zeros(0, int), np.zeros(0), _LOGITS_A_MARGIN * (1 if len(own) else -1))
            continue
        rivals = max(int(share * total), _LEAST_RIVALS, _RIVALS_A_ROW * len(own))
        rows = np.arange(total)
        if rows_by_feature is not None and len(own) + rivals < total:
            alike = _most_alike(x[own], rows_by_feature, len(own) + rivals // 2)
            rows = np.unique(np.r_[own, alike, rng.integers(total, size=rivals // 2)])
        some, is_own = x[rows], np.isin(rows, own)
        features = np.flatnonzero(np.bincount(some.indices, minlength=1) + (some.nnz == 0))
        some = some[:, features]
        inside = np.bincount(some[is_own].indices, minlength=len(features))
        scales = _ratio_scales(inside, counts[features] - inside, inside.sum() / max(x.nnz, 1))
        values = some.data * scales[some.indices]
        scales /= (length := np.sqrt(values @ values / len(rows)) or 1)
        values /= length
        machine = LinearSVC(C=_COST, dual=True, tol=0.1, random_state=0)
        row_weights = np.where(is_own, max(total / len(own) - 1, 1) ** _BALANCE, 1)
        scaled = sparse.csr_array((values, some.indices, some.indptr), some.shape)
        machine.fit(scaled, is_own, row_weights)
        weights, bias = machine.coef_[0] * scales, float(machine.intercept_[0])
        yield Output(features, _LOGITS_A_MARGIN * weights, _LOGITS_A_MARGIN * bias)


def _ratio_scales(inside: np.ndarray, outside: np.ndarray, share: float) -> np.ndarray:
    """From how many rows have each feature, in a group and outside it, and the group's share."""
    share = min(max(share, 1e-9), 1 - 1e-9)
    ratios = (inside / share + 2) / (outside / (1 - share) + 2)
    return (_LEAST_RATIO + abs(np.log(ratios))) ** _RATIO_POWER


def _most_alike(own: sparse.csr_array, rows_by_feature: sparse.csr_array, count: int) -> np.ndarray:
    centre = sparse.csr_array(np.ones((1, own.shape[0]), np.float32)) @ own
    likeness = _largest(centre, _QUERY_FEATURES) @ rows_by_feature
    return likeness.indices[np.argsort(-likeness.data, kind="stable")[:count]]


def _largest(matrix: sparse.csr_array, count: int) -> sparse.csr_array:
    """Leaves only the largest values of each row."""
    for row in np.flatnonzero(np.diff(matrix.indptr) > count):
        values = matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]]
        values[np.argpartition(values, -count)[:-count]] = 0
    matrix.eliminate_zeros()
    return matrix
