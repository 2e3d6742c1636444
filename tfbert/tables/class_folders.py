"""A folder for each class, with a file for each text."""

from collections.abc import Callable
from pathlib import Path

from tfbert.console import counted, say
from tfbert.errors import TfbertError, listing
from tfbert.tables.archives import is_data
from tfbert.tables.source import Source
from tfbert.tables.table import Rows, Table


def read_class_folders(
    folder: Path, encoding: str, text: str, label: str, is_table: Callable[[Path], bool]
) -> Table:
    found = [each.relative_to(folder) for p in ("*", "*/*") for each in sorted(folder.glob(p))]
    found = list(filter(is_data, found))
    if tables := [name for name in found if is_table(folder / name)]:
        raise TfbertError(
            f"{folder} is a folder that holds tables ({listing(tables, 5)}). "
            "Give --data one of them, or name them in a task file."
        )
    inside = [name for name in found if len(name.parts) == 2]
    if nested := [name for name in inside if (folder / name).is_dir()]:
        raise TfbertError(
            f"{folder} has folders within folders, such as {nested[0]}. Give --data one that "
            f"holds a folder for each class, such as {folder / nested[0].parent}."
        )
    if not inside:
        raise TfbertError(
            f"{folder} is a folder with no classes in it. Give --data a table's file, or a folder "
            "that holds a folder of text files for each class."
        )
    if beside := [name for name in found if len(name.parts) == 1 and (folder / name).is_file()]:
        say(f"{folder}: left out {counted(len(beside), 'file')} of no class: {listing(beside, 4)}.")

    def rows() -> Rows:
        for number, name in enumerate(inside, 1):
            content = "".join(Source(folder / name).lines(encoding)).strip()
            yield number, (name.as_posix(), content, name.parts[0])

    header = ["path" if "file" in (text.lower(), label.lower()) else "file", text, label]
    return Table(folder, "file", header, rows, place_names=list(map(str, inside)))
