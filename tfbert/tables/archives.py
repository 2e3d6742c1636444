"""Finding the one table in an archive. It is read from there, and never unpacked."""

import re
import tarfile
import zipfile
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from tfbert.errors import TfbertError, listing
from tfbert.tables.source import DAMAGE, Source, check_unpacked, not_whole

SUFFIXES = (".zip", ".tar", ".tgz")
_PAPER = "readme|licen[cs]e|copying|notice|changelog|citation"
# LICENSE-MIT and notice.txt come with a data set, but license_requests.txt may be one.
_PAPERS = re.compile(
    rf"(?i:({_PAPER})(\..*)?|readme.*|.*\.(md|pdf|html?|py|png|jpg))|({_PAPER.upper()})[_-].*"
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
