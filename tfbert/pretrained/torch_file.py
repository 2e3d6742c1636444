"""The tensors of a pytorch_model.bin, read without PyTorch.

The file is a pickle, which may name any function to call. Here it may name only those that
rebuild tensors, and it gets stand-ins for them that do no more than note their arguments.
"""

import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import ml_dtypes
import numpy as np

from tfbert.pretrained.weights import damaged
from tfbert.runtime.cells import Arrays
from tfbert.runtime.errors import TfbertError

_STREAM_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGES = {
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


class _Tensor(NamedTuple):
    """A view into a storage, which other tensors may share. It counts in elements."""

    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _ForbiddenError(Exception):
    pass


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="utf-8")
        self.dtypes: dict[str, np.dtype] = {}  # by storage

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch" and name in _STORAGES:
            return name
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda *arguments: _Tensor(*arguments[:4])
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        raise _ForbiddenError(f"{module}.{name}")

    def persistent_load(self, saved: Any) -> str:
        _, kind, key, _device, _size, *view = saved
        if any(view):
            raise _ForbiddenError("a view of a storage")
        self.dtypes[key] = np.dtype(_STORAGES[kind])
        return key


def read_torch_file(path: Path) -> Arrays:
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        try:
            state, storages = _read_zip(file) if is_zip else _read_stream(file)
            if not isinstance(state, dict) or {type(v) for v in state.values()} != {_Tensor}:
                raise _ForbiddenError("something other than a flat dictionary")
            return {str(name): _view(tensor, storages) for name, tensor in state.items()}
        except _ForbiddenError as error:
            raise TfbertError(
                f"{path} asks for {error}, where only tensors may stand, so it was not loaded. "
                "If you trust it, save the model again as safetensors."
            ) from error
        except Exception as error:  # a broken pickle can raise almost anything
            raise damaged(path, error) from error


def _read_zip(file: IO[bytes]) -> tuple[Any, Arrays]:
    """The format since PyTorch 1.6: one folder, with the pickle and a file for each storage."""
    with zipfile.ZipFile(file) as archive:
        folder = archive.namelist()[0].split("/")[0]
        order = f"{folder}/byteorder"
        if order in archive.namelist() and archive.read(order) != b"little":
            raise _ForbiddenError("big-endian numbers")
        unpickler = _Unpickler(archive.open(f"{folder}/data.pkl"))
        state = unpickler.load()
        return state, {
            key: np.frombuffer(archive.read(f"{folder}/data/{key}"), dtype)
            for key, dtype in unpickler.dtypes.items()
        }


def _read_stream(file: IO[bytes]) -> tuple[Any, Arrays]:
    """The older format: five pickles, and then each storage's length and elements."""
    magic, _version, _system = (_Unpickler(file).load() for _ in range(3))
    if magic != _STREAM_MAGIC:
        raise ValueError("it is no PyTorch file")
    unpickler = _Unpickler(file)
    state, storages = unpickler.load(), {}
    for key in _Unpickler(file).load():
        count, dtype = int.from_bytes(file.read(8), "little"), unpickler.dtypes[key]
        storages[key] = np.frombuffer(file.read(count * dtype.itemsize), dtype, count)
    return state, storages


def _view(tensor: _Tensor, storages: Mapping[str, np.ndarray]) -> np.ndarray:
    storage = storages[tensor.storage]
    size = storage.itemsize
    strides = [stride * size for stride in tensor.strides]
    # Unlike as_strided, this checks that the view stays inside its buffer.
    buffer = storage.view(np.uint8).data
    return np.ndarray(tensor.shape, storage.dtype, buffer, tensor.offset * size, strides)
