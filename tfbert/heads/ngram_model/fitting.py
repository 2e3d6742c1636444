"""Fits the n-gram model: a linear model for each output, pruned and stored in int8."""

import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy  # it loads each subpackage on first use

from tfbert.heads.blas_threads import one_blas_thread
from tfbert.heads.ngram_model.selection import NgramTable, build_ngram_table
from tfbert.heads.ngram_model.svm import OutputModel, fit_svms
from tfbert.kinds.multilabel import UNKNOWN
from tfbert.runtime.ngram_features import (
    compute_ngram_features,
    count_ngram_features,
    iter_token_batches,
)
from tfbert.runtime.ngram_model import NgramModel
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts, iter_text_chunks, select_texts
from tfbert.runtime.tokenizer import Tokenizer, Tokens

NGRAMS_ALONE = "N-grams alone"  # the model's name in reports

_TEXTS_PER_BATCH = 2048
# Pruning divides a budget of weights among the outputs. Where outputs are many, each still gets a
# minimum, up to a limit for all together.
_WEIGHT_BUDGET = 600_000
_MIN_WEIGHTS_PER_OUTPUT = 2000
_MAX_WEIGHTS = 20_000_000

# Each fit may take a gigabyte, and all of liblinear's share one random generator.
_FIT_LOCK = threading.Lock()


class _QuantizedWeights(NamedTuple):
    """A sparse matrix of shape [features, outputs], in CSR form, as `NgramModel` holds it."""

    starts: np.ndarray
    scales: np.ndarray  # of each feature
    outputs: np.ndarray
    weights: np.ndarray  # in int8


def fit_output_models(
    task: Task, matrix: "scipy.sparse.csr_array", labels: np.ndarray, row_weights: np.ndarray
) -> Iterator[OutputModel]:
    """Yields a model for each output: an SVM for a class, and otherwise a ridge regression."""
    if task.kind == "classification":
        return _fit_class_svms(matrix, labels, row_weights, class_count=len(task.classes))
    if task.kind == "multilabel":
        return _fit_label_svms(matrix, labels, row_weights)
    return _fit_ridge_models(matrix, labels, row_weights)


def fit_ngram_model(
    task: Task,
    tokenizer: Tokenizer,
    texts: Texts,
    labels: np.ndarray,
    row_weights: np.ndarray | None = None,
) -> NgramModel | None:
    """Fits the n-gram model of a sequence-level task.

    Returns None if the labels are all alike, or if no n-gram stands in two rows. The rows'
    weights, whose mean should be about 1, have no say in which n-grams the model knows.
    """
    if row_weights is None:
        row_weights = np.ones(len(labels), np.float32)
    with _FIT_LOCK, one_blas_thread():  # the other cores are training's
        tokens = [tokenizer(column) for column in texts]
        table = build_ngram_table(task, tokenizer, texts, tokens)
        knows_no_ngram = len(table.keys) == 1  # the last key stands for unknown n-grams
        if knows_no_ngram or (labels == labels[0]).all():
            return None
        matrix = _build_feature_matrix(tokens, table, task.symmetric)

        max_weights = _compute_weight_limit(task)
        feature_sizes = np.sqrt(matrix.sum(axis=0))
        full_models = fit_output_models(task, matrix, labels, row_weights)
        models = [_prune(model, feature_sizes, max_weights) for model in full_models]
        quantized = _quantize(models, width=matrix.shape[1])
        return NgramModel(
            keys=table.keys,
            idf=table.idf,
            symmetric=task.symmetric,
            starts=quantized.starts,
            scales=quantized.scales,
            outputs=quantized.outputs,
            weights=quantized.weights,
            bias=np.array([model.bias for model in models]),
        )


def compute_ngram_outputs(model: NgramModel, tokenizer: Tokenizer, texts: Texts) -> np.ndarray:
    """Returns the n-gram model's own outputs for the texts, of shape [rows, outputs]."""
    outputs = []
    for _, batch in iter_text_chunks(texts, _TEXTS_PER_BATCH):
        tokens = [tokenizer(column) for column in batch]
        outputs.append(model(tokens))
    return np.concatenate(outputs)


