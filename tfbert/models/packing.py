"""Sequence packing: a batch's examples share few rows, so that padding costs almost nothing."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfbert.runtime.layout import Features

_GOLDEN_RATIO_FRACTION = (5**0.5 - 1) / 2
# What a call of the model and an example's slot cost, where a row costs 1.
_CALL_COST = 0.5
_EXAMPLE_COST = 0.03
_ROW_LENGTH_STEP = 16  # a row that is cut keeps a multiple of this length


class Packed(NamedTuple):
    """Examples side by side in rows. Each has its own positions, and attends only to itself.

    The fields are NumPy arrays or tensors. Examples of 3, 2 and 4 tokens could be packed so:

        position_ids   0 1 2 3 0 1      0 1 2  0  0  0      rows     1 0 0
        example_ids    2 2 2 2 1 1      0 0 0 -1 -1 -1      starts   0 4 0
    """

    input_ids: Any  # (rows, length)
    segment_ids: Any  # (rows, length)
    position_ids: Any  # (rows, length)
    example_ids: Any  # (rows, length): the example that a token belongs to, or -1 for padding
    rows: Any  # (examples,): each example's row
    starts: Any  # (examples,): the column of each example's [CLS]


class BatchShape(NamedTuple):
    """How many rows a packed batch has, and how many examples it has slots for."""

    rows: int
    examples: int


class _Placement(NamedTuple):
    """Where each example goes. The arrays are (examples,), or (batches, examples)."""

    rows: np.ndarray
    starts: np.ndarray


def round_row_count(rows: int) -> int:
    """Rounds a batch's row count up, because XLA compiles once for each count.

    The count varies between batches by about its square root, so a step of that order leaves three
    or four counts.
    """
    step = 2 ** round(math.log2(0.7 * math.sqrt(rows + 1)))
    return math.ceil(rows / step) * step


def pack(input_ids: np.ndarray, input_mask: np.ndarray, segment_ids: np.ndarray) -> Packed:
    """Packs one batch of padded features, each of the shape (examples, length)."""
    one_batch = Features(input_ids[None], input_mask[None], segment_ids[None])
    return pack_batches(one_batch)[0]


def pack_batches(
    batches: Features, rounding: Callable[[int], int] | None = round_row_count
) -> list[Packed]:
    """Packs many batches at once, from features of the shape (batches, examples, length).

    `rounding` raises each batch's row count. None is for code that takes any shape: the count is
    then exact, and the rows are cut to about the length of the batch's longest example.
    """
    num_batches, num_examples, length = batches.input_mask.shape
    lengths = batches.input_mask.sum(axis=2)  # (batches, examples)
    row_lengths = np.full(num_batches, length)
    if rounding is None:
        longest = lengths.max(axis=1, initial=1)
        steps = np.ceil(longest / _ROW_LENGTH_STEP).astype(int)
        row_lengths = np.minimum(row_lengths, steps * _ROW_LENGTH_STEP)
    placement = _place_in_batches(lengths, row_lengths)

    row_counts = (placement.rows.max(axis=1) + 1).tolist()
    if rounding is not None:
        row_counts = [min(num_examples, rounding(count)) for count in row_counts]
    tokens = _copy_tokens(batches, lengths, placement, num_rows=max(row_counts))

    packed_batches = []
    for batch, row_length in enumerate(row_lengths.tolist()):
        token_arrays = tokens[:, batch, : row_counts[batch], :row_length]
        fields = [*token_arrays, placement.rows[batch], placement.starts[batch]]
        packed_batches.append(Packed._make(fields))
    return packed_batches


def pack_by_length(features: Features, tokens: int) -> Iterator[tuple[np.ndarray, Packed]]:
    """Sorts the examples by length, and packs them into batches of about `tokens` tokens.

    Yields each batch after the indices of its examples.
    """
    lengths = features.input_mask.sum(axis=1)
    order = np.argsort(lengths, kind="stable")
    batch_numbers = lengths[order].cumsum() // tokens
    boundaries = np.flatnonzero(np.diff(batch_numbers)) + 1
    for indices in np.split(order, boundaries):
        one_batch = Features._make(array[None, indices] for array in features)
        yield indices, pack_batches(one_batch, rounding=None)[0]


def pack_into_shapes(
    features: Features, shapes: Sequence[BatchShape]
) -> Iterator[tuple[np.ndarray, Packed]]:
    """Packs the examples into batches that each have one of these shapes.

    Yields each batch after the indices of its examples. Empty examples fill its remaining slots.
    """
    max_examples = max(shape.examples for shape in shapes)
    rows, starts = _place_examples(features.input_mask, max_per_row=max_examples)
    # The last rows hold the most examples. Spread out, they do not use up one batch's slots.
    rows = _spread_rows(rows)
    examples_per_row = np.bincount(rows)

    first_row = 0
    while first_row < len(examples_per_row):
        shape, num_rows = _choose_shape(shapes, examples_per_row[first_row:])
        indices = np.flatnonzero((rows >= first_row) & (rows < first_row + num_rows))
        batch = features.select(indices)
        placement = _Placement(rows[indices] - first_row, starts[indices])
        yield indices, _fill_shape(batch, placement, shape)
        first_row += num_rows


def pack_one_per_row(features: Features, ops: Any = np) -> Packed:
    """Describes padded features as packed rows of one example each. `ops` is NumPy or Keras's."""
    num_examples, length = ops.shape(features.input_ids)
    rows = ops.arange(num_examples, dtype="int32")
    columns = ops.arange(length, dtype="int32")
    return Packed(
        input_ids=features.input_ids,
        segment_ids=features.segment_ids,
        position_ids=columns * features.input_mask,
        example_ids=ops.where(features.input_mask > 0, rows[:, None], -1),
        rows=rows,
        starts=ops.zeros_like(rows),
    )


