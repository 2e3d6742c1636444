"""The n-gram model's features: TF-IDF of all of a text's tokens, and of its neighbouring pairs.

`ops` is NumPy, or the same functions of TensorFlow or of ONNX, so that training, prediction and
every export follow one rule.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .layout import Array
from .tokenizer import Tokens

# An n-gram's key is a number with two digits of this base, and the first is 0 for a single token.
_BASE = 2**21
_BOUNDARY_DIGIT = 1  # stands before a text's first token, and after its last
_FIRST_TOKEN_DIGIT = 2  # that of the token with the id 0
KEY_LIMIT = _BASE**2  # above every key, so in a table it stands for all n-grams that are not there


class SparseEntries(NamedTuple):
    """The entries of a sparse matrix with a row for each example. Those in one place add up."""

    rows: Array
    columns: Array
    values: Array


class _DistinctNgrams(NamedTuple):
    """Each n-gram of each example once. All fields have the same length."""

    rows: Array
    keys: Array
    table_indices: Array  # the last index, for an n-gram that the table lacks
    weights_by_text: list[Array]  # log counts times IDF, which are 0 in a text that lacks it


def compute_ngram_keys(tokens: Tokens, ops: Any = np) -> Array:
    """Returns a number for each token and each pair of neighbours, in a column of texts.

    That is the n-gram's key, plus `KEY_LIMIT` times the index of its text.
    """
    digits = ops.array(tokens.ids, "int64") + _FIRST_TOKEN_DIGIT
    text_indices = ops.repeat(ops.arange(ops.size(tokens.lengths)), tokens.lengths)
    text_offsets = text_indices * KEY_LIMIT

    filler = ops.array([-1], "int64")  # shifts an array by one place
    is_first = text_offsets != ops.concatenate([filler, text_offsets])[:-1]
    is_last = text_offsets != ops.concatenate([text_offsets, filler])[1:]
    digits_before = ops.where(is_first, _BOUNDARY_DIGIT, ops.concatenate([filler, digits])[:-1])

    unigrams = text_offsets + digits
    bigrams = text_offsets + digits_before * _BASE + digits
    closing_bigrams = (text_offsets + digits * _BASE + _BOUNDARY_DIGIT)[is_last]
    return ops.concatenate([unigrams, bigrams, closing_bigrams])


def count_ngram_features(keys: np.ndarray, text_count: int) -> int:
    """Returns how many features a table of n-grams gives an example with so many texts."""
    if text_count == 1:
        return len(keys)
    if text_count == 2:
        return 3 * len(keys) + 2
    return (1 + text_count) * len(keys)


def compute_ngram_features(
    texts: Sequence[Tokens], keys: np.ndarray, idf: np.ndarray, symmetric: bool, ops: Any = np
) -> SparseEntries:
    """Returns the features of examples, of which `texts` has the tokens of each text column.

    A single text's features are its n-grams' log counts times their IDF, scaled to a length of 1.
    `keys` and `idf` are the table of n-grams, and `symmetric` matters only for pairs.
    """
    if len(texts) > 2:
        by_text = [compute_ngram_features([text], keys, idf, symmetric, ops) for text in texts]
        return _join_text_columns(by_text, table_size=len(keys), ops=ops)

    ngrams = _weigh_distinct_ngrams(texts, keys, idf, ops)
    row_count = ops.size(texts[0].lengths)
    if len(texts) == 1:
        values = _normalize(ngrams.weights_by_text[0], ngrams.rows, row_count, ops)
        entries = SparseEntries(ngrams.rows, ngrams.table_indices, values)
    else:
        entries = _compare_pair(
            ngrams, row_count=row_count, table_size=len(keys), symmetric=symmetric, ops=ops
        )
    is_kept = entries.values > 0
    return SparseEntries(entries.rows[is_kept], entries.columns[is_kept], entries.values[is_kept])


def iter_token_batches(texts: Sequence[Tokens], size: int) -> Iterator[list[Tokens]]:
    """Yields the tokens of each text column, for up to `size` examples at a time."""
    row_count = len(texts[0].lengths)
    starts_by_column = [np.concatenate([[0], column.lengths.cumsum()]) for column in texts]
    for first in range(0, row_count, size):
        end = min(first + size, row_count)
        yield [
            Tokens(column.ids[starts[first] : starts[end]], column.lengths[first:end])
            for column, starts in zip(texts, starts_by_column, strict=True)
        ]


def _weigh_distinct_ngrams(
    texts: Sequence[Tokens], table_keys: np.ndarray, table_idf: np.ndarray, ops: Any
) -> _DistinctNgrams:
    """Counts the n-grams of single texts or of pairs, and looks them up in the table."""
    occurrences = [compute_ngram_keys(column, ops) for column in texts]
    distinct, distinct_indices = ops.unique(ops.concatenate(occurrences), return_inverse=True)
    keys = distinct % KEY_LIMIT

    table_indices = _look_up(table_keys, keys, ops)
    idf = ops.array(ops.take(table_idf, table_indices), "float64")

    indices_by_text = [distinct_indices]
    if len(texts) == 2:
        first_count = ops.size(occurrences[0])
        indices_by_text = [distinct_indices[:first_count], distinct_indices[first_count:]]
    weights_by_text = []
    for indices in indices_by_text:
        counts = ops.bincount(indices, ops.ones_like(indices, "float64"), ops.size(distinct))
        weights_by_text.append(ops.log1p(counts) * idf)
    return _DistinctNgrams(distinct // KEY_LIMIT, keys, table_indices, weights_by_text)


def _look_up(table_keys: np.ndarray, keys: Array, ops: Any) -> Array:
    """Returns each key's index in the sorted table, or the last index if the table lacks it."""
    if hasattr(ops, "look_up"):  # ONNX has a hash table, and no binary search
        return ops.look_up(table_keys, keys)
    nearest = ops.searchsorted(table_keys, keys)
    is_in_table = ops.take(table_keys, nearest) == keys
    return ops.where(is_in_table, nearest, len(table_keys) - 1)


