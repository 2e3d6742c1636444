"""What a job shows its user while it works: messages, warnings and progress."""

import html
import re
import sys
import tempfile
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from datetime import timedelta
from pathlib import Path
from time import monotonic

from tfbert.io.job_log import log_warning
from tfbert.io.status import write_status
from tfbert.runtime.errors import redact_urls, reword

# `remote.py` copies URLs into a temporary folder whose name starts with this.
URL_COPIES_PREFIX = "tfbert-urls-"
URL_SCHEME_PATTERN = r"[a-z][a-z0-9+]+"

_PARAGRAPH_WIDTH = 100
_SECONDS_BETWEEN_LOG_LINES = 30
_SECONDS_BETWEEN_NOTEBOOK_UPDATES = 1

# Takes the number of newly finished items, and a note to show beside the bar.
Advance = Callable[[int, str], None]

_IS_QUIET = ContextVar("is_quiet", default=False)
_SHOWN_MESSAGES = ContextVar[set[str] | None]("shown_messages", default=None)


@contextmanager
def quietly(is_quiet: bool = True) -> Iterator[None]:
    """Silences messages and progress within the block.

    Warnings then go through Python's `warnings`, which shows each once and can filter them.
    """
    token = _IS_QUIET.set(is_quiet)
    try:
        yield
    finally:
        _IS_QUIET.reset(token)


@contextmanager
def without_repeats() -> Iterator[None]:
    """Shows each distinct message or warning only once within the block."""
    token = _SHOWN_MESSAGES.set(set())
    try:
        yield
    finally:
        _SHOWN_MESSAGES.reset(token)


def _is_repeat(message: str) -> bool:
    shown = _SHOWN_MESSAGES.get()
    if shown is None:
        return False
    was_shown = message in shown
    shown.add(message)
    return was_shown


def say(message: str) -> None:
    """Prints a message to stdout."""
    if not _IS_QUIET.get() and not _is_repeat(message):
        print(redact_urls(restore_urls(message)), flush=True)


def warn(message: str) -> None:
    """Prints a warning to stderr. For a Python caller, its flags become keywords."""
    if _is_repeat(message):
        return
    message = redact_urls(restore_urls(message))
    write_status("warning", message)
    log_warning(message)
    if _IS_QUIET.get():
        warnings.warn(reword(message), stacklevel=2)
    else:
        print(f"warning: {reword(message)}", file=sys.stderr, flush=True)


def restore_urls(text: str) -> str:
    """Replaces the path of each local copy by its URL, since the copy is gone after the job."""
    if URL_COPIES_PREFIX not in text:
        return text
    folder = re.escape(str(Path(tempfile.gettempdir(), URL_COPIES_PREFIX)))
    return re.sub(rf"{folder}\w+/(?:_\w+/)?({URL_SCHEME_PATTERN})/", r"\1://", text)


def wrap_paragraph(text: str) -> str:
    """Wraps a text for a terminal. Paths and flags stay whole, so that they can be copied."""
    return textwrap.fill(text, _PARAGRAPH_WIDTH, break_on_hyphens=False, break_long_words=False)


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Returns rows of cells as indented lines, with the columns aligned on the left."""
    columns = zip(*rows, strict=True)
    widths = [max(len(cell) for cell in column) for column in columns]
    lines = []
    for row in rows:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        lines.append("  " + "   ".join(cells).rstrip())
    return "\n".join(lines)


def progress(title: str, total: int, start: int = 0) -> AbstractContextManager[Advance]:
    """Shows progress during a `with` block, to which it gives `advance(count, note)`.

    A terminal or a notebook gets a bar, and a log gets an occasional line.
    """
    if _IS_QUIET.get():
        return nullcontext(lambda count, note: None)
    if _is_in_notebook():
        return _show_notebook_bar(title, total, start)
    if sys.stderr.isatty():
        return _show_terminal_bar(title, total, start)
    lines = _ProgressLines(title, total, start, interval=_SECONDS_BETWEEN_LOG_LINES, show=_log_line)
    return nullcontext(lines.advance)


def _is_in_notebook() -> bool:
    if "IPython" not in sys.modules:  # a command then need not wait for Rich
        return False
    from rich.console import Console

    return Console(stderr=True).is_jupyter


@contextmanager
def _show_terminal_bar(title: str, total: int, start: int) -> Iterator[Advance]:
    import rich.console
    import rich.progress

    bar = rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeRemainingColumn(),
        rich.progress.TextColumn("left  {task.fields[note]}", markup=False),
        console=rich.console.Console(stderr=True),
        transient=True,
        refresh_per_second=2,
        speed_estimate_period=3600,  # long enough to include the pauses for scoring dev
        # Rich would send stdout to stderr, away from a pipe that waits for it.
        redirect_stdout=sys.stdout.isatty(),
    )
    with bar:
        task = bar.add_task(title, total=total, completed=start, note="")
        yield lambda count, note: bar.update(task, advance=count, note=note)


@contextmanager
def _show_notebook_bar(title: str, total: int, start: int) -> Iterator[Advance]:
    """Shows a plain output that is replaced in place. Rich's bar would need ipywidgets."""
    from IPython.display import display

    output = display({"text/plain": title}, raw=True, display_id=True)

    def show(done: int, line: str) -> None:
        bar = f'<progress value="{done}" max="{total}"></progress> {html.escape(line)}'
        output.update({"text/plain": line, "text/html": bar}, raw=True)

    show(start, title)
    lines = _ProgressLines(
        title, total, start, interval=_SECONDS_BETWEEN_NOTEBOOK_UPDATES, show=show
    )
    try:
        yield lines.advance
    finally:
        output.update({"text/plain": ""}, raw=True)


def _log_line(done: int, line: str) -> None:
    write_status("progress", line)
    print(line, file=sys.stderr, flush=True)


class _ProgressLines:
    """Counts finished items, and calls `show(done, line)` at most once in `interval` seconds."""

    def __init__(
        self,
        title: str,
        total: int,
        start: int,
        *,
        interval: float,
        show: Callable[[int, str], None],
    ) -> None:
        self._title = title
        self._total = total
        self._interval = interval
        self._show = show
        self._done = start
        self._last_line_time = monotonic()
        # Speed is measured from the first line, as the time before it is mostly compilation.
        self._first_line_time: float | None = None
        self._done_at_first_line = start

    def advance(self, count: int, note: str) -> None:
        self._done += count
        now = monotonic()
        if now - self._last_line_time < self._interval:
            return
        self._last_line_time = now
        if self._first_line_time is None:
            self._first_line_time = now
            self._done_at_first_line = self._done

        line = f"{self._title} {self._done}/{self._total}"
        timed_items = self._done - self._done_at_first_line
        if timed_items > 0:
            timed_seconds = now - self._first_line_time
            seconds_left = timed_seconds * (self._total - self._done) / timed_items
            line += f", {timedelta(seconds=round(seconds_left))} left"
        self._show(self._done, f"{line}  {note}".rstrip())