def pad_examples(arrays: tuple[np.ndarray, ...], count: int) -> tuple[np.ndarray, ...]:
    """Pads each array with zeros to `count` examples. An example of no tokens takes no room."""
    padded = []
    for array in arrays:
        filler = np.zeros((count - len(array), *array.shape[1:]), array.dtype)
        padded.append(np.concatenate([array, filler]))
    return tuple(padded)


def deal_to_shards(array: np.ndarray, steps: int, shards: int) -> np.ndarray:
    """Deals each step's examples out to the shards in turn, and pads those to one size with zeros.

    Maps (steps * examples, ...) to (steps * shards, examples in a shard, ...).
    """
    example_shape = array.shape[1:]
    by_step = array.reshape(steps, -1, *example_shape)
    num_missing = -by_step.shape[1] % shards
    if num_missing:
        padding = [(0, 0)] * by_step.ndim
        padding[1] = (0, num_missing)
        by_step = np.pad(by_step, padding)
    by_shard = by_step.reshape(steps, -1, shards, *example_shape).swapaxes(1, 2)
    return by_shard.reshape(steps * shards, *by_shard.shape[2:])


def _place_examples(input_mask: np.ndarray, max_per_row: int) -> _Placement:
    """Puts each example, longest first, into the first row with room (first-fit decreasing)."""
    num_examples, row_length = input_mask.shape
    lengths = input_mask.sum(axis=1)
    rows = np.zeros(num_examples, np.int32)
    starts = np.zeros(num_examples, np.int32)
    tokens_in_row = np.zeros(num_examples, np.int32)
    examples_in_row = np.zeros(num_examples, np.int32)
    for example in np.argsort(-lengths, kind="stable"):
        row = np.argmax(tokens_in_row <= row_length - lengths[example])
        rows[example] = row
        starts[example] = tokens_in_row[row]
        examples_in_row[row] += 1
        if examples_in_row[row] < max_per_row:
            tokens_in_row[row] += lengths[example]
        else:
            tokens_in_row[row] += row_length  # closes the row
    return _Placement(rows, starts)


