"""The n-gram model as ONNX nodes.

With many classes, most of the sparse product's work is for a few common n-grams, which have a
weight for nearly every class. Their part is a small dense product here, which is much faster.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tfbert.models.onnx.builder import GraphBuilder, Shape
from tfbert.models.onnx.ops import OnnxOps
from tfbert.models.onnx.tensor import Tensor
from tfbert.runtime.ngram_features import SparseEntries
from tfbert.runtime.ngram_model import NgramModel
from tfbert.runtime.tokenizer import Tokens

_MIN_OUTPUTS_FOR_DENSE = 8
_MAX_DENSE_FEATURES = 1024
# A weight costs the dense product this share of what it costs the sparse one, but in every text.
_DENSE_COST = 0.002


def add_ngram_logits(ops: OnnxOps, ngram_model: NgramModel, texts: Sequence[Tokens]) -> Tensor:
    """Adds the n-gram model's own outputs, (batch, outputs), from each text column's tokens."""
    features = ngram_model.compute_features(texts, ops)
    row_count = ops.size(texts[0].lengths)
    dense_features = _choose_dense_features(ngram_model)
    sparse_part = _remove_weights(ngram_model, dense_features)
    logits = sparse_part.apply_weights(features, row_count, ops)
    if len(dense_features):
        logits += _add_dense_product(ops, ngram_model, dense_features, features, row_count)
    return logits


def add_optional_ngram_logits(
    ops: OnnxOps, ngram_model: NgramModel, texts: Sequence[Tokens], *, is_wanted: Tensor, name: str
) -> Tensor:
    """Adds the same outputs in a branch, which gives zeros at no cost where it is not wanted."""
    shape: Shape = ["batch", len(ngram_model.bias)]

    wanted = OnnxOps(GraphBuilder(f"{name}/ngrams"))
    inner_texts = [Tokens(text.ids.within(wanted), text.lengths.within(wanted)) for text in texts]
    logits = add_ngram_logits(wanted, ngram_model, inner_texts)
    wanted.graph.add_output(f"{name}/ngrams/logits", logits.name, shape)

    skipped = OnnxOps(GraphBuilder(f"{name}/no_ngrams"))
    zeros = skipped.full([skipped.size(texts[0].lengths), len(ngram_model.bias)], 0, np.float32)
    skipped.graph.add_output(f"{name}/no_ngrams/logits", zeros.name, shape)

    branches = {
        "then_branch": wanted.graph.build_graph(),
        "else_branch": skipped.graph.build_graph(),
    }
    return ops.apply("If", is_wanted, dtype=np.float32, ndim=2, **branches)


def _choose_dense_features(ngram_model: NgramModel) -> np.ndarray:
    """Returns the features that cost less in a dense product, in ascending order."""
    output_count = len(ngram_model.bias)
    if output_count < _MIN_OUTPUTS_FOR_DENSE:
        return np.zeros(0, int)
    weight_counts = np.diff(ngram_model.starts)
    # Several texts have a block of features for each, and every block follows the table's order.
    shares_of_texts = np.exp(1 - np.resize(ngram_model.idf, len(weight_counts)))
    savings = shares_of_texts * weight_counts - _DENSE_COST * output_count
    best_first = np.argsort(-savings, kind="stable")[:_MAX_DENSE_FEATURES]
    return np.sort(best_first[savings[best_first] > 0])


def _remove_weights(ngram_model: NgramModel, features: np.ndarray) -> NgramModel:
    """Returns the model without these features' weights, and with its indices in few bytes."""
    weight_counts = np.diff(ngram_model.starts)
    keeps_weights = np.ones(len(weight_counts), bool)
    keeps_weights[features] = False
    is_kept = np.repeat(keeps_weights, weight_counts)
    starts = np.concatenate([[0], np.cumsum(weight_counts * keeps_weights)])
    return replace(
        ngram_model,
        starts=starts.astype(np.int32),
        outputs=ngram_model.outputs[is_kept].astype(np.min_scalar_type(len(ngram_model.bias))),
        weights=ngram_model.weights[is_kept],
    )


def _add_dense_product(
    ops: OnnxOps,
    ngram_model: NgramModel,
    dense_features: np.ndarray,
    features: SparseEntries,
    row_count: Tensor,
) -> Tensor:
    """Adds the part of the outputs that these features give."""
    # All other features share one last column, whose weights are zero.
    width = len(dense_features) + 1
    column_by_feature = np.full(len(ngram_model.scales), width - 1, np.uint16)
    column_by_feature[dense_features] = np.arange(len(dense_features))
    cells = features.rows * width + ops.take(column_by_feature, features.columns)
    flat_inputs = ops.bincount(cells, features.values, row_count * width)
    inputs = ops.reshape(flat_inputs, [row_count, width])

    weights = np.zeros((width, len(ngram_model.bias)), np.int8)
    for column, feature in enumerate(dense_features):
        entries = slice(ngram_model.starts[feature], ngram_model.starts[feature + 1])
        weights[column, ngram_model.outputs[entries]] = ngram_model.weights[entries]
    scales = np.append(ngram_model.scales[dense_features], 0)
    kernel = ops.array(ops.convert(weights, np.int8), np.float32) * scales[:, None]
    return ops.apply("MatMul", inputs, kernel, dtype=np.float32, ndim=2)
