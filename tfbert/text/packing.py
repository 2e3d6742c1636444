"""Packing a batch's examples into few rows, so that padding costs almost nothing."""

import math
from typing import Any, NamedTuple

import numpy as np

from tfbert.text.features import Features


class Packed(NamedTuple):
    """Examples side by side. Each has its own positions, and attends only to itself."""

    input_ids: Any  # (rows, length), like the next three
    segment_ids: Any
    position_ids: Any
    example_ids: Any  # which example a token belongs to, or -1 for padding
    rows: Any  # (examples,): each example's row
    starts: Any  # (examples,): where in that row its [CLS] is


def pack(input_ids: np.ndarray, input_mask: np.ndarray, segment_ids: np.ndarray) -> Packed:
    """Puts each example, longest first, into the first row that has room for it."""
    count, length = input_ids.shape
    lengths = input_mask.sum(axis=1)
    rows, starts = np.zeros((2, count), np.int32)
    used = np.zeros(count, np.int32)
    for example in np.argsort(-lengths, kind="stable"):
        row = np.argmax(used + lengths[example] <= length)
        rows[example], starts[example] = row, used[row]
        used[row] += lengths[example]

    shape = (min(count, _round_up(int(rows.max()) + 1)), length)
    examples, positions = np.nonzero(np.arange(length) < lengths[:, None])

    def place(values: np.ndarray, padding: int) -> np.ndarray:
        packed = np.full(shape, padding, np.int32)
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


def _round_up(rows: int) -> int:
    # XLA compiles once for each row count. The count varies between batches by about its square
    # root, so a step of that order leaves three or four counts.
    step = 2 ** round(math.log2(0.7 * math.sqrt(rows + 1)))
    return -(-rows // step) * step


def a_row_each(features: Features, ops: Any = np) -> Packed:
    """Padded features as packed ones that share no rows. `ops` is NumPy or `keras.ops`."""
    input_ids, input_mask, segment_ids = features
    rows, positions = (ops.arange(size, dtype="int32") for size in ops.shape(input_ids))
    example_ids = ops.where(input_mask > 0, rows[:, None], -1)
    return Packed(input_ids, segment_ids, positions * input_mask, example_ids, rows, 0 * rows)


def pad_examples(arrays: tuple[np.ndarray, ...], count: int) -> tuple[np.ndarray, ...]:
    """Fills a short batch with examples of no tokens, which take no room and change no shape."""
    return tuple(
        np.concatenate([a, np.zeros((count - len(a), *a.shape[1:]), a.dtype)]) for a in arrays
    )


def shard(arrays: tuple[np.ndarray, ...], index: int, shards: int) -> tuple[np.ndarray, ...]:
    """One of several parts of a batch, all of which have the same size."""
    count = -(-len(arrays[0]) // shards)
    return pad_examples(tuple(each[index::shards] for each in arrays), count)
