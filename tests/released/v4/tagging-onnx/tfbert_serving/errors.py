"""The one exception that tfbert raises on purpose, and helpers for writing its messages.

Every message is written for the command line, and names a setting as `--flag`. `reword` adapts it
for a Python caller, at the moment when it is shown.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

# Over HTTP, a token often takes the place of the user name. In other schemes the name may be a
# container's, and is kept.
_HTTP_USER = re.compile(r"\b(https?://)[^\s/?#]*@", re.I)
# A password may hold a slash, as an AWS key does. A port number is not a password.
_PASSWORD = re.compile(r"(://[^\s/?#:@]*):(?!\d+/)[^\s?]*?@(?![^\s/]*@)")
# In schemes other than HTTP, a question mark may be part of a glob pattern.
_URL_QUERY = re.compile(r"""(\bhttps?://[^\s?'"]*|://[^\s?'"]*(?=\?[^\s/]*=))\?[^\s"\\]*""", re.I)

_MAX_QUOTED_CHARACTERS = 300


@dataclass
class _Wording:
    """How this process names settings. It is not a context variable, as threads must see it too."""

    # An ONNX export's copy of this module has no settings, and so no translator.
    translator: Callable[[str], str] | None = None
    is_command_line: bool = False


_WORDING = _Wording()
_ERRORS_KEEP_FLAGS = ContextVar("errors_keep_flags", default=False)


class TfbertError(Exception):
    """A problem that the user can put right. The message names the cause and the remedy."""

    def __init__(self, message: str = "") -> None:
        super().__init__(redact_urls(message))

    def __str__(self) -> str:
        message = super().__str__()
        if _ERRORS_KEEP_FLAGS.get():
            return message
        return reword(message)


def set_translator(translator: Callable[[str], str]) -> None:
    """Sets the function with which `reword` turns the flags in a message into keywords."""
    _WORDING.translator = translator


def reword(message: str) -> str:
    """Returns a message as its reader needs it: with flags in a command, and else with keywords."""
    if _WORDING.is_command_line or _WORDING.translator is None:
        return message
    return _WORDING.translator(message)


@contextmanager
def command_line_wording() -> Iterator[None]:
    """Makes errors and warnings name flags, in all threads, until the block ends."""
    was_command_line = _WORDING.is_command_line
    _WORDING.is_command_line = True
    try:
        yield
    finally:
        _WORDING.is_command_line = was_command_line


@contextmanager
def keep_flags_in_errors() -> Iterator[None]:
    """Makes `str(error)` name flags within the block, whoever the caller is.

    A job runs in this block, so that an error which it stores or puts in a report reads the same
    from Python as from the command line.
    """
    token = _ERRORS_KEEP_FLAGS.set(True)
    try:
        yield
    finally:
        _ERRORS_KEEP_FLAGS.reset(token)


def redact_urls(text: str) -> str:
    """Removes the password and the query, which may be a signature, from every URL in a text."""
    if "://" not in text:
        return text
    text = _HTTP_USER.sub(r"\1", text)
    text = _PASSWORD.sub(r"\1@", text)
    return _URL_QUERY.sub(r"\1", text)


def listing(items: Iterable[object], most: int = 12) -> str:
    """Joins the first `most` items for a message, and counts the rest: "a, b and 3 more"."""
    names = [str(item) for item in items]
    joined = ", ".join(names[:most])
    if len(names) > most:
        return f"{joined} and {len(names) - most:,} more"
    return joined


def list_quoted(names: Iterable[object], most: int = 12) -> str:
    """Joins the first `most` of a user's own names, each in quotes, and counts the rest.

    For a Python caller, a message's flags become keywords everywhere but within quotes. So a sheet,
    a column or a file that has `--text` in its name keeps that name only if it is quoted.
    """
    return listing((repr(str(name)) for name in names), most)


def counted(number: int, noun: str) -> str:
    """Returns a number with its noun, such as "1 row" or "1,200 rows"."""
    plural_ending = "" if number == 1 else "s"
    return f"{number:,} {noun}{plural_ending}"


def first_line(error: BaseException) -> str:
    """Returns the start of a library's error message, short enough to quote in one of ours."""
    lines = redact_urls(str(error)).strip().splitlines()
    if not lines:
        return type(error).__name__
    return lines[0][:_MAX_QUOTED_CHARACTERS].rstrip(".")


def describe_error(error: BaseException) -> str:
    """Returns any exception in one line, with its type unless it is a `TfbertError`."""
    line = first_line(error)
    type_name = type(error).__name__
    if isinstance(error, TfbertError) or line == type_name:
        return line
    return f"{type_name}: {line}"
