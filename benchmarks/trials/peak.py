"""Prints the machine's matrix-multiply peak in GFLOP/s: the best of XLA, oneDNN and NumPy."""

import json
from functools import partial

import numpy as np
import tensorflow as tf
from trial import timed

_SIZES, _TRIES = (256, 512, 1024, 2048), 12
_SLOW = 0.05  # seconds. An emulated bfloat16 would take minutes at the largest size.


def gflops(dtype: str) -> float:
    best, ways = 0.0, [tf.function(tf.matmul, jit_compile=xla) for xla in (True, False)]
    for way in [*ways, *([np.matmul] if dtype == "float32" else [])]:
        for size in _SIZES:
            x = tf.cast(tf.random.normal([size, size]), dtype)
            product = partial(way, *[x.numpy() if way is np.matmul else x] * 2)
            seconds = min(timed(lambda p=product: float(p()[0, 0])) for _ in range(_TRIES))
            best = max(best, 2 * size**3 / seconds / 1e9)
            if seconds > _SLOW:
                break
    return best


if __name__ == "__main__":
    print(json.dumps({dtype: gflops(dtype) for dtype in ("float32", "bfloat16")}))
