"""A file's bytes and lines. It may be compressed, or stand in an archive, which stays packed."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import webencodings

from tfbert.runtime.errors import TfbertError, first_line, listing
from tfbert.runtime.limits import (
    ALWAYS_UNPACKED_BYTES,
    MAX_CELL_CHARACTERS,
    MAX_COMPRESSION_RATIO,
    MAX_DOCUMENT_BYTES,
    TOO_DEEP,
    compute_unpacked_limit,
    find_too_deep_line,
)

COMPRESSED: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz")
UNREAD_SUFFIXES = (".xlsb", ".numbers", ".zst", ".7z", ".rar", *ARCHIVE_SUFFIXES)

_UNMARKED = webencodings.Encoding("utf-8", codecs.lookup("utf-8"))  # no byte order mark gives this
_PAPER = "readme|licen[cs]e|copying|notice|changelog|citation"
# LICENSE-MIT and notice.txt come with a data set, but license_requests.txt may be one.
_PAPERS = re.compile(
    rf"(?i:({_PAPER})(\..*)?|readme.*|.*\.(md|pdf|html?|py|png|jpg))|({_PAPER.upper()})[_-].*"
)


@dataclass(frozen=True)
class Source:
    path: Path
    member: str | None = None  # its name, if `path` is an archive

    @property
    def suffix(self) -> str:
        """That of the contents, under any compression."""
        name = Path((self.member or self.path.name).lower())
        return Path(name.stem).suffix if name.suffix in COMPRESSED else name.suffix

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with ExitStack() as stack:
            file: Any = stack.enter_context(self.path.open("rb"))
            try:
                if self.member and self.path.suffix.lower() == ".zip":
                    file = stack.enter_context(zipfile.ZipFile(file)).open(self.member)
                elif self.member:
                    file = stack.enter_context(tarfile.open(fileobj=file)).extractfile(self.member)
                if unpack := COMPRESSED.get(Path(self.member or self.path).suffix.lower()):
                    file = unpack(file)
                yield stack.enter_context(file)
            except (*DAMAGE, OSError) as error:
                if getattr(error, "errno", None):  # the disk's fault, and not the file's
                    raise
                raise not_whole(self.path, error) from error

    @contextmanager
    def text(self, encoding: str) -> Iterator[IO[str]]:
        """Opens the file as text. Unless another encoding is named, a byte order mark decides."""
        try:
            with self.open() as file:
                if is_utf8(encoding):
                    encoding = _read_byte_order_mark(file).codec_info.name
                yield io.TextIOWrapper(file, encoding, newline="")
        except UnicodeError as error:
            is_placed = isinstance(error, UnicodeDecodeError)
            raise TfbertError(
                f"{self.path}, line {self._undecodable_line(encoding) if is_placed else 1} is not "
                f"{encoding} text. Name the encoding that it was saved in with --encoding. A wrong "
                "one may garble the text without an error, so check the row that is then shown. If "
                "the rest of the file reads well, that line may hold half of an emoji. Delete it."
            ) from error
        except LookupError as error:
            if type(error) is not LookupError:
                raise
            raise TfbertError(
                f"--encoding {encoding} is unknown. Use one of Python's names for encodings."
            ) from error

    def has_byte_order_mark(self) -> bool:
        with self.open() as file:
            return _read_byte_order_mark(file) is not _UNMARKED

    def lines(self, encoding: str) -> Iterator[str]:
        """Each line, with its own ending, and without a byte order mark."""
        self.unpacked_size()  # for its limit
        with self.text(encoding) as file:
            for number, line in enumerate(
                iter(partial(file.readline, MAX_CELL_CHARACTERS + 1), ""), 1
            ):
                if len(line) > MAX_CELL_CHARACTERS:
                    raise too_long(f"{self.path}, line {number}")
                if number == 1 and "\0" in line:  # UTF-16 without its mark passes for UTF-8
                    raise UnicodeError
                yield line.removeprefix("\ufeff") if number == 1 else line

    def document(self, encoding: str) -> str:
        """The whole text of a JSON file."""
        with self.text(encoding) as file:
            self.check_fits_in_memory()
            text = file.read().removeprefix("\ufeff")
        if line := find_too_deep_line(text):
            raise too_deep(f"{self.path}, line {line}")
        return text

    def check_fits_in_memory(self) -> None:
        if self.unpacked_size() > MAX_DOCUMENT_BYTES:
            raise TfbertError(
                f"{self.path} would be read whole, and is larger than the limit of "
                f"{MAX_DOCUMENT_BYTES:,} bytes. Save it as JSON Lines, CSV or Parquet."
            )

    def unpacked_size(self) -> int:
        """Refuses a file that unpacks to more than the limit. A stated size may be false."""
        status = self.path.stat()
        if self.member is None and self.path.suffix.lower() not in COMPRESSED:
            return status.st_size
        return _unpacked_size(self, status.st_size, status.st_mtime_ns)

    def _undecodable_line(self, encoding: str) -> int:
        # A file is decoded in blocks, so the error itself does not know its line.
        with self.open() as one, self.open() as other:
            ways = (one, "replace"), (other, "backslashreplace")
            texts = (io.TextIOWrapper(f, encoding, errors, "") for f, errors in ways)
            pairs = zip(*texts, strict=False)
            return next((n for n, (a, b) in enumerate(pairs, 1) if a != b), 1)


def is_utf8(encoding: str) -> bool:
    try:
        return codecs.lookup(encoding).name.startswith("utf-8")
    except LookupError:
        return False


def _read_byte_order_mark(file: Any) -> webencodings.Encoding:
    """Returns the encoding that the file's first bytes name, and leaves those bytes unread."""
    _, encoding = webencodings.decode(file.peek(3)[:3], fallback_encoding=_UNMARKED)
    return encoding


