"""The one exception that tfbert raises on purpose, and what goes into its messages."""

import re
from collections.abc import Iterable

# Over HTTP, a token often stands in place of the user's name. Elsewhere that may be a container's.
_HTTP_USER = re.compile(r"\b(https?://)[^\s/?#]*@", re.I)
# A password may hold a slash, as an AWS key does, but a port is none.
_PASSWORD = re.compile(r"(://[^\s/?#:@]*):(?!\d+/)[^\s?]*?@(?![^\s/]*@)")
# Elsewhere than over HTTP, a question mark may be part of a pattern.
_URL_QUERY = re.compile(r"""(\bhttps?://[^\s?'"]*|://[^\s?'"]*(?=\?[^\s/]*=))\?[^\s"\\]*""", re.I)


class TfbertError(Exception):
    """A problem that the user can put right. The message names the cause and the cure."""

    def __init__(self, message: str = "") -> None:
        super().__init__(redacted(message))


def redacted(text: str) -> str:
    """Without the password and the query of any URL in it, since a query may be a signature."""
    if "://" not in text:
        return text
    return _URL_QUERY.sub(r"\1", _PASSWORD.sub(r"\1@", _HTTP_USER.sub(r"\1", text)))


def listing(items: Iterable[object], most: int = 12) -> str:
    """Items for a message, cut short when there are many."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def first_line(error: BaseException) -> str:
    """A library's reason, short enough to quote in a message of ours."""
    lines = redacted(str(error)).strip().splitlines()
    return lines[0][:300].rstrip(".") if lines else type(error).__name__


def reason(error: BaseException) -> str:
    """Any failure in a few words. Only our own messages say enough without their type."""
    line, kind = first_line(error), type(error).__name__
    return line if isinstance(error, TfbertError) or line == kind else f"{kind}: {line}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
