"""Reads a folder that holds a folder for each class, with a file for each text."""

import re
from collections.abc import Sequence
from pathlib import Path

from tfbert.data.tables.archives import is_hidden
from tfbert.data.tables.file_names import has_table_name
from tfbert.data.tables.source import Source
from tfbert.data.tables.table import Rows, Table
from tfbert.io.console import say, warn
from tfbert.runtime.errors import TfbertError, counted, list_quoted

_NOT_AN_EXAMPLE = re.compile(
    r"readme(\.\w+)?|.*\.(pdf|png|jpe?g|gif|bmp|tiff?|webp|docx?|odt|pptx?|mp[34]|wav)",
    re.IGNORECASE,
)


def read_class_folders(folder: Path, encoding: str, text: str, label: str) -> Table:
    """Returns a table with each file's name, its text, and its folder's name as the label.

    `text` and `label` are the names to give those columns.
    """
    files = _find_text_files(folder)

    def rows() -> Rows:
        for place, file in enumerate(files, 1):
            content = "".join(Source(folder / file).read_lines(encoding)).strip()
            class_name = file.parts[0]
            yield place, (file.as_posix(), content, class_name)

    is_file_column_taken = "file" in (text.lower(), label.lower())
    file_column = "path" if is_file_column_taken else "file"
    return Table(
        folder,
        unit="file",
        header=[file_column, text, label],
        all_rows=rows,
        place_names=[str(file) for file in files],
    )


def _find_text_files(folder: Path) -> list[Path]:
    """Returns the examples' files, relative to the folder, and reports all that is left out."""
    outer_entries = _list_entries(folder, "*")
    inner_entries = _list_entries(folder, "*/*")
    # A hidden folder counts once, and not again for each of its files.
    hidden = [
        entry
        for entry in outer_entries + inner_entries
        if is_hidden(entry) and not is_hidden(entry.parent)
    ]
    outer_entries = [entry for entry in outer_entries if not is_hidden(entry)]
    inner_entries = [entry for entry in inner_entries if not is_hidden(entry)]
    _refuse_tables(folder, outer_entries + inner_entries)
    _refuse_deeper_folders(folder, inner_entries)

    text_files = [entry for entry in inner_entries if not _NOT_AN_EXAMPLE.fullmatch(entry.name)]
    if not text_files:
        raise TfbertError(
            f"{folder} is a folder with no classes in it, and no parts of a table. Give --data a "
            "table's file, a folder of its parts, or a folder that holds a folder of text files "
            "for each class."
        )

    loose_files = [entry for entry in outer_entries if (folder / entry).is_file()]
    if loose_files:
        count = counted(len(loose_files), "file")
        say(f"{folder}: left out {count} of no class: {list_quoted(loose_files, 4)}.")
    if hidden:
        count = counted(len(hidden), "hidden file")
        say(f"{folder}: left out {count}: {list_quoted(hidden, 4)}.")
    other_files = [entry for entry in inner_entries if _NOT_AN_EXAMPLE.fullmatch(entry.name)]
    if other_files:
        count = counted(len(other_files), "file")
        names = list_quoted(other_files, 4)
        warn(f"{folder}: left out {count} that cannot be a text of a class: {names}.")
    accounted_for = {file.parent for file in text_files}.union(loose_files)
    empty_folders = [entry for entry in outer_entries if entry not in accounted_for]
    if empty_folders:
        warn(f"{folder}: there is no text in {list_quoted(empty_folders)}, and so no such class.")
    return text_files


def _list_entries(folder: Path, pattern: str) -> list[Path]:
    return [path.relative_to(folder) for path in sorted(folder.glob(pattern))]


def _refuse_tables(folder: Path, entries: Sequence[Path]) -> None:
    tables = [entry for entry in entries if has_table_name(folder / entry)]
    if tables:
        wildcards = ["*"] * len(tables[0].parts)
        example = Path(*wildcards).with_suffix(tables[0].suffix)
        raise TfbertError(
            f"{folder} is a folder that holds tables ({list_quoted(tables, 5)}). "
            "Give --data one of them, or name them in a task file. If they are the parts of one "
            f"table, give a pattern such as {str(folder / example)!r}."
        )


def _refuse_deeper_folders(folder: Path, inner_entries: Sequence[Path]) -> None:
    for entry in inner_entries:
        if (folder / entry).is_dir():
            raise TfbertError(
                f"{folder} has folders within folders, such as {str(entry)!r}. Give --data one "
                f"that holds a folder for each class, such as {str(folder / entry.parent)!r}."
            )
