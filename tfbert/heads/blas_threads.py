"""Keeps BLAS to one thread while any fit needs that, however the fits overlap."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import OpenBLASController, threadpool_limits

# The limit is the whole process's. Each one remembers the counts of threads before its block, for
# the libraries that were loaded by then.
_LIMITS_TO_UNDO: list[threadpool_limits] = []
_LOCK = threading.Lock()
_open_block_count = 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limits BLAS within the block. The last block to end restores every library's threads."""
    global _open_block_count
    with _LOCK:
        _LIMITS_TO_UNDO.append(threadpool_limits(1, "blas"))
        _open_block_count += 1
        _let_any_thread_set_limits()
    try:
        yield
    finally:
        with _LOCK:
            _open_block_count -= 1
            if _open_block_count == 0:
                for limit in reversed(_LIMITS_TO_UNDO):
                    limit.restore_original_limits()
                _LIMITS_TO_UNDO.clear()
                _let_any_thread_set_limits()


def _let_any_thread_set_limits() -> None:
    """Gives up this thread's control of OpenBLAS, since the next block may be another thread's.

    threadpoolctl silently ignores every thread but the first that has set a limit.
    """
    OpenBLASController.clear_controlling_thread()