def _compare_pair(
    ngrams: _DistinctNgrams, *, row_count: Array, table_size: int, symmetric: bool, ops: Any
) -> SparseEntries:
    """Returns the features of pairs of texts.

    Three blocks hold what both texts have of each n-gram, what the first has beyond that, and what
    the second has. A symmetric task adds the third block to the second. The last two features are
    the texts' cosine similarities, by their unigrams and by their bigrams.
    """
    first_weights, second_weights = ngrams.weights_by_text
    first = _normalize(first_weights, ngrams.rows, row_count, ops)
    second = _normalize(second_weights, ngrams.rows, row_count, ops)
    in_both = ops.minimum(first, second)

    cosine_indices = ops.array(ngrams.keys >= _BASE, "int64")  # 0 for a unigram, 1 for a bigram
    cosine_groups = 2 * ngrams.rows + cosine_indices
    first_for_cosine = _normalize(first_weights, cosine_groups, 2 * row_count, ops)
    second_for_cosine = _normalize(second_weights, cosine_groups, 2 * row_count, ops)

    second_block_start = table_size if symmetric else 2 * table_size
    columns = [
        ngrams.table_indices,
        ngrams.table_indices + table_size,
        ngrams.table_indices + second_block_start,
        cosine_indices + 3 * table_size,
    ]
    values = [in_both, first - in_both, second - in_both, first_for_cosine * second_for_cosine]
    rows = [ngrams.rows] * len(columns)
    return SparseEntries(ops.concatenate(rows), ops.concatenate(columns), ops.concatenate(values))


def _join_text_columns(by_text: list[SparseEntries], *, table_size: int, ops: Any) -> SparseEntries:
    """Returns the features of examples with three or more texts.

    The first block is of the whole example. Then each text has a block of its own, so that a short
    one counts as much as a long one.
    """
    blocks = list(by_text)
    for number, entries in enumerate(by_text, start=1):
        blocks.append(entries._replace(columns=entries.columns + number * table_size))
    rows = ops.concatenate([block.rows for block in blocks])
    columns = ops.concatenate([block.columns for block in blocks])
    values = ops.concatenate([block.values for block in blocks])
    return SparseEntries(rows, columns, values / len(by_text) ** 0.5)


def _normalize(values: Array, groups: Array, group_count: Array, ops: Any) -> Array:
    """Scales the values of each group to a Euclidean length of 1."""
    squared_lengths = ops.bincount(groups, values * values, group_count)
    return values / ops.take(ops.sqrt(squared_lengths + 1e-12), groups)
