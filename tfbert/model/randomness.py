"""Random numbers as a hash of a seed and a place.

They need no state, so a step can be redone, and unlike a generator's output they fuse into the op
that uses them.
"""

import math
import zlib
from typing import Any

from keras import ops

Tensor = Any  # of whichever back end Keras runs on


def keep_mask(seed: Tensor, name: str, like: Tensor, rate: float) -> Tensor:
    """True at all but a share `rate` of the places of `like`."""
    key = _mix(ops.bitwise_xor(ops.cast(seed, "uint32"), _uint32(zlib.crc32(name.encode()))))
    index = ops.reshape(ops.arange(ops.size(like)), ops.shape(like))
    return _bits(key, index) >= _uint32(int(rate * 2**32))


def normal(seeds: Tensor, index: Tensor) -> Tensor:
    """A standard normal number for each seed and index, by the Box-Muller transform."""
    keys = _mix(ops.cast(seeds, "uint32"))
    u, v = (
        (ops.cast(ops.right_shift(_bits(keys, 2 * index + n), _uint32(9)), "float32") + 0.5) / 2**23
        for n in (0, 1)
    )
    return ops.sqrt(-2 * ops.log(u)) * ops.cos(2 * math.pi * v)


def _bits(key: Tensor, index: Tensor) -> Tensor:
    return _mix(ops.cast(index, "uint32") * _uint32(0x9E3779B9) + key)


def _mix(x: Tensor) -> Tensor:
    """MurmurHash3's finaliser."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        x = ops.bitwise_xor(x, ops.right_shift(x, _uint32(shift))) * _uint32(factor)
    return ops.bitwise_xor(x, ops.right_shift(x, _uint32(16)))


def _uint32(value: int) -> Tensor:
    return ops.convert_to_tensor(value, "uint32")
