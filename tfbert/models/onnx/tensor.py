"""A value in an ONNX graph, with the operators and the indexing of a NumPy array."""

from typing import Any

import numpy as np

from tfbert.models.onnx.builder import Value

Ops = Any  # the `OnnxOps` of a graph, which builds on this module

_END = np.iinfo(np.int64).max  # as the end of a slice


def _make_operator(op_type: str, *, is_reflected: bool = False) -> Any:
    def apply(self: "Tensor", other: Any) -> "Tensor":
        operands = (other, self) if is_reflected else (self, other)
        return self.ops.elementwise(op_type, *operands)

    return apply


class Tensor:
    """Each operator adds a node to the graph. `//` and `%` are not for negative numbers."""

    __array_ufunc__ = None  # so that `array + tensor` comes here too

    def __init__(self, ops: Ops, name: Value, dtype: Any, ndim: int) -> None:
        self.ops = ops
        self.name = name
        self.dtype = np.dtype(dtype)
        self.ndim = ndim

    __add__ = __radd__ = _make_operator("Add")
    __mul__ = __rmul__ = _make_operator("Mul")
    __sub__ = _make_operator("Sub")
    __rsub__ = _make_operator("Sub", is_reflected=True)
    __truediv__ = __floordiv__ = _make_operator("Div")
    __rfloordiv__ = _make_operator("Div", is_reflected=True)
    __mod__ = _make_operator("Mod")
    __and__ = _make_operator("And")
    __or__ = _make_operator("Or")
    __eq__ = _make_operator("Equal")
    __lt__ = _make_operator("Less")
    __le__ = _make_operator("LessOrEqual")
    __gt__ = _make_operator("Greater")
    __ge__ = _make_operator("GreaterOrEqual")

    def within(self, ops: Ops) -> "Tensor":
        """Returns the same value for use in a nested graph, which then gets the new nodes."""
        return Tensor(ops, self.name, self.dtype, self.ndim)

    def __ne__(self, other: Any) -> Any:
        is_equal = self == other
        return ~is_equal

    def __invert__(self) -> "Tensor":
        return self.ops.elementwise("Not", self)

    def __bool__(self) -> bool:
        raise TypeError("A tensor has no value until its graph runs.")

    def __getitem__(self, key: Any) -> "Tensor":
        """Takes a mask of a vector or, for each axis, a slice, an index or None."""
        if isinstance(key, Tensor) and key.dtype == bool:
            return self._change("Compress", key, added_axes=0, axis=0)
        result = self
        axis = 0
        for item in key if isinstance(key, tuple) else (key,):
            if item is None:
                result = result._change("Unsqueeze", [axis], added_axes=1)
                axis += 1
            elif isinstance(item, slice):
                result = result._slice(item, axis)
                axis += 1
            else:
                result = result._change("Gather", self.ops.convert(item), added_axes=-1, axis=axis)
        return result

    def _slice(self, bounds: slice, axis: int) -> "Tensor":
        if bounds.start is None and bounds.stop is None:
            return self
        start = self.ops.make_vector([0 if bounds.start is None else bounds.start])
        end = self.ops.make_vector([_END if bounds.stop is None else bounds.stop])
        return self._change("Slice", start, end, [axis], added_axes=0)

    def _change(self, op_type: str, *inputs: Any, added_axes: int, **attributes: Any) -> "Tensor":
        ndim = self.ndim + added_axes
        return self.ops.apply(op_type, self, *inputs, dtype=self.dtype, ndim=ndim, **attributes)
