"""The n-gram model: a sparse linear model, whose outputs are added to the encoder's.

It reads all of a text, also where the encoder's input is truncated.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .layout import Array
from .ngram_features import SparseEntries, compute_ngram_features, iter_token_batches
from .tokenizer import Tokens

NGRAMS_FILE = "ngrams.npz"
# A common n-gram has a weight for every output, so many outputs take much memory.
_MAX_OUTPUTS_PER_BATCH = 20_000
_MIN_BATCH_SIZE = 16
_MAX_BATCH_SIZE = 1024


class EarlyOutputs(NamedTuple):
    """What the n-gram model predicts alone, and where that is not enough."""

    logits: Array  # calibrated, for every row
    needs_encoder: Array  # a mask of the rows that do not exit early


@dataclass(frozen=True)
class NgramModel:
    """One task's n-gram model, with its weights in the ensemble and any early exit.

    The names of the fields are the keys in ngrams.npz.
    """

    # The table of n-grams.
    keys: np.ndarray  # sorted, and the last is `KEY_LIMIT`
    idf: np.ndarray  # of each key
    symmetric: bool  # for pairs: it does not matter which text has an n-gram

    # A sparse matrix of shape (features, outputs), in CSR form.
    starts: np.ndarray  # where each feature's entries start in `outputs` and `weights`
    scales: np.ndarray  # the factor for each feature's weights
    outputs: np.ndarray  # the column of each entry
    weights: np.ndarray  # in int8
    bias: np.ndarray

    # The ensemble is `encoder_weight * encoder + ngram_weight * n-grams + shift`.
    encoder_weight: float = 0.0
    ngram_weight: float = 1.0
    shift: Any = 0.0
    thresholds: Any = ()  # that suit the n-gram model alone

    # An export's early exit: where its best class leads by the margin, this model predicts alone.
    exit_margin: float = math.inf
    exit_scale: float = 1.0  # calibrates its logits there

    @property
    def has_early_exit(self) -> bool:
        return self.exit_margin < math.inf

    @property
    def batch_size(self) -> int:
        """How many examples to give `compute_batch_outputs` at a time."""
        fitting_in_memory = _MAX_OUTPUTS_PER_BATCH // len(self.bias)
        return min(max(fitting_in_memory, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)

    def __call__(self, texts: Sequence[Tokens]) -> np.ndarray:
        """Returns its own outputs, of shape (examples, outputs), from each text column's tokens."""
        parts = [np.zeros((0, len(self.bias)), np.float32)]
        for batch in iter_token_batches(texts, self.batch_size):
            parts.append(self.compute_batch_outputs(batch))
        return np.concatenate(parts)

    def compute_batch_outputs(self, texts: Sequence[Tokens], ops: Any = np) -> Array:
        """Returns the outputs of one batch.

        `ops` is NumPy, or the same functions of TensorFlow or of ONNX.
        """
        features = self.compute_features(texts, ops)
        return self.apply_weights(features, row_count=ops.size(texts[0].lengths), ops=ops)

    def compute_features(self, texts: Sequence[Tokens], ops: Any) -> SparseEntries:
        """Returns the features of examples, from the tokens of each text column."""
        return compute_ngram_features(
            texts, keys=self.keys, idf=self.idf, symmetric=self.symmetric, ops=ops
        )

    def apply_weights(self, sparse_features: SparseEntries, row_count: Array, ops: Any) -> Array:
        """Multiplies the features by the weights, and adds the bias."""
        rows, features, values = sparse_features
        output_count = len(self.bias)

        # The product has a term for each weight of each feature that a row has. `entries` says
        # where those weights are: it is range(start, start + count) for each feature, end to end.
        starts = ops.take(self.starts, features)
        weight_counts = ops.take(self.starts, features + 1) - starts
        entries = ops.repeat(starts + weight_counts - ops.cumsum(weight_counts), weight_counts)
        entries += ops.arange(ops.size(entries))

        scaled_values = values * ops.array(ops.take(self.scales, features), "float64")
        terms = ops.repeat(scaled_values, weight_counts)
        terms *= ops.array(ops.take(self.weights, entries), "float64")

        # Each term goes to one cell of the flattened result.
        cells = ops.repeat(rows * output_count, weight_counts)
        cells += ops.array(ops.take(self.outputs, entries), "int64")
        flat_sums = ops.bincount(cells, terms, row_count * output_count)
        sums = ops.reshape(flat_sums, [row_count, output_count])
        return ops.array(sums + self.bias, "float32")

    def combine_outputs(self, encoder_outputs: Array, ngram_outputs: Array) -> Array:
        """Returns the ensemble's outputs, from the encoder's and this model's."""
        from_encoder = float(self.encoder_weight) * encoder_outputs
        from_ngrams = float(self.ngram_weight) * ngram_outputs
        return from_encoder + from_ngrams + np.asarray(self.shift, np.float32)

    def exit_early(self, ngram_logits: Array, ops: Any = np) -> EarlyOutputs:
        """Calibrates this model's logits, and marks the rows on which it is not confident."""
        return EarlyOutputs(
            logits=float(self.exit_scale) * ngram_logits,
            needs_encoder=compute_margins(ngram_logits, ops) < self.exit_margin,
        )


def compute_margins(logits: Array, ops: Any = np) -> Array:
    """Returns by how much each row's best class leads the next."""
    is_best = ops.argmax(logits, axis=1)[:, None] == ops.arange(ops.shape(logits)[1])
    other_logits = ops.where(is_best, -math.inf, logits)
    return ops.max(logits, axis=1) - ops.max(other_logits, axis=1)
