"""Refuses folders in which some files may be no part of the table, and so would add wrong rows."""

import json
from collections.abc import Sequence
from pathlib import Path

from tfbert.io.patterns import TABLE_LOGS
from tfbert.runtime.errors import TfbertError


def refuse_stale_parts(parts: Sequence[Path]) -> None:
    """Refuses parts of a table that keeps old versions, or of an export that has not finished."""
    folders = {part.parent for part in parts}
    enclosing_folders = {parent for folder in folders for parent in folder.resolve().parents}
    for folder in sorted(folders | enclosing_folders):
        refuse_versioned_table(folder)
    for folder in sorted(folders):
        _refuse_replaced_parts(folder)


def refuse_versioned_table(folder: Path) -> None:
    """Refuses the folder of a table whose log says which of its files are current."""
    for table_format, log in TABLE_LOGS.items():
        if any(folder.glob(log)):
            raise TfbertError(
                f"{folder} is a table of {table_format}, whose files also hold rows that were "
                "deleted or replaced. Export its current rows as Parquet, and give --data that "
                "folder."
            )


def refuse_unfinished_export(folder: Path) -> None:
    """Refuses a folder in which Spark or Hadoop still has files that it has not committed."""
    temporary = folder / "_temporary"
    if any(path.is_file() for path in temporary.rglob("*")):
        raise TfbertError(
            f"{temporary} holds files, so the export is still running or has failed, and rows may "
            "be missing. Wait for it, or export the table again."
        )


def _refuse_replaced_parts(folder: Path) -> None:
    """Databricks lists the parts that a write replaces, and deletes them only later."""
    for commit in sorted(folder.glob("_committed_*")):
        try:
            removed_names = json.loads(commit.read_bytes())["removed"]
        except (ValueError, KeyError, TypeError):
            continue  # it is no such list
        for name in removed_names:
            if (folder / name).exists():
                raise TfbertError(
                    f"{folder / name} was replaced by a later write, as {commit.name!r} says. "
                    "Export the table to an empty folder."
                )
