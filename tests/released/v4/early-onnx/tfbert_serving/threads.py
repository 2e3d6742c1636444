"""Work on other threads: preparing the next items of a loop, and single jobs in the background."""

import atexit
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_PREFETCH_DEPTH = 4
_SECONDS_TO_WAIT_AT_EXIT = 3


def prefetch(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int = 1
) -> Iterator[Result]:
    """Yields `function(item)` for each item in order, and computes the next few on other threads.

    Unlike an executor's `map`, it takes only a few items at a time, so memory stays level.
    """
    items = iter(items)
    first_items = list(islice(items, 2))
    if len(first_items) < 2:  # a thread would only slow a short request down
        yield from map(function, first_items)
        return
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[Result]] = deque()
        for item in chain(first_items, items):
            pending.append(pool.submit(function, item))
            if len(pending) > max(workers, _PREFETCH_DEPTH):
                yield pending.popleft().result()
        for future in pending:
            yield future.result()


def run_in_background(function: Callable[[], Result]) -> Future[Result]:
    """Starts `function` on a new thread, and returns its future.

    Unlike an executor's thread, this one delays the end of the process by a few seconds at most.
    Those let it finish any import, since Python can hang if it shuts down in the midst of one.
    """
    future: Future[Result] = Future()

    def work() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)
        finally:
            atexit.unregister(wait_briefly)

    def wait_briefly() -> None:
        thread.join(_SECONDS_TO_WAIT_AT_EXIT)

    thread = threading.Thread(target=work, daemon=True)
    atexit.register(wait_briefly)
    thread.start()
    return future
