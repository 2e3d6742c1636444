"""Handles Ctrl-C and SIGTERM, so that training can save a checkpoint before it stops."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

_Handler = Callable[[int, FrameType | None], object] | signal.Handlers


@contextmanager
def handle_signals(handler: _Handler) -> Iterator[None]:
    """Sets the handler of SIGINT and SIGTERM for the block, and then restores the earlier ones."""
    earlier_handlers = {}
    # Only the main thread may set a handler, and only that thread gets signals.
    if threading.current_thread() is threading.main_thread():
        for number in _STOP_SIGNALS:
            earlier_handlers[number] = signal.signal(number, handler)
    try:
        yield
    finally:
        for number, earlier in earlier_handlers.items():
            # None stands for a handler that was not set from Python.
            signal.signal(number, signal.SIG_DFL if earlier is None else earlier)


@contextmanager
def hold_signals() -> Iterator[Callable[[], bool]]:
    """Delays the first SIGINT or SIGTERM until the block ends. A second takes effect at once.

    Yields a function that tells whether a signal has come.
    """
    held_signals: list[int] = []
    handlers = ExitStack()

    def hold(number: int, frame: FrameType | None) -> None:
        held_signals.append(number)
        handlers.close()  # restores the earlier handlers, for a second signal

    def has_signal() -> bool:
        return bool(held_signals)

    with handlers:
        handlers.enter_context(handle_signals(hold))
        yield has_signal
    if held_signals:
        signal.raise_signal(held_signals[0])
