"""Finds the parts that a folder or a pattern names, and the partition of each."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from tfbert.data.tables.archives import is_hidden
from tfbert.data.tables.file_names import has_table_name
from tfbert.data.tables.source import Source
from tfbert.io.patterns import find_matches, is_pattern, split_pattern
from tfbert.runtime.errors import TfbertError, list_quoted

_PARTITION_FOLDER = re.compile(r"([^=]+)=(.*)")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# Names without a suffix: BigQuery's 000000000000, Hive's 000000_0, Redshift's 0000_part_00 and
# Snowflake's data_0_0_0.
_NUMBERED_PART = re.compile(r"\d{6}|_part_\d|_\d+_\d+_\d")
_SPLIT_NAME = re.compile(r"(?<![a-z])(train|dev|val|valid|validation|test)(?![a-z])")


@dataclass(frozen=True)
class PartFiles:
    """The files in a folder of parts, or those that a pattern matches."""

    root: Path  # the folder, or the one in which the pattern's wildcards start
    parts: Sequence[Path]  # in the order in which they are read
    others: Sequence[Path]  # the files that are neither parts nor an exporter's own


def names_parts(path: Path) -> bool:
    """Tells whether a path is a pattern, or a folder whose only folders are partitions.

    Any other folder may be a folder of classes.
    """
    if not path.is_dir():
        return is_pattern(path)
    has_part = False
    for entry in _walk_partitions(path):
        if entry.is_dir():
            return False
        has_part = has_part or _has_part_name(entry)
    return has_part


def find_parts(path: Path) -> PartFiles:
    """Lists the files of a folder or a pattern. A file that a pattern matches may have any name."""
    root, _ = split_pattern(path)
    parts = set()
    others = set()
    for match in find_matches(path) if is_pattern(path) else [path]:
        if any(map(_is_bookkeeping, match.relative_to(root).parts)):
            continue
        if not match.is_dir():
            parts.add(match)
            continue
        for entry in _walk_partitions(match):
            if not entry.is_dir() and _has_part_name(entry):
                parts.add(entry)
            else:
                others.add(entry)
    # A pattern may match a folder, and also what is in it.
    read_folders = {folder for part in parts for folder in part.parents}
    others -= parts | read_folders
    return PartFiles(root, parts=sorted(parts, key=_rank_by_name), others=sorted(others))


def read_partition(part: Path, root: Path) -> dict[str, str | None]:
    """Returns the cells that folders such as `country=NO` give a part, below the root.

    They stay text, since nothing says whether `007` is a number.
    """
    cells = {}
    for name in part.relative_to(root).parent.parts:
        match = _PARTITION_FOLDER.fullmatch(name)
        if match:
            column, value = match.groups()
            cells[unquote(column)] = None if value == _NULL_PARTITION else unquote(value)
    return cells


def refuse_mixed_splits(files: PartFiles) -> None:
    """Refuses a folder such as one of train.csv and test.csv, which would train on its test set."""
    names_by_split: dict[str, str] = {}
    for part in files.parts:
        match = _SPLIT_NAME.search(part.name.lower())
        if match:
            names_by_split.setdefault(match.group(), part.name)
    if len(names_by_split) > 1:
        raise TfbertError(
            f"{files.root} holds tables of several splits "
            f"({list_quoted(names_by_split.values())}), and not the parts of one. Give --data one "
            f"of them, or a pattern such as {str(files.root / '*train*')!r}."
        )


def _walk_partitions(folder: Path) -> Iterator[Path]:
    """Yields the files in a folder and its partitions, and the folders that are no partitions."""
    for entry in folder.iterdir():
        if _is_bookkeeping(entry.name):
            continue
        if entry.is_dir() and _PARTITION_FOLDER.fullmatch(entry.name):
            yield from _walk_partitions(entry)
        else:
            yield entry


def _is_bookkeeping(name: str) -> bool:
    """Tells whether a name is one such as _SUCCESS, _metadata or .part-0.crc, which has no rows."""
    if name.startswith("_") and not _PARTITION_FOLDER.fullmatch(name):
        return True
    return is_hidden(Path(name)) or name.endswith("_$folder$")  # Hadoop's mark of a folder in S3


def _has_part_name(file: Path) -> bool:
    if has_table_name(file) or re.match(r"part-\d", file.name):
        return True
    if Source(file).suffix:
        return False
    return _NUMBERED_PART.search(file.name) is not None


def _rank_by_name(part: Path) -> list[str | int]:
    """Sorts numbers by their value, so that part-2 comes before part-10."""
    pieces = re.split(r"(\d+)", part.as_posix())
    rank = [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]
    return [*rank, -1, part.as_posix()]  # the name itself decides between 7 and 007
