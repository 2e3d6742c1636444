"""Prints the machine's matrix-multiply peak in GFLOP/s: the best of XLA, oneDNN and NumPy."""

import json
from functools import partial

import numpy as np
import tensorflow as tf
from trial import timed

_SIZE, _TRIES = 2048, 12


def gflops(dtype: str) -> float:
    x = tf.cast(tf.random.normal([_SIZE, _SIZE]), dtype)
    products = [tf.function(tf.matmul, jit_compile=xla) for xla in (True, False)]
    ways = [lambda each=each: float(each(x, x)[0, 0]) for each in products]  # waits for a GPU
    if dtype == "float32":
        ways.append(partial(np.matmul, x.numpy(), x.numpy()))
    return 2 * _SIZE**3 / min(timed(way) for way in ways for _ in range(_TRIES)) / 1e9


if __name__ == "__main__":
    print(json.dumps({dtype: gflops(dtype) for dtype in ("float32", "bfloat16")}))
