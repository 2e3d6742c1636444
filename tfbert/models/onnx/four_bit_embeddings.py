"""The embedding matrix in four bits, for an int8 file of which it would be the most by far.

Each block of a row has a scale of its own. The most frequent tokens have a few very large values,
and one scale for the row would round all their other values to nearly nothing.
"""

import numpy as np

from tfbert.models.onnx.builder import GraphBuilder, Value
from tfbert.runtime.model_config import BertConfig

_BLOCK_SIZE = 32
_BITS = 4
_MAX_LEVEL = 2**_BITS - 1
_ZERO_LEVEL = 8  # the level that stands for 0
# In a narrower encoder, the rounding errors average out less. At a width of 128, they nearly triple
# the error of int8's logits.
_MIN_WIDTH = 384


def suits_four_bits(config: BertConfig) -> bool:
    """Returns whether four bits make this encoder's file much smaller, at no cost in accuracy."""
    is_pruned = bool(config.pruned_sizes)
    has_whole_blocks = config.hidden_size % _BLOCK_SIZE == 0
    return is_pruned and has_whole_blocks and config.hidden_size >= _MIN_WIDTH


def add_four_bit_lookup(graph: GraphBuilder, embedding_matrix: np.ndarray, ids: Value) -> Value:
    """Adds a lookup of (batch, sequence) ids. Only the rows that are read get unpacked."""
    op = graph.op
    packed_matrix, scale_matrix = _pack(embedding_matrix)
    packed = op("Gather", packed_matrix, ids)
    first_half = op("BitwiseAnd", packed, np.uint8(_MAX_LEVEL))
    second_half = op("BitShift", packed, np.uint8(_BITS), direction="RIGHT")
    levels = graph.cast_to_float(op("Concat", first_half, second_half, axis=-1))
    values = op("Sub", levels, float(_ZERO_LEVEL))

    blocks = op("Reshape", values, [0, 0, -1, _BLOCK_SIZE])
    scales = graph.cast_to_float(op("Gather", scale_matrix, ids))
    return op("Reshape", op("Mul", blocks, scales), [0, 0, -1])


def _pack(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the bytes, (rows, width / 2), and the float16 scales, (rows, blocks, 1).

    The bytes' low bits hold the first half of a row, and their high bits the second.
    """
    blocks = matrix.reshape(len(matrix), -1, _BLOCK_SIZE)
    # There is one more level below 0 than above. So a scale has the sign that puts the block's
    # largest value on the lowest level.
    largest = np.take_along_axis(blocks, abs(blocks).argmax(axis=-1, keepdims=True), axis=-1)
    scales = (largest / -_ZERO_LEVEL).astype(np.float16)
    values = np.divide(blocks, scales, out=np.zeros_like(blocks), where=scales != 0)
    levels = (np.rint(values) + _ZERO_LEVEL).clip(0, _MAX_LEVEL).astype(np.uint8)

    first_half, second_half = np.split(levels.reshape(matrix.shape), 2, axis=1)
    return first_half | (second_half << _BITS), scales
