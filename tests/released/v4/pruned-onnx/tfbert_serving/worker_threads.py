"""Keeps a worker process to its share of a machine's cores."""

import ctypes
import os

import numpy as np

from .machine import count_usable_cores

# OpenBLAS's function, as the wheels of NumPy 2, those of NumPy 1 and other builds name it.
_BLAS_SETTERS = (
    "scipy_openblas_set_num_threads64_",
    "openblas_set_num_threads64_",
    "openblas_set_num_threads",
)


def count_worker_cores() -> int:
    """Returns the cores that a scheduler has given this process, or else all that it may use.

    Spark sets OMP_NUM_THREADS to `spark.task.cpus`. ONNX Runtime does not read that variable.
    """
    cores = count_usable_cores()
    outermost, _, _ = os.environ.get("OMP_NUM_THREADS", "").partition(",")  # of nested levels
    if outermost.strip().isdecimal() and int(outermost) > 0:
        return min(int(outermost), cores)
    return cores


def limit_library_threads(threads: int) -> None:
    """Limits the thread pools of `tokenizers` and of NumPy's OpenBLAS, for the whole process."""
    if threads >= count_usable_cores():
        return
    os.environ["RAYON_NUM_THREADS"] = str(threads)  # `tokenizers` reads it at its first batch
    # OpenBLAS has read the environment already. Its functions are found through a module that
    # links to it.
    library = ctypes.CDLL(np.linalg._umath_linalg.__file__)
    for name in _BLAS_SETTERS:
        if hasattr(library, name):
            getattr(library, name)(threads)
            return
