"""Reads the bytes or lines of a file, which may be compressed or be a member of an archive.

Nothing is unpacked to disk.
"""

import bz2
import codecs
import gzip
import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any

import webencodings

from tfbert.runtime.errors import TfbertError, first_line
from tfbert.runtime.limits import (
    ALWAYS_UNPACKED_BYTES,
    MAX_CELL_CHARACTERS,
    MAX_COMPRESSION_RATIO,
    MAX_DOCUMENT_BYTES,
    TOO_DEEP,
    compute_unpacked_limit,
    find_too_deep_line,
)

# The function that opens a compressed file, by the file's suffix.
COMPRESSIONS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
UNPACKING_ERRORS = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)
BYTE_ORDER_MARK = "\ufeff"

# The encoding of a file without a byte order mark. No mark gives this very object.
_UNMARKED_UTF8 = webencodings.Encoding("utf-8", codecs.lookup("utf-8"))
_BLOCK_BYTES = 2**20
_MAX_LINE_BYTES = 4 * MAX_CELL_CHARACTERS  # a character takes up to four bytes


@dataclass(frozen=True)
class Source:
    """A file, or one member of an archive."""

    path: Path
    member: str | None = None  # its name, if `path` is an archive
    is_gzip: bool = False  # whatever its name says

    @property
    def suffix(self) -> str:
        """The suffix of the contents, under any compression: ".csv" for "a.csv.gz"."""
        name = Path((self.member or self.path.name).lower())
        return Path(name.stem).suffix if name.suffix in COMPRESSIONS else name.suffix

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Opens the unpacked bytes. Damage that shows while they are read gets a message."""
        with ExitStack() as stack:
            file: Any = stack.enter_context(self.path.open("rb"))
            try:
                if self.member and self.path.suffix.lower() == ".zip":
                    zip_archive = stack.enter_context(zipfile.ZipFile(file))
                    file = zip_archive.open(self.member)
                elif self.member:
                    tar_archive = stack.enter_context(tarfile.open(fileobj=file))
                    file = tar_archive.extractfile(self.member)
                last_suffix = Path(self.member or self.path).suffix.lower()
                decompress = COMPRESSIONS.get(".gz" if self.is_gzip else last_suffix)
                if decompress:
                    file = decompress(file)
                yield stack.enter_context(file)
            except (*UNPACKING_ERRORS, OSError) as error:
                if getattr(error, "errno", None):  # the disk's fault, and not the file's
                    raise
                raise build_damage_error(self.path, error) from error

    @contextmanager
    def open_text(self, encoding: str) -> Iterator[IO[str]]:
        """Opens the file as text. Unless another encoding is named, a byte order mark decides."""
        try:
            with self.open() as file:
                if is_utf8(encoding):
                    encoding = _peek_at_byte_order_mark(file).codec_info.name
                yield io.TextIOWrapper(file, encoding, newline="")
        except UnicodeError as error:
            has_bad_bytes = isinstance(error, UnicodeDecodeError)
            line = self._find_undecodable_line(encoding) if has_bad_bytes else 1
            raise TfbertError(
                f"{self.path}, line {line} is not {encoding} text. Name the encoding that it was "
                "saved in with --encoding. A wrong one may garble the text without an error, so "
                "check the row that is then shown. If the rest of the file reads well, that line "
                "may hold half of an emoji. Delete it."
            ) from error
        except LookupError as error:
            if type(error) is not LookupError:  # a KeyError or an IndexError of the caller's
                raise
            raise TfbertError(
                f"--encoding {encoding!r} is unknown. Use one of Python's names for encodings."
            ) from error

    def has_byte_order_mark(self) -> bool:
        """Tells whether the file starts with the byte order mark of UTF-8 or UTF-16."""
        with self.open() as file:
            return _peek_at_byte_order_mark(file) is not _UNMARKED_UTF8

    def read_lines(self, encoding: str) -> Iterator[str]:
        """Yields each line with its own ending, and without a byte order mark."""
        self.check_unpacked_limit()
        with self.open_text(encoding) as file:
            for number, line in enumerate(read_bounded_lines(file), 1):
                if len(line) > MAX_CELL_CHARACTERS:
                    raise build_too_long_error(f"{self.path}, line {number}")
                if number == 1:
                    if "\0" in line:  # UTF-16 without its mark passes for UTF-8
                        raise UnicodeError
                    line = line.removeprefix(BYTE_ORDER_MARK)
                yield line

    def read_json_text(self, encoding: str) -> str:
        """Returns the whole text of a JSON file, unless it is too large or too deeply nested."""
        with self.open_text(encoding) as file:
            self.check_fits_in_memory()
            text = file.read().removeprefix(BYTE_ORDER_MARK)
        too_deep_line = find_too_deep_line(text)
        if too_deep_line:
            raise build_too_deep_error(f"{self.path}, line {too_deep_line}")
        return text

    def check_fits_in_memory(self) -> None:
        """Refuses a file that is too large to be read whole."""
        if self._measure_size() > MAX_DOCUMENT_BYTES:
            raise TfbertError(
                f"{self.path} would be read whole, and is larger than the limit of "
                f"{MAX_DOCUMENT_BYTES:,} bytes. Save it as JSON Lines, CSV or Parquet."
            )

    def check_unpacked_limit(self) -> None:
        """Refuses a file that unpacks to more than the limit for its size."""
        self._measure_size()

    def _measure_size(self) -> int:
        """Returns the size of the contents in bytes, and refuses them if that is over the limit."""
        status = self.path.stat()
        is_compressed = self.is_gzip or self.path.suffix.lower() in COMPRESSIONS
        if self.member is None and not is_compressed:
            return status.st_size
        return _count_unpacked_bytes(self, status.st_size, status.st_mtime_ns)

    def _find_undecodable_line(self, encoding: str) -> int:
        # A file is decoded in blocks, so the error itself does not know its line. Two ways to
        # replace bad bytes give the same lines up to that one.
        with self.open() as first_file, self.open() as second_file:
            replaced_lines = io.TextIOWrapper(first_file, encoding, "replace", newline="")
            escaped_lines = io.TextIOWrapper(second_file, encoding, "backslashreplace", newline="")
            pairs = zip(replaced_lines, escaped_lines, strict=False)
            for number, (replaced, escaped) in enumerate(pairs, 1):
                if replaced != escaped:
                    return number
        return 1


def read_bounded_lines(file: IO[str]) -> Iterator[str]:
    """Yields a file's lines. One that is over the limit is cut just after it, to bound memory."""
    return iter(partial(file.readline, MAX_CELL_CHARACTERS + 1), "")


