"""Serializes a whole batch of `tf.train.Example` messages at once, in NumPy.

Protobuf's own classes, and TensorFlow's `encode_proto`, take longer over a record than all the rest
of making it. These are the messages, with their fields' numbers:

    Example    { Features features = 1 }
    Features   { map<string, Feature> feature = 1 }    an entry is { key = 1, value = 2 }
    Feature    { FloatList float_list = 2 | Int64List int64_list = 3 }
    FloatList, Int64List  { packed repeated value = 1 }
"""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

_FLOAT_LIST_FIELD = 2
_INT64_LIST_FIELD = 3
_LENGTH_DELIMITED = 2  # protobuf's wire type for strings, messages and packed lists


class _Part(NamedTuple):
    """Some consecutive bytes of each record, in a matrix as wide as the longest needs."""

    data: np.ndarray  # (records, width), uint8
    is_used: np.ndarray  # (records, width), bool
    sizes: np.ndarray  # (records,): how many of each record's bytes are used


def serialize(features: Mapping[str, np.ndarray]) -> list[bytes]:
    """Returns a serialized `tf.train.Example` for each row of the arrays.

    Integers may not be negative. The bytes equal protobuf's own, in its deterministic order.
    """
    entries = []
    for name in sorted(features):
        values = features[name].reshape(len(features[name]), -1)
        key = _encode_field(1, [_repeat_bytes(name.encode(), len(values))])
        value = _encode_field(2, _encode_feature(values))
        entries += _encode_field(1, key + value)
    example = _encode_field(1, entries)

    data = np.hstack([part.data for part in example])
    is_used = np.hstack([part.is_used for part in example])
    all_bytes = data[is_used].tobytes()
    ends = np.cumsum(_sum_sizes(example)).tolist()
    return [all_bytes[start:end] for start, end in pairwise([0, *ends])]


def _encode_feature(values: np.ndarray) -> list[_Part]:
    if values.dtype.kind == "f":
        floats = _use_all_bytes(values.astype("<f4").view(np.uint8))
        return _encode_field(_FLOAT_LIST_FIELD, _encode_field(1, [floats]))
    return _encode_field(_INT64_LIST_FIELD, _encode_field(1, [_encode_varints(values)]))


def _encode_field(number: int, body: list[_Part]) -> list[_Part]:
    """Puts a field's tag and its length before its body."""
    sizes = _sum_sizes(body)
    tag = bytes([number << 3 | _LENGTH_DELIMITED])
    return [_repeat_bytes(tag, len(sizes)), _encode_varints(sizes[:, None]), *body]


def _sum_sizes(parts: list[_Part]) -> np.ndarray:
    return np.sum([part.sizes for part in parts], axis=0)


def _encode_varints(values: np.ndarray) -> _Part:
    """Encodes seven bits to a byte, lowest first. The top bit says that another byte follows."""
    width = (int(values.max()).bit_length() + 6) // 7  # the bytes that the largest value needs
    if width <= 1:
        return _use_all_bytes(values.astype(np.uint8))

    data = np.empty((*values.shape, width), np.uint8)  # (records, values, width)
    is_used = np.ones((*values.shape, width), bool)
    for byte in range(width - 1):
        has_next_byte = values > 127
        top_bits = has_next_byte.view(np.uint8) << 7
        data[..., byte] = values.astype(np.uint8) | top_bits
        is_used[..., byte + 1] = has_next_byte
        values = values >> 7
    data[..., -1] = values

    is_used = is_used.reshape(len(data), -1)
    return _Part(data.reshape(len(data), -1), is_used, sizes=is_used.sum(axis=1, dtype=np.int32))


def _repeat_bytes(constant: bytes, record_count: int) -> _Part:
    repeated = np.frombuffer(constant * record_count, np.uint8)
    return _use_all_bytes(repeated.reshape(record_count, -1))


def _use_all_bytes(data: np.ndarray) -> _Part:
    return _Part(data, is_used=np.ones(data.shape, bool), sizes=np.full(len(data), data.shape[1]))
