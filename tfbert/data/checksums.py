"""Names the data that a job has read, and computes its checksums, for a run's provenance."""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tfbert.data.tables.parts.finding import find_parts, names_parts
from tfbert.data.tables.saved_datasets import is_saved_dataset
from tfbert.io.files import sha256
from tfbert.io.provenance import DataFile, DataRole
from tfbert.settings.dataset import DataSettings
from tfbert.settings.flags import DATAFRAME_NAME, DataFrame

if TYPE_CHECKING:
    import pandas as pd

# A folder of classes has a file for each text, and a list of those would dwarf run.json.
_MAX_LISTED_FILES = 100


def describe_table(
    table: str | Path | DataFrame, role: DataRole, task: str | None = None
) -> list[DataFile]:
    """Returns the name and the checksum of a file or a DataFrame, or of each of a table's files."""
    if isinstance(table, DataFrame):
        return [DataFile(role, task, DATAFRAME_NAME, hash_dataframe(table))]
    return describe_files(list_table_files(Path(table)), role, task)


def list_table_files(path: Path) -> Sequence[Path]:
    """Returns the files that a table is read from: its parts, a folder's files, or the one file."""
    if names_parts(path) and not is_saved_dataset(path):
        return find_parts(path).parts
    return list_visible_files(path) if path.is_dir() else [path]


def describe_unlabelled_data(settings: DataSettings) -> list[DataFile]:
    """Returns the name and the checksum of any --unlabelled_data."""
    if settings.unlabelled_data is None:
        return []
    return describe_table(settings.unlabelled_data, "unlabelled")


def describe_files(
    files: Sequence[Path], role: DataRole, task: str | None = None
) -> list[DataFile]:
    """Returns each file's checksum, and its name from the deepest folder that holds them all.

    Very many files get one entry. Its checksum is that of the lines `CHECKSUM  NAME`, sorted by
    name, as `sha256sum` prints them.
    """
    if not files:
        return []
    # Unlike `resolve`, this keeps the name of a link, which is the one that the user knows.
    paths = [Path(os.path.normpath(file.absolute())) for file in files]
    folder = os.path.commonpath([path.parent for path in paths])
    entries = [
        DataFile(role, task, _name_file(path.relative_to(folder)), sha256(file))
        for file, path in zip(files, paths, strict=True)
    ]
    entries.sort(key=lambda entry: entry.name)
    if len(entries) <= _MAX_LISTED_FILES:
        return entries
    lines = "".join(f"{entry.sha256}  {entry.name}\n" for entry in entries)
    checksum = hashlib.sha256(lines.encode()).hexdigest()
    return [DataFile(role, task, f"{len(entries):,} files", checksum)]


def _name_file(path: Path) -> str:
    """Returns a path as text that JSON can hold, even if its bytes are not UTF-8."""
    return os.fsencode(path.as_posix()).decode(errors="replace")


def list_visible_files(folder: Path) -> list[Path]:
    """Returns the files at any depth. The readers skip hidden ones, and follow linked folders."""
    files = []
    for entry in folder.glob("[!.]*"):
        if entry.is_file():
            files.append(entry)
        elif entry.is_dir() and not folder.resolve().is_relative_to(entry.resolve()):
            files += list_visible_files(entry)
    return files


def hash_dataframe(frame: "pd.DataFrame") -> str:
    """Hashes the header and the rows as lines of JSON. An index counts only if it has a name."""
    index_names = [name for name in frame.index.names if name is not None]
    encoder = json.JSONEncoder(default=_convert_cell, skipkeys=True)
    digest = hashlib.sha256()
    digest.update(f"{encoder.encode([*index_names, *frame.columns])}\n".encode())
    for row in frame.itertuples(index=bool(index_names), name=None):
        digest.update(f"{encoder.encode(row)}\n".encode())
    return digest.hexdigest()


def _convert_cell(cell: Any) -> Any:
    if isinstance(cell, np.ndarray):  # its text would leave out the middle of a long one
        return cell.tolist()
    if isinstance(cell, set | frozenset):  # its order changes from process to process
        return sorted(map(str, cell))
    return str(cell)
