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


def pack(input_ids: np.ndarray, input_mask: np.ndarray, segment_ids: np.ndarray) -> Packed:
    return pack_each(Features(input_ids[None], input_mask[None], segment_ids[None]))[0]


def pack_each(
    batches: Features, rounding: Callable[[int], int] | None = rounded_rows
) -> list[Packed]:
    """Many batches at once, from arrays of the shape (batches, examples, length).

    Without `rounding`, rows are about as long as the longest example, for code of any shape.
    """
    (_, examples, length), lengths = batches.input_mask.shape, batches.input_mask.sum(axis=2)
    widths = np.full(len(lengths), length)
    if rounding is None:
        widths = widths.clip(max=-(-lengths.max(axis=1, initial=1) // _WIDTH_STEP) * _WIDTH_STEP)
    rows, starts = _first_fits(lengths, widths)
    counts = [min(examples, (rounding or int)(each + 1)) for each in rows.max(axis=1).tolist()]
    tokens = _placed(batches, lengths, rows, starts, max(counts))
    return [
        Packed._make([*tokens[:, n, :count, :width], rows[n], starts[n]])
        for n, (count, width) in enumerate(zip(counts, widths.tolist(), strict=True))
    ]


def pack_by_length(features: Features, tokens: int) -> Iterator[tuple[np.ndarray, Packed]]:
    """Tight batches of about so many tokens, each with the indices of its examples."""
    lengths = features.input_mask.sum(axis=1)
    order = np.argsort(lengths, kind="stable")
    numbers = lengths[order].cumsum() // tokens
    for chosen in np.split(order, np.flatnonzero(np.diff(numbers)) + 1):
        yield chosen, pack_each(Features(*(each[None, chosen] for each in features)), None)[0]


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
        ids, mask, segments, at, start = (v[None] for v in pad_examples(parts, shape.examples))
        tokens = _placed(Features(ids, mask, segments), mask.sum(axis=2), at, start, shape.rows)
        yield chosen, Packed._make([*tokens[:, 0], at[0], start[0]])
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


def _first_fits(lengths: np.ndarray, widths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same for many batches side by side, which takes hardly longer than for one."""
    rows, starts, used = np.zeros((3, *lengths.shape), np.int32)
    each = np.arange(len(lengths))
    for examples in np.argsort(-lengths, axis=1, kind="stable").T:
        sizes = lengths[each, examples]
        row = np.argmax(used <= (widths - sizes)[:, None], axis=1)
        rows[each, examples], starts[each, examples] = row, used[each, row]
        used[each, row] += sizes
    return rows, starts


def _placed(
    batches: Features, lengths: np.ndarray, rows: np.ndarray, starts: np.ndarray, count: int
) -> np.ndarray:
    """The first four arrays of `Packed`, as one of the shape (4, batches, count, length)."""
    (size, examples, length), lengths = batches.input_ids.shape, lengths.ravel()
    owners = np.repeat(np.arange(len(lengths)), lengths)
    positions = np.arange(len(owners)) - (lengths.cumsum() - lengths)[owners]
    firsts = ((np.arange(size)[:, None] * count + rows) * length + starts).ravel()
    sources, places = owners * length + positions, firsts[owners] + positions
    packed = np.zeros((4, size * count * length), np.int32)
    packed[3] = -1
    values = batches.input_ids.take(sources), batches.segment_ids.take(sources), positions
    for array, each in zip(packed, (*values, owners % examples), strict=True):
        array[places] = each
    return packed.reshape(4, size, count, length)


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


def sharded(array: np.ndarray, steps: int, shards: int) -> np.ndarray:
    """Deals each step's examples out to parts of one size. The result has a row for each part."""
    array = array.reshape(steps, -1, *array.shape[1:])
    if filler := -array.shape[1] % shards:
        array = np.pad(array, [(0, 0), (0, filler), *[(0, 0)] * (array.ndim - 2)])
    dealt = array.reshape(steps, -1, shards, *array.shape[2:]).swapaxes(1, 2)
    return dealt.reshape(steps * shards, *dealt.shape[2:])
