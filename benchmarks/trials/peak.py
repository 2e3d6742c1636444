"""Prints the machine's matrix-multiply peak in GFLOP/s: the best of XLA, oneDNN and NumPy."""

import json

import numpy as np
import tensorflow as tf
from trial import time_call

_SIZES = (256, 512, 1024, 2048)
_TRIES = 12
_MAX_SECONDS = 0.05  # an emulated bfloat16 would take minutes at the largest size


def square(matmul, matrix):
    """Multiplies the matrix by itself, and waits for the result."""
    float(matmul(matrix, matrix)[0, 0])


def measure_peak_gflops(dtype):
    """Returns the best rate of any implementation at any size."""
    matmuls = [tf.function(tf.matmul, jit_compile=xla) for xla in (True, False)]
    if dtype == "float32":
        matmuls.append(np.matmul)
    best = 0.0
    for matmul in matmuls:
        for size in _SIZES:
            matrix = tf.cast(tf.random.normal([size, size]), dtype)
            if matmul is np.matmul:
                matrix = matrix.numpy()
            seconds = min(time_call(square, matmul, matrix) for _ in range(_TRIES))
            best = max(best, 2 * size**3 / seconds / 1e9)
            if seconds > _MAX_SECONDS:
                break
    return best


if __name__ == "__main__":
    print(json.dumps({dtype: measure_peak_gflops(dtype) for dtype in ("float32", "bfloat16")}))
