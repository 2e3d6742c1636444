"""Keeps BLAS to one thread while any fit needs that, however the fits overlap."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import threadpool_limits

# The limit is the whole process's. Each entry remembers the counts of threads before its block.
_OPEN_LIMITS: list[threadpool_limits] = []
_LOCK = threading.Lock()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limits BLAS within the block. The last block to end restores what the first one found."""
    with _LOCK:
        _OPEN_LIMITS.append(threadpool_limits(1, "blas"))
    try:
        yield
    finally:
        with _LOCK:
            limit = _OPEN_LIMITS.pop()
            if not _OPEN_LIMITS:
                limit.restore_original_limits()
