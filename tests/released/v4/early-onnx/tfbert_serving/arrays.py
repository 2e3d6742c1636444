"""Converts NumPy arrays to and from the columns of a data frame, and .npz files."""

import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")
Arrays = dict[str, np.ndarray]  # by name


def array_to_column(array: np.ndarray) -> np.ndarray | Sequence[np.ndarray]:
    """Returns an array as a data frame's column. Each row of a matrix becomes one cell."""
    return array if array.ndim == 1 else list(array)


def column_to_array(column: "pd.Series") -> np.ndarray:
    """Returns a data frame's column as an array. Cells that are numeric arrays are stacked."""
    cells = column.to_numpy()
    holds_arrays = len(cells) > 0 and isinstance(cells[0], np.ndarray)
    if holds_arrays and cells[0].dtype != object:
        return np.stack(cells.tolist())
    return cells


def make_object_array(items: Iterable[object]) -> np.ndarray:
    """Returns a one-dimensional array of the items, even if they are lists of equal length."""
    return np.fromiter(items, object)


def encode_npz(by_task: Mapping[str, Any]) -> bytes:
    """Returns the bytes of an .npz file that holds a dataclass of arrays and numbers for each task.

    A field is stored under the key `task/field`.
    """
    arrays: dict[str, Any] = {}
    for task, instance in by_task.items():
        for name, value in vars(instance).items():
            arrays[f"{task}/{name}"] = value
    file = io.BytesIO()
    np.savez_compressed(file, **arrays)
    return file.getvalue()


def decode_npz(data: bytes, build: Callable[..., T]) -> dict[str, T]:
    """Reads what `encode_npz` wrote, and calls `build` with each task's fields as keywords."""
    fields_by_task: dict[str, dict[str, Any]] = {}
    with np.load(io.BytesIO(data)) as arrays:
        for key, array in arrays.items():
            task, _, name = key.rpartition("/")
            fields = fields_by_task.setdefault(task, {})
            fields[name] = array.item() if array.ndim == 0 else array
    return {task: build(**fields) for task, fields in fields_by_task.items()}
