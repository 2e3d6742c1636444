"""The n-gram head: a sparse linear model on all of a text's tokens and their neighbouring pairs.

Its outputs are added to the encoder's. `ops` is NumPy, or the same functions of TensorFlow, so that
training, prediction and every export follow one rule.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .layout import Array
from .tokenizer import Tokens

NGRAMS_FILE = "ngrams.npz"
# A key has two digits of this base. A token's digit is its id plus two, and 1 marks an end.
_BASE, _MARK = 2**21, 1
KEYS = _BASE**2  # more than any key, so it stands for all that a table lacks
_OUTPUTS_AT_ONCE = 20_000


class Entries(NamedTuple):
    """Of a sparse matrix, with a row for each example. Those in one place add up."""

    rows: Array
    columns: Array
    values: Array


@dataclass(frozen=True)
class NgramHead:
    keys: np.ndarray  # sorted, and the last is `KEYS`
    idf: np.ndarray  # of each key
    symmetric: bool  # of pairs: it does not matter which text has an n-gram
    # A sparse matrix, with a row for each feature. Each row has a scale, and weights in int8.
    starts: np.ndarray
    scales: np.ndarray
    outputs: np.ndarray
    weights: np.ndarray
    bias: np.ndarray
    # The whole model is `encoder_weight * encoder + ngram_weight * n-grams + shift`.
    encoder_weight: float = 0.0
    ngram_weight: float = 1.0
    shift: Any = 0.0
    thresholds: Any = ()  # that suit the n-grams alone
    # An export's early exit: where the best class leads by so much, they answer alone, so scaled.
    exit_margin: float = math.inf
    exit_scale: float = 1.0

    @property
    def exits(self) -> bool:
        return self.exit_margin < math.inf

    @property
    def batch_size(self) -> int:
        """A common n-gram has a weight for every output, so many outputs take much memory."""
        return min(max(_OUTPUTS_AT_ONCE // len(self.bias), 16), 1024)

    def __call__(self, texts: Sequence[Tokens]) -> np.ndarray:
        """Its own outputs, for one column of texts or for several."""
        parts = map(self.of_batch, batches(texts, self.batch_size))
        return np.concatenate([np.zeros((0, len(self.bias)), np.float32), *parts])

    def of_batch(self, texts: Sequence[Tokens], ops: Any = np) -> Array:
        rows, features, values = entries(texts, self.keys, self.idf, self.symmetric, ops)
        count, width = ops.size(texts[0].lengths), len(self.bias)
        starts = ops.take(self.starts, features)
        sizes = ops.take(self.starts, features + 1) - starts
        # One term for each weight of each feature that a row has.
        places = ops.repeat(starts + sizes - ops.cumsum(sizes), sizes)
        places += ops.arange(ops.size(places))
        terms = ops.repeat(values * ops.array(ops.take(self.scales, features), "float64"), sizes)
        terms *= ops.array(ops.take(self.weights, places), "float64")
        cells = ops.repeat(rows * width, sizes) + ops.array(ops.take(self.outputs, places), "int64")
        sums = ops.reshape(ops.bincount(cells, terms, count * width), [count, width])
        return ops.array(sums + self.bias, "float32")

    def joined(self, encoder: Array, own: Array) -> Array:
        """The whole model's outputs, from the encoder's and this head's."""
        whole = float(self.encoder_weight) * encoder + float(self.ngram_weight) * own
        return whole + np.asarray(self.shift, np.float32)

    def early(self, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The outputs of early answers, and which rows need the encoder instead."""
        return np.float32(self.exit_scale) * own, margins(own) < self.exit_margin


def margins(logits: np.ndarray) -> np.ndarray:
    """How far each row's best class leads the next."""
    return np.ptp(np.partition(logits, -2, axis=1)[:, -2:], axis=1)


def ngram_keys(tokens: Tokens, ops: Any = np) -> Array:
    """For each token and each pair of neighbours: its key, plus `KEYS` times its text's number."""
    digits, none = ops.array(tokens.ids, "int64") + 2, ops.array([-1], "int64")
    texts = ops.repeat(ops.arange(ops.size(tokens.lengths)), tokens.lengths) * KEYS
    is_first = texts != ops.concatenate([none, texts])[:-1]
    is_last = texts != ops.concatenate([texts, none])[1:]
    before = ops.where(is_first, _MARK, ops.concatenate([none, digits])[:-1])
    endings = (texts + digits * _BASE + _MARK)[is_last]
    return ops.concatenate([texts + digits, texts + before * _BASE + digits, endings])


def feature_count(keys: np.ndarray, columns: int) -> int:
    return 3 * len(keys) + 2 if columns == 2 else len(keys) * (columns + (columns > 2))


def entries(
    texts: Sequence[Tokens], keys: np.ndarray, idf: np.ndarray, symmetric: bool, ops: Any = np
) -> Entries:
    """A text's features are its n-grams' log counts times their IDF, at a length of 1.

    A pair's are what both texts have of each n-gram, what the first has beyond that, and what the
    second has. The last two are the texts' cosines, by their tokens and by their pairs of tokens.

    Of more columns, each has features of its own, so that a short one counts as much as a long one.
    Those of the whole row come first.
    """
    if texts[2:]:
        each = [entries([column], keys, idf, symmetric, ops) for column in texts]
        own = [e._replace(columns=e.columns + n * len(keys)) for n, e in enumerate(each, 1)]
        rows, columns, values = map(ops.concatenate, zip(*each, *own, strict=True))
        return Entries(rows, columns, values / len(texts) ** 0.5)
    found = [ngram_keys(column, ops) for column in texts]
    distinct, places = ops.unique(ops.concatenate(found), return_inverse=True)
    rows, wanted, size = distinct // KEYS, distinct % KEYS, len(keys)
    nearest = ops.searchsorted(keys, wanted)
    features = ops.where(ops.take(keys, nearest) == wanted, nearest, size - 1)
    rarity, count = ops.array(ops.take(idf, features), "float64"), ops.size(texts[0].lengths)

    def weighted(places: Array) -> Array:
        counts = ops.bincount(places, ops.ones_like(places, "float64"), ops.size(distinct))
        return ops.log1p(counts) * rarity

    def unit(values: Array, groups: Array) -> Array:
        squares = ops.bincount(groups, values**2, 2 * count)
        return values / ops.take(ops.sqrt(squares + 1e-12), groups)

    if len(texts) == 1:
        parts = [(features, unit(weighted(places), rows))]
    else:
        middle = ops.size(found[0])
        first, second = weighted(places[:middle]), weighted(places[middle:])
        is_pair = ops.array(wanted >= _BASE, "int64")
        products = unit(first, 2 * rows + is_pair) * unit(second, 2 * rows + is_pair)
        first, second = unit(first, rows), unit(second, rows)
        both = ops.minimum(first, second)
        parts = [
            (features, both),
            (features + size, first - both),
            (features + (size if symmetric else 2 * size), second - both),
            (is_pair + 3 * size, products),
        ]
    columns, values = (ops.concatenate(each) for each in zip(*parts, strict=True))
    kept = values > 0
    return Entries(ops.concatenate([rows] * len(parts))[kept], columns[kept], values[kept])


def batches(texts: Sequence[Tokens], size: int) -> Iterator[list[Tokens]]:
    starts = [np.concatenate([[0], column.lengths.cumsum()]) for column in texts]
    for first in range(0, count := len(texts[0].lengths), size):
        last = min(first + size, count)
        yield [
            Tokens(column.ids[at[first] : at[last]], column.lengths[first:last])
            for column, at in zip(texts, starts, strict=True)
        ]
