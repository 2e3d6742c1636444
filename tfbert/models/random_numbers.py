"""Dropout and Gaussian noise, computed as a hash of a seed and an index.

A hash needs no state, so a resumed run repeats a step exactly. Unlike a generator's output, it
also fuses into the op that uses it.
"""

import math
import zlib

from keras import ops

from tfbert.models.tensors import Tensor

_INDEX_MULTIPLIER = 0x9E3779B9  # 2**32 over the golden ratio, which spreads neighbours far apart
_MANTISSA_BITS = 23  # of float32


def dropout(x: Tensor, rate: float, seed: Tensor | None, scope: str) -> Tensor:
    """Zeroes a share `rate` of the values and scales up the rest. Without a seed, it does nothing.

    The mask depends only on the seed and on `scope`, the name of the calling layer.
    """
    if seed is None or rate == 0:
        return x
    keep_mask = ops.cast(_draw_keep_mask(x, rate, seed, scope), x.dtype)
    return x * (keep_mask * (1 / (1 - rate)))


def draw_normal(seeds: Tensor, index: Tensor) -> Tensor:
    """Returns a standard normal number for each seed and index, by the Box-Muller transform."""
    keys = _hash(ops.cast(seeds, "uint32"))
    for_radius = _draw_uniform(keys, 2 * index)
    for_angle = _draw_uniform(keys, 2 * index + 1)
    return ops.sqrt(-2 * ops.log(for_radius)) * ops.cos(2 * math.pi * for_angle)


def _draw_keep_mask(x: Tensor, rate: float, seed: Tensor, scope: str) -> Tensor:
    """Returns booleans in the shape of `x`, of which a share `rate` is False."""
    scope_checksum = zlib.crc32(scope.encode())
    key = _hash(ops.bitwise_xor(ops.cast(seed, "uint32"), _to_uint32(scope_checksum)))
    index = ops.reshape(ops.arange(ops.size(x)), ops.shape(x))
    return _draw_bits(key, index) >= _to_uint32(int(rate * 2**32))


def _draw_uniform(key: Tensor, index: Tensor) -> Tensor:
    """Returns floats strictly between 0 and 1."""
    top_bits = ops.right_shift(_draw_bits(key, index), _to_uint32(32 - _MANTISSA_BITS))
    return (ops.cast(top_bits, "float32") + 0.5) / 2**_MANTISSA_BITS


def _draw_bits(key: Tensor, index: Tensor) -> Tensor:
    """Returns 32 random bits for each index."""
    return _hash(ops.cast(index, "uint32") * _to_uint32(_INDEX_MULTIPLIER) + key)


def _hash(x: Tensor) -> Tensor:
    """Mixes the bits of 32-bit integers, with MurmurHash3's finaliser."""
    x = _xor_shift(x, 16) * _to_uint32(0x85EBCA6B)
    x = _xor_shift(x, 13) * _to_uint32(0xC2B2AE35)
    return _xor_shift(x, 16)


def _xor_shift(x: Tensor, shift: int) -> Tensor:
    return ops.bitwise_xor(x, ops.right_shift(x, _to_uint32(shift)))


def _to_uint32(value: int) -> Tensor:
    return ops.convert_to_tensor(value, "uint32")