def _place_in_batches(lengths: np.ndarray, row_lengths: np.ndarray) -> _Placement:
    """Runs first-fit decreasing on many batches at once, which takes hardly longer than on one."""
    rows = np.zeros(lengths.shape, np.int32)
    starts = np.zeros(lengths.shape, np.int32)
    tokens_in_row = np.zeros(lengths.shape, np.int32)
    batches = np.arange(len(lengths))
    # Each round places one example of every batch.
    for examples in np.argsort(-lengths, axis=1, kind="stable").T:
        example_lengths = lengths[batches, examples]
        has_room = tokens_in_row <= (row_lengths - example_lengths)[:, None]
        first_rows = np.argmax(has_room, axis=1)
        rows[batches, examples] = first_rows
        starts[batches, examples] = tokens_in_row[batches, first_rows]
        tokens_in_row[batches, first_rows] += example_lengths
    return _Placement(rows, starts)


def _spread_rows(rows: np.ndarray) -> np.ndarray:
    """Renumbers the rows by the golden-ratio sequence, so that neighbours end up far apart."""
    sort_keys = np.arange(rows.max() + 1) * _GOLDEN_RATIO_FRACTION % 1
    new_numbers = np.argsort(np.argsort(sort_keys))
    return new_numbers[rows].astype(np.int32)


def _choose_shape(
    shapes: Sequence[BatchShape], examples_per_row: np.ndarray
) -> tuple[BatchShape, int]:
    """Returns the shape that takes the most leading rows for its cost, and how many it takes."""
    examples_so_far = examples_per_row.cumsum()

    def count_fitting_rows(shape: BatchShape) -> int:
        return int((examples_so_far[: shape.rows] <= shape.examples).sum())

    def compute_rows_per_cost(shape: BatchShape) -> float:
        cost = _CALL_COST + shape.rows + _EXAMPLE_COST * shape.examples
        return count_fitting_rows(shape) / cost

    best_shape = max(shapes, key=compute_rows_per_cost)
    return best_shape, count_fitting_rows(best_shape)


def _fill_shape(features: Features, placement: _Placement, shape: BatchShape) -> Packed:
    """Packs examples that have their places into one batch of exactly this shape."""
    one_batch = Features._make(array[None] for array in pad_examples(features, shape.examples))
    rows, starts = pad_examples(placement, shape.examples)
    tokens = _copy_tokens(
        one_batch,
        lengths=one_batch.input_mask.sum(axis=2),
        placement=_Placement(rows[None], starts[None]),
        num_rows=shape.rows,
    )
    return Packed._make([*tokens[:, 0], rows, starts])


def _copy_tokens(
    batches: Features, lengths: np.ndarray, placement: _Placement, num_rows: int
) -> np.ndarray:
    """Returns the first four fields of `Packed`, as one array: (4, batches, num_rows, length)."""
    num_batches, num_examples, length = batches.input_ids.shape

    # An entry for each example of all batches. Offsets are indices into flattened arrays.
    lengths = lengths.ravel()
    tokens_before = lengths.cumsum() - lengths
    overall_rows = np.arange(num_batches)[:, None] * num_rows + placement.rows
    packed_offsets = (overall_rows * length + placement.starts).ravel()

    # An entry for each token that is not padding.
    examples = np.repeat(np.arange(len(lengths)), lengths)
    positions = np.arange(len(examples)) - tokens_before[examples]
    sources = examples * length + positions
    destinations = packed_offsets[examples] + positions

    tokens = np.zeros((4, num_batches * num_rows * length), np.int32)
    input_ids, segment_ids, position_ids, example_ids = tokens
    input_ids[destinations] = batches.input_ids.take(sources)
    segment_ids[destinations] = batches.segment_ids.take(sources)
    position_ids[destinations] = positions
    example_ids.fill(-1)
    example_ids[destinations] = examples % num_examples
    return tokens.reshape(4, num_batches, num_rows, length)
