"""What a job tells its user while it works."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich import progress as bars
from rich.console import Console

_SECONDS_BETWEEN_LINES = 30

Advance = Callable[[int, str], None]


def say(message: str) -> None:
    print(message, flush=True)


def warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr, flush=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@contextmanager
def progress(title: str, total: int, start: int = 0) -> Iterator[Advance]:
    """Yields `advance(count, note)`: a bar on a terminal, and an occasional line in a log."""
    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        yield _log_lines(title, total, start)
        return
    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("left  {task.fields[note]}", markup=False),
        console=console,
        transient=True,
        refresh_per_second=2,
        # Rich would send stdout to stderr, away from a pipe that waits for it.
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        task = bar.add_task(title, total=total, completed=start, note="")
        yield lambda count, note: bar.update(task, advance=count, note=note)


def _log_lines(title: str, total: int, start: int) -> Advance:
    done, last_done, last_time = start, start, time.monotonic()

    def advance(count: int, note: str) -> None:
        nonlocal done, last_done, last_time
        done += count
        elapsed = time.monotonic() - last_time
        if elapsed < _SECONDS_BETWEEN_LINES or done == last_done:
            return
        left = timedelta(seconds=round(elapsed * (total - done) / (done - last_done)))
        print(f"{title} {done}/{total}, {left} left  {note}".rstrip(), file=sys.stderr, flush=True)
        last_time, last_done = time.monotonic(), done

    return advance
