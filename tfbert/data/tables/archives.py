"""Finds the one table in a zip or tar archive."""

import re
import tarfile
import zipfile
from collections.abc import Collection
from pathlib import Path, PurePath, PurePosixPath

from tfbert.data.tables.source import (
    UNPACKING_ERRORS,
    Source,
    build_damage_error,
    check_unpacked_size,
)
from tfbert.runtime.errors import TfbertError, list_quoted

_DOCUMENT_NAMES = "readme|licen[cs]e|copying|notice|changelog|citation"
# LICENSE-MIT and notice.txt come with a data set, but license_requests.txt may be one.
_ACCOMPANYING_FILE = re.compile(
    rf"""
    (?i: ({_DOCUMENT_NAMES})(\..*)? | readme.* | .*\.(md|pdf|html?|py|png|jpg) )
    | ({_DOCUMENT_NAMES.upper()})[_-].*
    """,
    re.VERBOSE,
)


def find_only_table(path: Path, table_suffixes: Collection[str]) -> Source:
    """Returns the archive's one member that may be a table, and refuses any other archive."""

    def may_be_table(member: str) -> bool:
        if Source(path, member).suffix in table_suffixes:
            return True
        return not _ACCOMPANYING_FILE.fullmatch(PurePosixPath(member).name)

    members = _list_members(path)
    tables = [member for member in members if may_be_table(member)]
    if len(tables) == 1:
        return Source(path, tables[0])

    if tables:
        contents = f"{len(tables):,} files that may be tables: {list_quoted(tables)}"
    elif members:
        contents = f"no table, but only {list_quoted(members)}"
    else:
        contents = "no table"
    raise TfbertError(f"{path} holds {contents}. Unpack it, and give --data what you need.")


def list_other_members(source: Source) -> list[str]:
    """Returns the names of the files that stand beside a member in its archive."""
    return [member for member in _list_members(source.path) if member != source.member]


def is_hidden(path: PurePath) -> bool:
    """Tells whether a file or one of its folders is hidden, or was added by an operating system."""
    if path.name.lower() in ("thumbs.db", "desktop.ini"):
        return True
    return any(part.startswith(".") or part == "__MACOSX" for part in path.parts)


def _list_members(path: Path) -> list[str]:
    """Returns the names of an archive's files, without the hidden ones."""
    try:
        is_zip = path.suffix.lower() == ".zip"
        members = _list_zip_members(path) if is_zip else _list_tar_members(path)
    except UNPACKING_ERRORS as error:
        raise build_damage_error(path, error) from error
    except RuntimeError as error:
        raise TfbertError(
            f"{path} has a password, or a compression that Python lacks. Unpack it first."
        ) from error
    return [member for member in members if not is_hidden(PurePosixPath(member))]


def _list_zip_members(path: Path) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        files = [info for info in archive.infolist() if not info.is_dir()]
        if files:
            # A password or an unknown compression shows only when a file is opened.
            archive.open(files[0]).close()
        return [info.filename for info in files]


def _list_tar_members(path: Path) -> list[str]:
    names = []
    with tarfile.open(path) as archive:
        for info in archive:
            # To reach the next member, this one is unpacked.
            check_unpacked_size(path, info.offset_data + info.size)
            if info.isfile():
                names.append(info.name)
    return names
