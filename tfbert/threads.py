"""Work done ahead of its use. TensorFlow's ops release the interpreter, so threads overlap."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")

CORES = min(8, os.cpu_count() or 1)  # beyond that, the Python around the ops is the limit
_DEPTH = 4


def prefetch(function: Callable[[A], B], items: Iterable[A], workers: int = 1) -> Iterator[B]:
    """Like `map`, on other threads. Unlike an executor's, it takes only a few items at a time."""
    with ThreadPoolExecutor(workers) as pool:
        waiting: deque[Future[B]] = deque()
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > max(workers, _DEPTH):
                yield waiting.popleft().result()
        for future in waiting:
            yield future.result()
