"""Finding the one table in an archive. It is read from there, and never unpacked."""

import re
import tarfile
import zipfile
from pathlib import Path, PurePosixPath

from tfbert.errors import TfbertError, listing
from tfbert.tables.source import DAMAGE, Source, not_whole

SUFFIXES = (".zip", ".tar", ".tgz")
_NO_TABLE = re.compile(
    r"(readme|licen[cs]e|copying|notice|changelog|citation)([._-].*)?|.*\.(md|pdf|html?|py|png|jpg)"
)


def only_table(path: Path) -> Source:
    names = [name for name in _members(path) if is_data(PurePosixPath(name))]
    if len(names) != 1:
        found = (
            f"{len(names):,} files that may be tables: {listing(names)}" if names else "no table"
        )
        raise TfbertError(f"{path} holds {found}. Unpack it, and give --data what you need.")
    return Source(path, names[0])


def is_data(name: PurePosixPath | Path) -> bool:
    """Not what a system adds, nor the papers that come with a data set."""
    hidden = any(part.startswith(".") or part == "__MACOSX" for part in name.parts)
    is_system = name.name.lower() in ("thumbs.db", "desktop.ini")
    return not (hidden or is_system or _NO_TABLE.fullmatch(name.name.lower()))


def _members(path: Path) -> list[str]:
    try:
        if path.suffix.lower() != ".zip":
            with tarfile.open(path) as tar:
                return [each.name for each in tar if each.isfile()]
        with zipfile.ZipFile(path) as archive:
            files = [each for each in archive.infolist() if not each.is_dir()]
            for each in files[:1]:
                archive.open(each).close()
            return [each.filename for each in files]
    except DAMAGE as error:
        raise not_whole(path, error) from error
    except RuntimeError as error:
        raise TfbertError(
            f"{path} has a password, or a compression that Python lacks. Unpack it first."
        ) from error
