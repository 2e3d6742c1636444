"""Keeps BLAS to one thread while any fit needs that, however the fits overlap."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import threadpool_limits

# The limit is the whole process's. Each one remembers the counts of threads before its block, for
# the libraries that were loaded by then.
_LIMITS_TO_UNDO: list[threadpool_limits] = []
_OPEN_BLOCKS: list[threadpool_limits] = []
_LOCK = threading.Lock()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limits BLAS within the block. The last block to end restores every library's threads."""
    with _LOCK:
        limit = threadpool_limits(1, "blas")
        _LIMITS_TO_UNDO.append(limit)
        _OPEN_BLOCKS.append(limit)
    try:
        yield
    finally:
        with _LOCK:
            _OPEN_BLOCKS.remove(limit)
            while _LIMITS_TO_UNDO and not _OPEN_BLOCKS:
                _LIMITS_TO_UNDO.pop().restore_original_limits()
