"""The lines of a text file, which may be gzipped."""

import gzip
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TextIO

from tfbert.errors import TfbertError, first_line

MOST_CHARACTERS = 10_000_000  # in a cell or a line: War and Peace, three times over


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    """Each line, with its own ending, and without a byte order mark."""
    try:
        with _open(path, encoding, "strict") as file:
            lines = iter(partial(file.readline, MOST_CHARACTERS + 1), "")
            for number, line in enumerate(lines, 1):
                if len(line) > MOST_CHARACTERS:
                    raise too_long(f"{path}, line {number}")
                if number == 1 and "\0" in line:  # UTF-16 without its mark passes for UTF-8
                    raise UnicodeError
                yield line.removeprefix("\ufeff") if number == 1 else line
    except LookupError as error:
        raise TfbertError(f"--encoding {encoding} is unknown. Try utf-8 or cp1252.") from error
    except UnicodeError as error:
        number = _undecodable_line(path, encoding) if isinstance(error, UnicodeDecodeError) else 1
        raise TfbertError(
            f"{path}, line {number} is not {encoding} text. "
            "Name the file's encoding with --encoding, such as cp1252 or utf-16."
        ) from error
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise not_whole(path, error) from error


def too_long(place: str) -> TfbertError:
    return TfbertError(
        f"{place} is longer than the limit of {MOST_CHARACTERS:,} characters. Shorten or split it."
    )


def not_whole(path: Path, error: BaseException) -> TfbertError:
    return TfbertError(
        f"{path} is not a whole {path.suffix} file ({first_line(error)}). Save it again."
    )


def _open(path: Path, encoding: str, errors: str) -> TextIO:
    if path.suffix.lower() == ".gz":
        return gzip.open(path, "rt", encoding=encoding, errors=errors, newline="")
    return path.open(encoding=encoding, errors=errors, newline="")


def _undecodable_line(path: Path, encoding: str) -> int:
    # A file is decoded in blocks, so the error itself does not know its line.
    with (
        _open(path, encoding, "replace") as one,
        _open(path, encoding, "backslashreplace") as other,
    ):
        return next((n for n, (a, b) in enumerate(zip(one, other, strict=False), 1) if a != b), 1)
