"""NumPy's functions on the tensors of an ONNX graph, as far as the rules in `runtime` use them.

Those rules take `ops`. Given an `OnnxOps`, they add their nodes to its graph, so truncation, task
prefixes, the n-gram model, hierarchies and decisions are each written once. Here all integers are
int64 and all floats are float32, whichever type a rule asks for, since every runtime has kernels
for those.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import numpy_helper

from tfbert.models.onnx.builder import ML_DOMAIN, GraphBuilder, to_onnx_type
from tfbert.models.onnx.tensor import Tensor

_COMPARISONS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
_SLOTS_PER_VALUE = 8  # in the hash table of `unique`


class OnnxOps:
    """Adds nodes to a graph. Any argument that is no `Tensor` becomes a constant."""

    def __init__(self, graph: GraphBuilder) -> None:
        self.graph = graph
        # The arrays are kept too, so that no other can get the same id.
        self._tables: dict[int, tuple[np.ndarray, Tensor]] = {}

    # Nodes and constants.

    def apply(self, op_type: str, *inputs: Any, dtype: Any, ndim: int, **attributes: Any) -> Tensor:
        """Adds a node whose one output has this type and so many axes."""
        values = [value.name if isinstance(value, Tensor) else value for value in inputs]
        return Tensor(self, self.graph.op(op_type, *values, **attributes), dtype, ndim)

    def elementwise(self, op_type: str, *operands: Any) -> Tensor:
        """Adds a node that broadcasts its operands. Constants take the type of the tensors."""
        tensors = self._convert_alike(operands)
        dtype = bool if op_type in _COMPARISONS else tensors[0].dtype
        ndim = max(tensor.ndim for tensor in tensors)
        return self.apply(op_type, *tensors, dtype=dtype, ndim=ndim)

    def convert(self, value: Any, dtype: Any = None, name: str | None = None) -> Tensor:
        """Returns a tensor as it is, and anything else as a constant."""
        if isinstance(value, Tensor):
            return value
        array = np.asarray(value, dtype or _widen(np.asarray(value).dtype))
        return Tensor(self, self.graph.add_constant(array, name), array.dtype, array.ndim)

    def make_vector(self, numbers: Sequence[Any]) -> Tensor:
        """Joins integers and tensors of one integer into a vector, such as a shape."""
        if any(isinstance(number, Tensor) for number in numbers):
            return self.stack(numbers, axis=0)
        return self.convert(numbers)

    def _convert_alike(self, values: Sequence[Any]) -> list[Tensor]:
        dtypes = [value.dtype for value in values if isinstance(value, Tensor)]
        return [self.convert(value, dtypes[0] if dtypes else None) for value in values]

    # New arrays, types and shapes.

    def array(self, value: Any, dtype: Any) -> Tensor:
        dtype = _widen(dtype)
        tensor = self.convert(value, dtype)
        if tensor.dtype == dtype:
            return tensor
        return self.apply("Cast", tensor, dtype=dtype, ndim=tensor.ndim, to=to_onnx_type(dtype))

    def arange(self, count: Any, dtype: Any = None) -> Tensor:
        return self.apply("Range", 0, count, 1, dtype=np.int64, ndim=1)

    def full(self, shape: Sequence[Any], value: float, dtype: Any) -> Tensor:
        filler = np.array([value], _widen(dtype))
        return self.apply(
            "ConstantOfShape",
            self.make_vector(shape),
            dtype=filler.dtype,
            ndim=len(shape),
            value=numpy_helper.from_array(filler),
        )

    def zeros(self, count: Any, dtype: Any) -> Tensor:
        return self.full([count], 0, dtype)

    def ones_like(self, vector: Tensor, dtype: Any) -> Tensor:
        return self.full([self.size(vector)], 1, dtype)

    def shape(self, x: Tensor) -> Tensor:
        return self.apply("Shape", x, dtype=np.int64, ndim=1)

    def size(self, x: Tensor) -> Tensor:
        return self.apply("Size", x, dtype=np.int64, ndim=0)

    def reshape(self, x: Tensor, shape: Sequence[Any]) -> Tensor:
        vector = self.make_vector(shape)
        return self.apply("Reshape", x, vector, dtype=x.dtype, ndim=len(shape), allowzero=1)

    def concatenate(self, parts: Sequence[Any], axis: int = 0) -> Tensor:
        first, *others = self._convert_alike(parts)
        if not others:
            return first
        return self.apply("Concat", first, *others, dtype=first.dtype, ndim=first.ndim, axis=axis)

    def stack(self, parts: Sequence[Any], axis: int) -> Tensor:
        new_axis = (slice(None),) * axis + (None,)
        return self.concatenate([part[new_axis] for part in self._convert_alike(parts)], axis)

    def pad_to(self, x: Tensor, size: Any, axis: int) -> Tensor:
        """Appends zeros along an axis, or cuts it, so that it has this size. NumPy lacks this."""
        pads = self.make_vector([0, size - self.shape(x)[axis]])
        return self.apply("Pad", x, pads, "", [axis], dtype=x.dtype, ndim=x.ndim)

    # Elementwise functions.

    def minimum(self, a: Any, b: Any) -> Tensor:
        return self.elementwise("Min", a, b)

    def maximum(self, a: Any, b: Any) -> Tensor:
        return self.elementwise("Max", a, b)

    def clip(self, x: Tensor, lowest: float, highest: float) -> Tensor:
        return self.elementwise("Clip", x, lowest, highest)

    def sqrt(self, x: Tensor) -> Tensor:
        return self.elementwise("Sqrt", x)

    def exp(self, x: Tensor) -> Tensor:
        return self.elementwise("Exp", x)

    def log(self, x: Tensor) -> Tensor:
        return self.elementwise("Log", x)

    def matmul(self, x: Tensor, matrix: np.ndarray) -> Tensor:
        return self.apply("MatMul", x, self.convert(matrix), dtype=x.dtype, ndim=x.ndim)

    def log1p(self, x: Tensor) -> Tensor:
        return self.elementwise("Log", 1 + x)

    def sigmoid(self, x: Tensor) -> Tensor:
        return self.elementwise("Sigmoid", x)

    def where(self, mask: Tensor, a: Any, b: Any) -> Tensor:
        a, b = self._convert_alike([a, b])
        return self.apply("Where", mask, a, b, dtype=a.dtype, ndim=max(mask.ndim, a.ndim, b.ndim))

    # Along an axis.

    def sum(self, x: Tensor, axis: int, keepdims: bool = False) -> Tensor:
        return self._reduce("ReduceSum", x, axis, keepdims)

    def max(self, x: Tensor, axis: int, keepdims: bool = False) -> Tensor:
        return self._reduce("ReduceMax", x, axis, keepdims)

    def min(self, x: Tensor, axis: int, keepdims: bool = False) -> Tensor:
        return self._reduce("ReduceMin", x, axis, keepdims)

    def any(self, mask: Tensor, axis: int) -> Tensor:
        return self.sum(self.array(mask, np.int64), axis) > 0

    def argmax(self, x: Tensor, axis: int) -> Tensor:
        return self.apply("ArgMax", x, dtype=np.int64, ndim=x.ndim - 1, axis=axis, keepdims=0)

    def cumsum(self, x: Tensor, axis: int = 0, dtype: Any = None) -> Tensor:
        return self.apply("CumSum", x, axis, dtype=x.dtype, ndim=x.ndim)

    def softmax(self, x: Tensor) -> Tensor:
        return self.apply("Softmax", x, dtype=x.dtype, ndim=x.ndim, axis=-1)

    def sort(self, x: Tensor, axis: int) -> Tensor:
        return self.take_along_axis(x, self.argsort(x, axis), axis)

    def argsort(self, x: Tensor, axis: int = 0) -> Tensor:
        inputs = [x.name, self.shape(x)[axis][None].name]
        attributes = {"axis": axis, "largest": 0}
        _, indices = self.graph.add_node("TopK", inputs, attributes, num_outputs=2)
        return Tensor(self, indices, np.int64, x.ndim)

    def _reduce(self, op_type: str, x: Tensor, axis: int, keepdims: bool) -> Tensor:
        ndim = x.ndim if keepdims else x.ndim - 1
        return self.apply(op_type, x, [axis], dtype=x.dtype, ndim=ndim, keepdims=int(keepdims))

    # By index.

    def take(self, source: Tensor | np.ndarray, indices: Tensor) -> Tensor:
        """Takes along the first axis. An array is stored once, and in its own compact type."""
        if not isinstance(source, Tensor):
            values = self.take(self._store_table(source), indices)
            return self.array(values, values.dtype)
        # Where both apply, ONNX Runtime's GatherElements is several times as fast as its Gather.
        op_type = "GatherElements" if source.ndim == indices.ndim == 1 else "Gather"
        ndim = source.ndim + indices.ndim - 1
        return self.apply(op_type, source, indices, dtype=source.dtype, ndim=ndim)

    def take_along_axis(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        return self.apply("GatherElements", x, indices, dtype=x.dtype, ndim=x.ndim, axis=axis)

    def put(self, vector: Tensor, indices: Tensor, values: Tensor, reduction: str) -> Tensor:
        """Returns the vector with the values at the indices. They "add", or take the "min"."""
        inputs = (vector, indices, values)
        return self.apply(
            "ScatterElements", *inputs, dtype=vector.dtype, ndim=1, reduction=reduction
        )

    def bincount(self, indices: Tensor, weights: Tensor, count: Any) -> Tensor:
        return self.put(self.zeros(count, weights.dtype), indices, weights, "add")

    def repeat(self, values: Tensor, counts: Tensor) -> Tensor:
        # A result's source is the number of values whose repeats have ended by its position.
        ends = self.cumsum(counts)
        total = self.sum(counts, axis=0)
        endings = self.bincount(ends, self.ones_like(ends, np.int64), total + 1)
        return self.take(values, self.cumsum(endings)[:-1])

    def unique(self, values: Tensor, return_inverse: bool) -> tuple[Tensor, Tensor]:
        """Returns the distinct integers in the order that they appear, and each value's index."""
        positions = self.arange(self.size(values))
        first_positions = self._find_first_positions(values, positions)
        is_first = first_positions == positions
        ranks = self.cumsum(self.array(is_first, np.int64)) - 1
        return values[is_first], self.take(ranks, first_positions)

    def _find_first_positions(self, values: Tensor, positions: Tensor) -> Tensor:
        """Returns, for each integer, the position where it first stands.

        ONNX Runtime's Unique is slow. So a hash table settles most values, and Unique gets only
        those whose slot another value has taken.
        """
        count = self.size(values)
        slot_count = _SLOTS_PER_VALUE * count + 3
        slots = values % slot_count
        empty_table = self.full([slot_count], np.iinfo(np.int64).max, np.int64)
        first_in_slot = self.take(self.put(empty_table, slots, positions, "min"), slots)

        collided = positions[self.take(values, first_in_slot) != values]
        inputs = [self.take(values, collided).name]
        outputs = self.graph.add_node("Unique", inputs, {"sorted": 0}, num_outputs=3)
        first_indices, inverse = (Tensor(self, name, np.int64, ndim=1) for name in outputs[1:])
        first_of_collided = self.take(collided, self.take(first_indices, inverse))
        return self.put(first_in_slot, collided, first_of_collided, "none")

    def look_up(self, table_keys: np.ndarray, keys: Tensor) -> Tensor:
        """Returns each key's index in the table, or else the last index. NumPy lacks this."""
        return self.apply(
            "LabelEncoder",
            keys,
            dtype=np.int64,
            ndim=keys.ndim,
            domain=ML_DOMAIN,
            keys_int64s=table_keys.tolist(),
            values_int64s=range(len(table_keys)),
            default_int64=len(table_keys) - 1,
        )

    def _store_table(self, array: np.ndarray) -> Tensor:
        if id(array) not in self._tables:
            dtype = np.float32 if array.dtype == np.float64 else array.dtype
            self._tables[id(array)] = (array, self.convert(array, dtype))
        return self._tables[id(array)][1]


def _widen(dtype: Any) -> np.dtype:
    """Returns the type that stands for this one in a graph."""
    by_kind = {"b": np.bool_, "i": np.int64, "u": np.int64, "f": np.float32}
    return np.dtype(by_kind[np.dtype(dtype).kind])
