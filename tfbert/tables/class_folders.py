"""A folder for each class, with a file for each text."""

import re
from collections.abc import Callable
from pathlib import Path

from tfbert.console import counted, say, warn
from tfbert.errors import TfbertError, listing
from tfbert.tables.archives import is_hidden
from tfbert.tables.source import Source
from tfbert.tables.table import Rows, Table

_NO_TEXT = re.compile(
    r"readme(\.\w+)?|.*\.(pdf|png|jpe?g|gif|bmp|tiff?|webp|docx?|odt|pptx?|mp[34]|wav)", re.I
)


def read_class_folders(
    folder: Path, encoding: str, text: str, label: str, is_table: Callable[[Path], bool]
) -> Table:
    found = [each.relative_to(folder) for p in ("*", "*/*") for each in sorted(folder.glob(p))]
    hidden = [name for name in found if is_hidden(name) and not is_hidden(name.parent)]
    found = [name for name in found if not is_hidden(name)]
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
    unread = [name for name in inside if _NO_TEXT.fullmatch(name.name)]
    inside = [name for name in inside if not _NO_TEXT.fullmatch(name.name)]
    if not inside:
        raise TfbertError(
            f"{folder} is a folder with no classes in it. Give --data a table's file, or a folder "
            "that holds a folder of text files for each class."
        )
    top, classes = [n for n in found if len(n.parts) == 1], {name.parent for name in inside}
    files = [name for name in top if (folder / name).is_file()]
    if files:
        say(f"{folder}: left out {counted(len(files), 'file')} of no class: {listing(files, 4)}.")
    if hidden:
        say(f"{folder}: left out {counted(len(hidden), 'hidden file')}: {listing(hidden, 4)}.")
    if unread:
        count = counted(len(unread), "file")
        warn(f"{folder}: left out {count} that cannot be a text of a class: {listing(unread, 4)}.")
    if empty := [name for name in top if name not in classes and name not in files]:
        warn(f"{folder}: there is no text in {listing(empty)}, and so no such class.")

    def rows() -> Rows:
        for number, name in enumerate(inside, 1):
            content = "".join(Source(folder / name).lines(encoding)).strip()
            yield number, (name.as_posix(), content, name.parts[0])

    header = ["path" if "file" in (text.lower(), label.lower()) else "file", text, label]
    return Table(folder, "file", header, rows, place_names=list(map(str, inside)))
