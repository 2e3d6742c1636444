"""What a job tells its user while it works, or the grid that started it."""

import html
import json
import os
import re
import sys
import tempfile
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import timedelta
from pathlib import Path
from time import monotonic
from typing import IO, Literal

from rich import progress as bars
from rich.console import Console

from tfbert.runtime.errors import redacted

COPIES = "tfbert-urls-"  # starts the name of a temporary folder that holds a job's copies
SCHEME = r"[a-z][a-z0-9+]+"

_SECONDS_BETWEEN_LINES = 30

Advance = Callable[[int, str], None]

_IS_QUIET = ContextVar("is_quiet", default=False)

STATUS_VARIABLE = "_TFBERT_STATUS"  # names the file

Topic = Literal["progress", "warning", "error", "saved"]


@contextmanager
def quietly(is_quiet: bool = True) -> Iterator[None]:
    """Nothing is printed, and warnings are Python's own, which show once and can be filtered."""
    token = _IS_QUIET.set(is_quiet)
    try:
        yield
    finally:
        _IS_QUIET.reset(token)


def say(message: str) -> None:
    if not _IS_QUIET.get():
        print(redacted(shown(message)), flush=True)


def warn(message: str) -> None:
    note_status("warning", message := redacted(shown(message)))
    if _IS_QUIET.get():
        warnings.warn(message, stacklevel=2)
    else:
        print(f"warning: {message}", file=sys.stderr, flush=True)


def wrapped(text: str) -> str:
    """A paragraph for a terminal. Paths and flags stay whole, so that they can be copied."""
    return textwrap.fill(text, 100, break_on_hyphens=False, break_long_words=False)


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


@contextmanager
def progress(title: str, total: int, start: int = 0) -> Iterator[Advance]:
    """Yields `advance(count, note)`: a bar on a screen, and an occasional line in a log."""
    if _IS_QUIET.get():
        yield lambda count, note: None
        return
    console = Console(stderr=True)
    if console.is_jupyter:
        with _notebook_bar(title, total, start) as advance:
            yield advance
        return
    if not sys.stderr.isatty():
        yield _timed_lines(title, total, start, _SECONDS_BETWEEN_LINES, _log)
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
        speed_estimate_period=3600,  # long enough to take in the pauses for dev scores
        # Rich would send stdout to stderr, away from a pipe that waits for it.
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        task = bar.add_task(title, total=total, completed=start, note="")
        yield lambda count, note: bar.update(task, advance=count, note=note)


@contextmanager
def _notebook_bar(title: str, total: int, start: int) -> Iterator[Advance]:
    """Rich's bar needs ipywidgets there. This one is a plain output that is replaced in place."""
    from IPython.display import display

    handle = display({"text/plain": title}, raw=True, display_id=True)

    def show(done: int, line: str) -> None:
        page = f'<progress value="{done}" max="{total}"></progress> {html.escape(line)}'
        handle.update({"text/plain": line, "text/html": page}, raw=True)

    show(start, title)
    try:
        yield _timed_lines(title, total, start, 1, show)
    finally:
        handle.update({"text/plain": ""}, raw=True)


def _log(_: int, line: str) -> None:
    note_status("progress", line)
    print(line, file=sys.stderr, flush=True)


def _timed_lines(
    title: str, total: int, start: int, seconds_apart: int, show: Callable[[int, str], None]
) -> Advance:
    done, last_time = start, monotonic()
    origin: tuple[int, float] | None = None

    def advance(count: int, note: str) -> None:
        nonlocal done, last_time, origin
        done, now = done + count, monotonic()
        if now - last_time < seconds_apart:
            return
        # The pace counts from the first line, as the time before it is mostly compilation.
        origin, last_time, line = origin or (done, now), now, f"{title} {done}/{total}"
        if done > origin[0]:
            seconds = (now - origin[1]) * (total - done) / (done - origin[0])
            line += f", {timedelta(seconds=round(seconds))} left"
        show(done, f"{line}  {note}".rstrip())

    return advance


def shown(text: str) -> str:
    """With each copy's URL in place of its path, which means nothing once the job has ended."""
    if COPIES not in text:
        return text
    folder = re.escape(str(Path(tempfile.gettempdir(), COPIES)))
    return re.sub(rf"{folder}\w+/(?:_\w+/)?({SCHEME})/", r"\1://", text)


def note_status(topic: Topic, message: str) -> None:
    if path := os.environ.get(STATUS_VARIABLE):
        # On a full disk the job has a better error to give than this one.
        with suppress(OSError), Path(path).open("a", encoding="utf-8") as file:
            file.write(json.dumps([topic, message]) + "\n")


def new_notes(file: IO[bytes]) -> Iterator[tuple[Topic, str]]:
    """Those since the last call. A line that is still being written waits for the next."""
    while (line := file.readline()).endswith(b"\n"):
        topic, message = json.loads(line)
        yield topic, message
    file.seek(-len(line), os.SEEK_CUR)
