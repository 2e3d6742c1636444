"""Opens an ONNX file with ONNX Runtime, with more inputs and outputs than the file lists."""

import ctypes
import os
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import onnxruntime

_LOG_ONLY_ERRORS = 3

# The numbers of some fields and types in onnx.proto.
_MODEL_GRAPH_FIELD = 7
_GRAPH_INPUT_FIELD = 11
_GRAPH_OUTPUT_FIELD = 12
_VALUE_NAME_FIELD = 1
_VALUE_TYPE_FIELD = 2
_TENSOR_TYPE_FIELD = 1
_ELEMENT_TYPE_TAG = 8  # of the field 1, which is a number
_ELEMENT_TYPES = {np.dtype(np.int64): 7, np.dtype(bool): 9}

_SESSIONS: "weakref.WeakSet[onnxruntime.InferenceSession]" = weakref.WeakSet()


def expose_values(
    graph: Path | bytes, *, inputs: Mapping[str, np.dtype], outputs: Iterable[str]
) -> bytes:
    """Returns the graph's file with these constants among its inputs, and values as its outputs.

    Protocol buffers merge when they are concatenated, so it is enough to append a model that holds
    only the new input or output.
    """
    if isinstance(graph, Path):
        graph = graph.read_bytes()
    fields = []
    for name, dtype in inputs.items():
        element_type = bytes([_ELEMENT_TYPE_TAG, _ELEMENT_TYPES[dtype]])
        value_type = _encode_field(_TENSOR_TYPE_FIELD, element_type)
        value_info = _encode_field(_VALUE_NAME_FIELD, name.encode())
        value_info += _encode_field(_VALUE_TYPE_FIELD, value_type)
        fields.append(_encode_field(_GRAPH_INPUT_FIELD, value_info))
    for name in outputs:
        value_info = _encode_field(_VALUE_NAME_FIELD, name.encode())
        fields.append(_encode_field(_GRAPH_OUTPUT_FIELD, value_info))
    return graph + b"".join(_encode_field(_MODEL_GRAPH_FIELD, field) for field in fields)


def open_session(graph: bytes, threads: int) -> onnxruntime.InferenceSession:
    """Opens a session that divides each operator's work among so many threads."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.enable_mem_pattern = False  # it plans for each shape, and ours seldom repeat
    options.log_severity_level = _LOG_ONLY_ERRORS  # it warns of each constant that is an input
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    # The session would keep the whole file in memory, only to fall back to the CPU that it is on.
    session.disable_fallback()
    session._model_bytes = None
    _SESSIONS.add(session)
    return session


def _encode_field(number: int, payload: bytes) -> bytes:
    """Encodes a length-delimited field of a protocol buffer. The payload is under 16 kB."""
    tag = number << 3 | 2
    high_bits, low_bits = divmod(len(payload), 128)
    length = [low_bits | 128, high_bits] if high_bits else [low_bits]
    return bytes([tag, *length]) + payload


def _never_free_sessions() -> None:
    """After a fork, a session works on without its threads. Freeing it would wait for them."""
    for session in _SESSIONS:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_never_free_sessions)
