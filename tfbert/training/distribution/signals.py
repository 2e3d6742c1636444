"""What Ctrl-C and SIGTERM do while a run trains, or waits for its other workers."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


@contextmanager
def handled_by(handler: Any) -> Iterator[None]:
    # Only the main thread may set a handler, and only that thread gets signals.
    is_main = threading.current_thread() is threading.main_thread()
    before = {n: signal.signal(n, handler) for n in (signal.SIGINT, signal.SIGTERM) if is_main}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier or signal.SIG_DFL)


@contextmanager
def held_signals() -> Iterator[Callable[[], bool]]:
    """Yields whether one has come. It takes effect after the block, and a second one at once."""
    held: list[int] = []

    def hold(number: int, _: object) -> None:
        held.append(number)
        stack.close()

    with ExitStack() as stack:
        stack.enter_context(handled_by(hold))
        yield lambda: bool(held)
    if held:
        signal.raise_signal(held[0])
