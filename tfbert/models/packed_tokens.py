"""Finding an example's tokens among the hidden states of a packed batch.

Hidden states have the shape (rows * length, hidden_size): the packed rows, one after another.
"""

from typing import NamedTuple

from keras import ops

from tfbert.models.packing import Packed
from tfbert.models.tensors import Tensor


class SelectedTokens(NamedTuple):
    """Some tokens of a packed batch: the same number from each of the selected rows."""

    columns: Tensor  # (selected rows, tokens from each)
    rows: Tensor | None = None  # (selected rows,). A row may repeat, and None selects every row.

    def compute_indices(self, packed: Packed) -> Tensor:
        """Returns each token's index among the hidden states, as a vector."""
        rows = self.rows
        if rows is None:
            rows = ops.arange(ops.shape(self.columns)[0])
        length = ops.shape(packed.input_ids)[1]
        return ops.reshape(rows[:, None] * length + self.columns, [-1])

    def take_rows(self, by_row: Tensor) -> Tensor:
        """Returns the selected rows of a tensor whose first axis is the packed rows."""
        if self.rows is None:
            return by_row
        return ops.take(by_row, self.rows, axis=0)


def list_examples(packed: Packed) -> Tensor:
    """Returns the index of every example in the batch."""
    return ops.arange(ops.shape(packed.rows)[0], dtype="int32")


def select_cls_tokens(packed: Packed, examples: Tensor) -> SelectedTokens:
    """Returns the first token, [CLS], of each of these examples."""
    columns = ops.take(packed.starts, examples)[:, None]
    return SelectedTokens(columns, rows=ops.take(packed.rows, examples))


def unpack_tokens(
    values: Tensor, packed: Packed, examples: Tensor | None, padding: float
) -> Tensor:
    """Gives each example a padded row again: (rows * length, width) to (examples, length, width).

    `examples` are the indices of those to return, or None for all.
    """
    if examples is None:
        examples = list_examples(packed)
    length = ops.shape(packed.input_ids)[1]

    # Read `length` tokens from each example's start. All shapes here are (examples, length).
    columns = ops.take(packed.starts, examples)[:, None] + ops.arange(length, dtype="int32")
    row_offsets = ops.take(packed.rows, examples)[:, None] * length
    indices = row_offsets + ops.minimum(columns, length - 1)

    # The tokens of a neighbour, and those past the end of the row, become padding.
    example_ids = ops.take(ops.reshape(packed.example_ids, [-1]), indices)
    is_in_example = ops.equal(example_ids, examples[:, None]) & (columns < length)
    return ops.where(is_in_example[..., None], ops.take(values, indices, axis=0), padding)


def average_tokens(hidden_states: Tensor, packed: Packed, examples: Tensor) -> Tensor:
    """Returns the mean of each example's hidden states, as (examples, hidden_size)."""
    # (examples, rows * length)
    is_in_example = ops.equal(examples[:, None], ops.reshape(packed.example_ids, [1, -1]))
    mask = ops.cast(is_in_example, "float32")
    token_counts = ops.maximum(ops.sum(mask, axis=1, keepdims=True), 1.0)
    return ops.matmul(ops.cast(mask / token_counts, hidden_states.dtype), hidden_states)
