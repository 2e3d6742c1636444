"""Dynamic batching without a timer: a batch is whatever arrived while the model was busy."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import Generic, NamedTuple, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# A batch that still runs at the end has no client left, so `close` waits only this long for it.
_CLOSING_SECONDS = 1


class _Waiting(NamedTuple, Generic[Item, Result]):
    item: Item
    size: int
    future: asyncio.Future[Result]


class Batcher(Generic[Item, Result]):
    """Runs batches on a thread of its own, so that the event loop stays free.

    `run_batch` returns a result for each item, and must not raise. A batch is closed once the sizes
    of its items reach `batch_size`. An item whose future is cancelled before its turn is not run.
    """

    def __init__(
        self, run_batch: Callable[[Sequence[Item]], Sequence[Result]], *, batch_size: int
    ) -> None:
        self.pending = 0  # items that are waiting or running
        self._run_batch = run_batch
        self._batch_size = batch_size
        self._loop = asyncio.get_running_loop()
        self._queue: SimpleQueue[_Waiting[Item, Result] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="batcher", daemon=True)
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def submit(self, item: Item, size: int) -> asyncio.Future[Result]:
        """Queues an item, and returns the future of its result."""
        future = self._loop.create_future()
        self.pending += 1
        self._queue.put(_Waiting(item, size, future))
        return future

    def close(self) -> None:
        """Ends the thread. Call it once every future is done or cancelled."""
        self._queue.put(None)
        self._thread.join(_CLOSING_SECONDS)

    def _work(self) -> None:
        while batch := self._take_batch():
            wanted = [waiting for waiting in batch if not waiting.future.cancelled()]
            results = self._run_batch([waiting.item for waiting in wanted]) if wanted else []
            with suppress(RuntimeError):  # the event loop has closed, so nobody is waiting
                self._loop.call_soon_threadsafe(self._deliver, wanted, results, len(batch))

    def _take_batch(self) -> list[_Waiting[Item, Result]]:
        """Waits for one item, and adds those that are there already. It is empty at the end."""
        batch: list[_Waiting[Item, Result]] = []
        size = 0
        while not batch or (size < self._batch_size and not self._queue.empty()):
            waiting = self._queue.get()
            if waiting is None:
                self._queue.put(None)  # for the next call
                break
            batch.append(waiting)
            size += waiting.size
        return batch

    def _deliver(
        self, wanted: Sequence[_Waiting[Item, Result]], results: Sequence[Result], taken_count: int
    ) -> None:
        self.pending -= taken_count
        for waiting, result in zip(wanted, results, strict=True):
            if not waiting.future.cancelled():
                waiting.future.set_result(result)
