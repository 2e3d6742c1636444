"""The one exception that tfbert raises on purpose."""

from collections.abc import Iterable


class TfbertError(Exception):
    """A problem that the user can put right. The message names the cause and the cure."""


def listing(items: Iterable[object], most: int = 12) -> str:
    """Items for a message, cut short when there are many."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def first_line(error: BaseException) -> str:
    """A library's reason, short enough to quote in a message of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:300].rstrip(".") if lines else type(error).__name__


def reason(error: BaseException) -> str:
    """Any failure in a few words. Only our own messages say enough without their type."""
    line, kind = first_line(error), type(error).__name__
    return line if isinstance(error, TfbertError) or line == kind else f"{kind}: {line}"