@lru_cache(maxsize=16)
def _unpacked_size(source: Source, packed: int, changed_at: int) -> int:
    size, lines, last_break = 0, 0, 0
    with source.open() as file:
        while size <= compute_unpacked_limit(packed) and (block := file.read(2**20)):
            size, lines = size + len(block), lines + block.count(b"\n")
            last_break = size if b"\n" in block or b"\r" in block else last_break
    is_one_line = size - last_break > 4 * MAX_CELL_CHARACTERS and source.suffix != ".json"
    if size > compute_unpacked_limit(packed) and is_one_line:
        raise too_long(f"{source.path}, line {lines + 1}")
    check_unpacked(source.path, size)
    return size


def check_unpacked(path: Path, size: int) -> None:
    if size > compute_unpacked_limit(path.stat().st_size):
        raise TfbertError(
            f"{path} unpacks to more than the limit, which is "
            f"{MAX_COMPRESSION_RATIO} times its size "
            f"and at least {ALWAYS_UNPACKED_BYTES // 10**6} MB. If it is a real table, save it "
            "without compression."
        )


def too_deep(place: str) -> TfbertError:
    return TfbertError(f"{place} {TOO_DEEP}. Flatten it.")


def too_long(place: str) -> TfbertError:
    return TfbertError(
        f"{place} is longer than the limit of {MAX_CELL_CHARACTERS:,} characters. "
        "Shorten or split it."
    )


def not_whole(path: Path, error: BaseException) -> TfbertError:
    return TfbertError(
        f"{path} is not a whole {path.suffix} file ({first_line(error)}). Save it again."
    )


def only_table(path: Path, table_suffixes: Collection[str]) -> Source:
    def may_be_table(name: str) -> bool:
        is_named_one = Source(path, name).suffix in table_suffixes
        return is_named_one or not _PAPERS.fullmatch(PurePosixPath(name).name)

    files = _members(path)
    if len(names := list(filter(may_be_table, files))) == 1:
        return Source(path, names[0])
    if names:
        found = f"{len(names):,} files that may be tables: {listing(names)}"
    else:
        found = f"no table, but only {listing(files)}" if files else "no table"
    raise TfbertError(f"{path} holds {found}. Unpack it, and give --data what you need.")


def other_files(source: Source) -> list[str]:
    return [name for name in _members(source.path) if name != source.member]


def is_hidden(name: PurePosixPath | Path) -> bool:
    """As are the files that a system adds."""
    is_system = name.name.lower() in ("thumbs.db", "desktop.ini")
    return is_system or any(part.startswith(".") or part == "__MACOSX" for part in name.parts)


def _members(path: Path) -> list[str]:
    return [name for name in _all_members(path) if not is_hidden(PurePosixPath(name))]


def _all_members(path: Path) -> list[str]:
    try:
        if path.suffix.lower() != ".zip":
            with tarfile.open(path) as tar:
                names = []
                for each in tar:  # to reach the next, this one is unpacked
                    check_unpacked(path, each.offset_data + each.size)
                    names += [each.name] if each.isfile() else []
                return names
        with zipfile.ZipFile(path) as archive:
            files = [each for each in archive.infolist() if not each.is_dir()]
            for first in files[:1]:
                archive.open(first).close()
            return [each.filename for each in files]
    except DAMAGE as error:
        raise not_whole(path, error) from error
    except RuntimeError as error:
        raise TfbertError(
            f"{path} has a password, or a compression that Python lacks. Unpack it first."
        ) from error