def is_utf8(encoding: str) -> bool:
    """Tells whether a name is one of Python's names for UTF-8."""
    try:
        return codecs.lookup(encoding).name.startswith("utf-8")
    except LookupError:
        return False


def _peek_at_byte_order_mark(file: Any) -> webencodings.Encoding:
    """Returns the encoding that the file's first bytes name, and leaves those bytes unread."""
    _, encoding = webencodings.decode(file.peek(3)[:3], fallback_encoding=_UNMARKED_UTF8)
    return encoding


@lru_cache(maxsize=4096)  # every pass over a table asks again for each of its parts
def _count_unpacked_bytes(source: Source, packed_size: int, modified_at: int) -> int:
    """Unpacks a file to count its bytes, since the size that it states may be false.

    `modified_at` is only there to be part of the cache's key.
    """
    limit = compute_unpacked_limit(packed_size)
    size = 0
    line_count = 0
    size_at_last_break = 0
    with source.open() as file:
        while size <= limit:
            block = file.read(_BLOCK_BYTES)
            if not block:
                break
            size += len(block)
            line_count += block.count(b"\n")
            if b"\n" in block or b"\r" in block:
                size_at_last_break = size

    # A JSON document may well be one line. In other files, that line is the fault to name.
    ends_in_huge_line = size - size_at_last_break > _MAX_LINE_BYTES and source.suffix != ".json"
    if size > limit and ends_in_huge_line:
        raise build_too_long_error(f"{source.path}, line {line_count + 1}")
    check_unpacked_size(source.path, size)
    return size


def check_unpacked_size(path: Path, size: int) -> None:
    """Refuses a file if `size` unpacked bytes are more than its size on disk allows."""
    if size > compute_unpacked_limit(path.stat().st_size):
        raise TfbertError(
            f"{path} unpacks to more than the limit, which is {MAX_COMPRESSION_RATIO} times its "
            f"size and at least {ALWAYS_UNPACKED_BYTES // 10**6} MB. If it is a real table, save "
            "it without compression."
        )


def build_too_deep_error(subject: str) -> TfbertError:
    """Returns the error for JSON that is nested too deeply. `subject` starts its message."""
    return TfbertError(f"{subject} {TOO_DEEP}. Flatten it.")


def build_too_long_error(subject: str) -> TfbertError:
    """Returns the error for a line or a cell that is too long. `subject` starts its message."""
    return TfbertError(
        f"{subject} is longer than the limit of {MAX_CELL_CHARACTERS:,} characters. "
        "Shorten or split it."
    )


def build_damage_error(path: Path, cause: BaseException) -> TfbertError:
    """Returns the error for a file that its format's library cannot read."""
    return TfbertError(
        f"{path} is not a whole {path.suffix} file ({first_line(cause)}). Save it again."
    )
