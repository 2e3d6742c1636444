"""Reads the tensors of a pytorch_model.bin, without PyTorch.

The file is a pickle, which may name any function to call. Here it may name only those that
rebuild tensors, and it gets substitutes for them that do no more than record their arguments.
A tensor is a view into a storage, a flat array that the file holds apart from the pickle.
"""

import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any, NamedTuple

import ml_dtypes
import numpy as np

from tfbert.pretrained.errors import build_damaged_error
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.errors import TfbertError

_ZIP_MAGIC = b"PK"
_STREAM_MAGIC = 0x1950A86A20F9469CFC6C
_DTYPE_BY_STORAGE_CLASS = {
    "FloatStorage": np.float32,
    "DoubleStorage": np.float64,
    "HalfStorage": np.float16,
    "BFloat16Storage": ml_dtypes.bfloat16,
    "LongStorage": np.int64,
    "IntStorage": np.int32,
    "CharStorage": np.int8,
    "ByteStorage": np.uint8,
    "BoolStorage": np.bool_,
}


class _TensorView(NamedTuple):
    """Where a tensor lies in a storage, which other tensors may share. It counts in elements."""

    storage_key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Contents(NamedTuple):
    """What a file holds, in either format."""

    state_dict: Any  # as it was unpickled, and not yet checked
    storages: Arrays  # by their keys


class _ForbiddenError(Exception):
    """The file asks for something other than plain tensors. The message says what."""


class _TensorUnpickler(pickle.Unpickler):
    """Unpickles dictionaries of tensors, and refuses every other class and function."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="utf-8")
        self.storage_dtypes: dict[str, np.dtype] = {}  # of the storages met so far, by their keys

    def find_class(self, module: str, name: str) -> Any:
        """Returns the substitute for a class or function that the pickle names."""
        # The substitutes are made anew each time, because a pickle can set their attributes.
        if module == "collections" and name == "OrderedDict":
            return OrderedDict
        if module == "torch" and name in _DTYPE_BY_STORAGE_CLASS:
            return name
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda key, offset, shape, strides, *_: _TensorView(key, offset, shape, strides)
        if module == "torch._utils" and name == "_rebuild_parameter":
            return lambda tensor, *_: tensor
        raise _ForbiddenError(f"{module}.{name}")

    def persistent_load(self, reference: Any) -> str:
        """Records the dtype of a storage that the pickle refers to, and returns its key."""
        _tag, storage_class, key, _device, _size, *view = reference
        if any(view):
            raise _ForbiddenError("a view of a storage")
        self.storage_dtypes[key] = np.dtype(_DTYPE_BY_STORAGE_CLASS[storage_class])
        return key


def read_torch_file(path: Path) -> Arrays:
    """Returns the tensors of a saved `state_dict`, by their names. It runs none of its code."""
    with path.open("rb") as file:
        is_zip = file.read(len(_ZIP_MAGIC)) == _ZIP_MAGIC
        file.seek(0)
        try:
            contents = _read_zip(file) if is_zip else _read_stream(file)
            return _build_arrays(contents)
        except _ForbiddenError as error:
            raise TfbertError(
                f"{path} asks for {error}, but may hold only tensors, so it was not loaded. "
                "If you trust it, save the model again as safetensors."
            ) from error
        except Exception as error:  # a broken pickle can raise almost anything
            raise build_damaged_error(path, error) from error


def _read_zip(file: IO[bytes]) -> _Contents:
    """Reads the format since PyTorch 1.6: a folder with the pickle and a file for each storage."""
    with zipfile.ZipFile(file) as archive:
        folder = archive.namelist()[0].split("/")[0]
        byte_order_file = f"{folder}/byteorder"
        if byte_order_file in archive.namelist() and archive.read(byte_order_file) != b"little":
            raise _ForbiddenError("big-endian numbers")
        unpickler = _TensorUnpickler(archive.open(f"{folder}/data.pkl"))
        state_dict = unpickler.load()
        storages = {
            key: np.frombuffer(archive.read(f"{folder}/data/{key}"), dtype)
            for key, dtype in unpickler.storage_dtypes.items()
        }
    return _Contents(state_dict, storages)


def _read_stream(file: IO[bytes]) -> _Contents:
    """Reads the older format: five pickles, and then each storage's length and elements."""
    magic = _TensorUnpickler(file).load()
    _TensorUnpickler(file).load()  # the format's version
    _TensorUnpickler(file).load()  # facts about the system that wrote it
    if magic != _STREAM_MAGIC:
        raise ValueError("it is not a PyTorch file")
    unpickler = _TensorUnpickler(file)
    state_dict = unpickler.load()
    storage_keys = _TensorUnpickler(file).load()

    storages = {}
    for key in storage_keys:
        dtype = unpickler.storage_dtypes[key]
        length = int.from_bytes(file.read(8), "little")
        storages[key] = np.frombuffer(file.read(length * dtype.itemsize), dtype, count=length)
    return _Contents(state_dict, storages)


def _build_arrays(contents: _Contents) -> Arrays:
    state_dict, storages = contents
    if not isinstance(state_dict, dict) or set(map(type, state_dict.values())) != {_TensorView}:
        raise _ForbiddenError("something other than a flat dictionary")

    arrays: Arrays = {}
    for name, view in state_dict.items():
        storage = storages[view.storage_key]
        # Unlike as_strided, this checks that the view stays inside its buffer.
        arrays[str(name)] = np.ndarray(
            shape=view.shape,
            dtype=storage.dtype,
            buffer=storage.view(np.uint8).data,
            offset=view.offset * storage.itemsize,
            strides=[stride * storage.itemsize for stride in view.strides],
        )
    return arrays
