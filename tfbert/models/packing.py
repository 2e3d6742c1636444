"""Packing a batch's examples into few rows, so that padding costs almost nothing."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfbert.runtime.features import Features

_GOLDEN = (5**0.5 - 1) / 2
_CALL, _EXAMPLE = 0.5, 0.03  # what these cost, beside a row
_WIDTH_STEP = 16


class Packed(NamedTuple):
    """Examples side by side. Each has its own positions, and attends only to itself."""

    input_ids: Any  # (rows, length), like the next three
    segment_ids: Any
    position_ids: Any
    example_ids: Any  # which example a token belongs to, or -1 for padding
    rows: Any  # (examples,): each example's row
    starts: Any  # (examples,): where in that row its [CLS] is


class BatchShape(NamedTuple):
    rows: int
    examples: int


def rounded_rows(rows: int) -> int:
    # XLA compiles once for each row count. The count varies between batches by about its square
    # root, so a step of that order leaves three or four counts.
    step = 2 ** round(math.log2(0.7 * math.sqrt(rows + 1)))
    return -(-rows // step) * step


def pack(
    input_ids: np.ndarray,
    input_mask: np.ndarray,
    segment_ids: np.ndarray,
    rounding: Callable[[int], int] = rounded_rows,
) -> Packed:
    rows, starts = _first_fit(input_mask, len(input_ids))
    count = min(len(input_ids), rounding(int(rows.max()) + 1))
    return _placed(Features(input_ids, input_mask, segment_ids), rows, starts, count)


def pack_tightly(features: Features) -> Packed:
    """In rows about as long as the longest example, for code that takes any shape."""
    width = -(-int(features.input_mask.sum(axis=1).max(initial=1)) // _WIDTH_STEP) * _WIDTH_STEP
    ids, mask, segments = (each[:, :width] for each in features)
    return pack(ids, mask, segments, int)


def pack_by_length(features: Features, tokens: int) -> Iterator[tuple[np.ndarray, Packed]]:
    """Tight batches of about so many tokens, each with the indices of its examples."""
    lengths = features.input_mask.sum(axis=1)
    order = np.argsort(lengths, kind="stable")
    numbers = lengths[order].cumsum() // tokens
    for chosen in np.split(order, np.flatnonzero(np.diff(numbers)) + 1):
        yield chosen, pack_tightly(Features(*(each[chosen] for each in features)))


def pack_into(
    features: Features, shapes: Sequence[BatchShape]
) -> Iterator[tuple[np.ndarray, Packed]]:
    """Batches of only these shapes, each with the indices of the examples that it starts with."""
    rows, starts = _first_fit(features.input_mask, max(shape.examples for shape in shapes))
    # The last rows hold the most examples. Spread out, they do not use up a batch's places.
    rows = np.argsort(np.argsort(np.arange(rows.max() + 1) * _GOLDEN % 1))[rows].astype(np.int32)
    counts, done = np.bincount(rows), 0
    while done < len(counts):
        running = counts[done:].cumsum()
        fitting = {s: int((running[: s.rows] <= s.examples).sum()) for s in shapes}
        shape = max(shapes, key=lambda s: fitting[s] / (_CALL + s.rows + _EXAMPLE * s.examples))
        chosen = np.flatnonzero((rows >= done) & (rows < done + fitting[shape]))
        parts = (*(each[chosen] for each in features), rows[chosen] - done, starts[chosen])
        *padded, new_rows, new_starts = pad_examples(parts, shape.examples)
        yield chosen, _placed(Features(*padded), new_rows, new_starts, shape.rows)
        done += fitting[shape]


def _first_fit(input_mask: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Each example, longest first, goes into the first row that has room and under `most`."""
    (count, length), lengths = input_mask.shape, input_mask.sum(axis=1)
    rows, starts, used, members = np.zeros((4, count), np.int32)
    for example in np.argsort(-lengths, kind="stable"):
        row = np.argmax(used <= length - lengths[example])
        rows[example], starts[example] = row, used[row]
        members[row] += 1
        used[row] += lengths[example] if members[row] < most else length
    return rows, starts


def _placed(features: Features, rows: np.ndarray, starts: np.ndarray, count: int) -> Packed:
    input_ids, input_mask, segment_ids = features
    length, lengths = input_ids.shape[1], input_mask.sum(axis=1)
    examples, positions = np.nonzero(np.arange(length) < lengths[:, None])

    def place(values: np.ndarray, padding: int) -> np.ndarray:
        packed = np.full((count, length), padding, np.int32)
        packed[rows[examples], starts[examples] + positions] = values
        return packed

    return Packed(
        input_ids=place(input_ids[examples, positions], 0),
        segment_ids=place(segment_ids[examples, positions], 0),
        position_ids=place(positions, 0),
        example_ids=place(examples, -1),
        rows=rows,
        starts=starts,
    )


def a_row_each(features: Features, ops: Any = np) -> Packed:
    """Padded features as packed ones that share no rows. `ops` is NumPy or `keras.ops`."""
    input_ids, input_mask, segment_ids = features
    rows, positions = (ops.arange(size, dtype="int32") for size in ops.shape(input_ids))
    example_ids = ops.where(input_mask > 0, rows[:, None], -1)
    return Packed(input_ids, segment_ids, positions * input_mask, example_ids, rows, 0 * rows)


def pad_examples(arrays: tuple[np.ndarray, ...], count: int) -> tuple[np.ndarray, ...]:
    """Fills a short batch with examples of no tokens, which take no room and change no shape."""
    zeros = (np.zeros((count - len(each), *each.shape[1:]), each.dtype) for each in arrays)
    return tuple(map(np.concatenate, zip(arrays, zeros, strict=True)))


def shard(arrays: tuple[np.ndarray, ...], index: int, shards: int) -> tuple[np.ndarray, ...]:
    """One of several parts of a batch, all of which have the same size."""
    count = -(-len(arrays[0]) // shards)
    return pad_examples(tuple(each[index::shards] for each in arrays), count)