def cross_validate_ngrams(
    task: Task,
    tokenizer: Tokenizer,
    texts: Texts,
    labels: np.ndarray,
    folds: np.ndarray,
    blank: np.ndarray,
    row_weights: np.ndarray | None = None,
) -> np.ndarray:
    """Returns each row's outputs from a model that was fitted to the other folds.

    Where the other folds give no model, a row gets the outputs `blank`.
    """
    outputs = np.tile(blank.astype(np.float32), (len(labels), 1))
    for fold in np.unique(folds):
        train_rows = np.flatnonzero(folds != fold)
        held_out_rows = np.flatnonzero(folds == fold)
        train_texts = select_texts(texts, train_rows)
        train_weights = None if row_weights is None else row_weights[train_rows]
        model = fit_ngram_model(
            task, tokenizer, train_texts, labels[train_rows], row_weights=train_weights
        )
        if model is not None:
            held_out_texts = select_texts(texts, held_out_rows)
            outputs[held_out_rows] = compute_ngram_outputs(model, tokenizer, held_out_texts)
    return outputs


def _build_feature_matrix(
    tokens: Sequence[Tokens], table: NgramTable, symmetric: bool
) -> "scipy.sparse.csr_array":
    """Returns the TF-IDF features, of shape [rows, features]. `tokens` are of each text column."""
    width = count_ngram_features(table.keys, len(tokens))
    blocks = []
    for batch in iter_token_batches(tokens, _TEXTS_PER_BATCH):
        rows, columns, values = compute_ngram_features(batch, table.keys, table.idf, symmetric)
        coordinates = rows.astype(np.int32), columns.astype(np.int32)
        shape = len(batch[0].lengths), width
        blocks.append(scipy.sparse.csr_array((values.astype(np.float32), coordinates), shape))
    return scipy.sparse.vstack(blocks, format="csr")


def _fit_class_svms(
    matrix: "scipy.sparse.csr_array", labels: np.ndarray, row_weights: np.ndarray, class_count: int
) -> Iterator[OutputModel]:
    class_rows = [np.flatnonzero(labels == class_id) for class_id in range(class_count)]
    if class_count == 2:  # one SVM serves both classes
        [positive_model] = fit_svms(matrix, class_rows[1:], row_weights)
        yield positive_model.negate()
        yield positive_model
    else:
        yield from fit_svms(matrix, class_rows, row_weights)


def _fit_label_svms(
    matrix: "scipy.sparse.csr_array", labels: np.ndarray, row_weights: np.ndarray
) -> Iterator[OutputModel]:
    if not (labels == UNKNOWN).any():
        yield from fit_svms(matrix, [np.flatnonzero(column) for column in labels.T], row_weights)
        return
    # Each label learns only from the rows in which it is known.
    for column in labels.T:
        known_rows = np.flatnonzero(column != UNKNOWN)
        positives = np.flatnonzero(column[known_rows])
        yield from fit_svms(matrix[known_rows], [positives], row_weights[known_rows])


def _fit_ridge_models(
    matrix: "scipy.sparse.csr_array", labels: np.ndarray, row_weights: np.ndarray
) -> Iterator[OutputModel]:
    from sklearn.linear_model import Ridge  # slow to import

    for column in labels.reshape(len(labels), -1).T.astype(np.float64):
        ridge = Ridge().fit(matrix.astype(np.float64), column, sample_weight=row_weights)
        yield OutputModel(np.arange(matrix.shape[1]), ridge.coef_, float(ridge.intercept_))


def _compute_weight_limit(task: Task) -> int:
    """Returns how many weights each output may keep."""
    output_count = max(len(task.classes), 1)
    limit = max(_WEIGHT_BUDGET // output_count, _MIN_WEIGHTS_PER_OUTPUT)
    return min(limit, _MAX_WEIGHTS // output_count)


def _prune(model: OutputModel, feature_sizes: np.ndarray, max_weights: int) -> OutputModel:
    """Keeps only the weights that move the outputs of the train rows the most."""
    effects = abs(model.weights) * feature_sizes[model.features]
    kept_count = min(max_weights, np.count_nonzero(effects))
    kept = np.argsort(-effects, kind="stable")[:kept_count]
    return OutputModel(model.features[kept], model.weights[kept].astype(np.float32), model.bias)


def _quantize(models: Sequence[OutputModel], width: int) -> _QuantizedWeights:
    """Joins the models of `width` features into one matrix, with a scale for each feature."""
    weights = np.concatenate([model.weights for model in models])
    features = np.concatenate([model.features for model in models])
    model_starts = np.cumsum([0] + [len(model.features) for model in models])
    matrix = scipy.sparse.csc_array((weights, features, model_starts), (width, len(models))).tocsr()

    scales = abs(matrix).max(axis=1).toarray().ravel() / np.float32(127)
    scale_of_each_weight = np.repeat(scales, np.diff(matrix.indptr))
    return _QuantizedWeights(
        starts=matrix.indptr.astype(np.int64),
        scales=scales,
        outputs=matrix.indices.astype(np.uint16),
        weights=np.rint(matrix.data / scale_of_each_weight).astype(np.int8),
    )
