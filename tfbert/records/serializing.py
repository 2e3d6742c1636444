"""The bytes of `tf.train.Example`s, a batch at a time.

They equal protobuf's own, in its deterministic order. Its classes, and TensorFlow's `encode_proto`,
take longer over a record than all the rest of making it.
"""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np


class _Part(NamedTuple):
    """Some bytes of each record, in a matrix as wide as the longest needs."""

    data: np.ndarray
    used: np.ndarray
    sizes: np.ndarray


def serialize(features: Mapping[str, np.ndarray]) -> list[bytes]:
    """An example for each row of the arrays. Integers may not be negative."""
    entries = []
    for name in sorted(features):
        values = features[name].reshape(len(features[name]), -1)
        if values.dtype.kind == "f":
            feature = _field(2, _field(1, [_whole(values.astype("<f4").view(np.uint8))]))
        else:
            feature = _field(3, _field(1, [_varints(values)]))
        key = _field(1, [_repeated(name.encode(), len(values))])
        entries += _field(1, key + _field(2, feature))
    data, used, sizes = zip(*_field(1, entries), strict=True)
    joined = np.hstack(data)[np.hstack(used)].tobytes()
    return [joined[start:end] for start, end in pairwise([0, *np.cumsum(sum(sizes)).tolist()])]


def _field(number: int, body: list[_Part]) -> list[_Part]:
    """A field of the wire type that has a length."""
    sizes = np.sum([part.sizes for part in body], axis=0)
    return [_repeated(bytes([number << 3 | 2]), len(sizes)), _varints(sizes[:, None]), *body]


def _varints(values: np.ndarray) -> _Part:
    """Seven bits to a byte, lowest first. The top bit says that another byte follows."""
    width = -(-int(values.max()).bit_length() // 7)
    if width <= 1:
        return _whole(values.astype(np.uint8))
    data, used = np.empty((*values.shape, width), np.uint8), np.ones((*values.shape, width), bool)
    for n in range(width - 1):
        used[..., n + 1] = goes_on = values > 127
        data[..., n] = values.astype(np.uint8) | goes_on.view(np.uint8) << 7
        values = values >> 7
    data[..., -1] = values
    data, used = data.reshape(len(data), -1), used.reshape(len(data), -1)
    return _Part(data, used, used.sum(axis=1, dtype=np.int32))


def _repeated(constant: bytes, count: int) -> _Part:
    return _whole(np.frombuffer(constant * count, np.uint8).reshape(count, -1))


def _whole(data: np.ndarray) -> _Part:
    return _Part(data, np.ones(data.shape, bool), np.full(len(data), data.shape[1]))
