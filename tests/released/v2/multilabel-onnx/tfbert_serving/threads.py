"""Work done ahead of its use. TensorFlow's ops release the interpreter, so threads overlap."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")

# A container or `taskset` may leave a process fewer cores than the machine has.
ALL_CORES = (
    len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
)
CORES = min(8, ALL_CORES)  # beyond that, the Python around the ops is the limit
_DEPTH = 4


def prefetch(function: Callable[[A], B], items: Iterable[A], workers: int = 1) -> Iterator[B]:
    """Like `map`, on other threads. Unlike an executor's, it takes only a few items at a time."""
    items = iter(items)
    if len(first := list(islice(items, 2))) < 2:  # a thread would only slow a short request down
        yield from map(function, first)
        return
    with ThreadPoolExecutor(workers) as pool:
        waiting: deque[Future[B]] = deque()
        for item in chain(first, items):
            waiting.append(pool.submit(function, item))
            if len(waiting) > max(workers, _DEPTH):
                yield waiting.popleft().result()
        for future in waiting:
            yield future.result()


def in_background(function: Callable[[], B]) -> Future[B]:
    """Unlike an executor's thread, this one does not hold up a process that is told to end."""
    future: Future[B] = Future()

    def work() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future
