"""Reading and writing a table, in whichever format its file has. Each format has a file here.

Those that take only a few lines stand below: a DataFrame, a folder for each class, and fastText's.
"""

import codecs
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from tfbert.data.tables.conll import CONLL_SUFFIXES, is_conll, read_conll
from tfbert.data.tables.delimited import read_delimited, write_csv
from tfbert.data.tables.excel import (
    EXCEL_SUFFIXES,
    check_fits_a_sheet,
    read_workbook,
    write_workbook,
)
from tfbert.data.tables.json_files import (
    JSON_SUFFIXES,
    is_squad,
    read_json_table,
    read_squad,
    write_json_rows,
)
from tfbert.data.tables.parquet import (
    PARQUET_SUFFIXES,
    SAVED_SPLITS,
    SAVED_STATE,
    read_arrow,
    read_parquet,
    read_saved_dataset,
    write_parquet,
)
from tfbert.data.tables.shapes import as_sentences, descended, inner_rows, with_named_marks
from tfbert.data.tables.source import (
    ARCHIVE_SUFFIXES,
    COMPRESSED,
    Source,
    is_hidden,
    only_table,
    other_files,
)
from tfbert.data.tables.table import (
    Cells,
    MissingColumnsError,
    Rows,
    Table,
    dotted,
    empty_table,
    matches,
    warn_of_mended,
)
from tfbert.data.tables.tools import adapted, is_of_a_tool
from tfbert.io.console import say, warn
from tfbert.io.files import whole_file
from tfbert.runtime.cells import CellError, mended
from tfbert.runtime.errors import TfbertError, counted, listing
from tfbert.settings import DataFrame, TableOptions

_TABLES: tuple[str, ...] = (".csv", ".tsv", ".arrow", *PARQUET_SUFFIXES, *EXCEL_SUFFIXES)
_TABLES += (*JSON_SUFFIXES, *CONLL_SUFFIXES)
UNREAD = (".xls", ".xlsb", ".ods", ".numbers", ".zst", ".7z", ".rar", *ARCHIVE_SUFFIXES)

_NO_TEXT = re.compile(
    r"readme(\.\w+)?|.*\.(pdf|png|jpe?g|gif|bmp|tiff?|webp|docx?|odt|pptx?|mp[34]|wav)", re.I
)

_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")
# With a separator in it, the word is rather the first cells of a table without a header.
_PLAIN_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__[^\s,;|]+(?!\S)")

_DOCCANO_COMMENT = " __comment__"
FRAME = Path("DataFrame")  # stands for a file's name, in messages and manifests


def has_table_name(path: Path) -> bool:
    return Source(path).suffix in (*_TABLES, *ARCHIVE_SUFFIXES)


def read_table(
    data: str | Path | DataFrame,
    names: Sequence[str],
    options: TableOptions = TableOptions(),  # noqa: B008  (it is frozen)
    implied: Sequence[str] = ("text", "label"),
) -> Table:
    """The table that has the named columns, with a row for each example.

    `implied` names the texts and the label in a format that has just those, and no header.
    """
    table, label = replace(_read(data, names, options, implied), options=options), implied[-1]
    if next(table.rows(), None) is None:
        raise empty_table(table.path)
    if options.columns and table.header != list(options.columns):
        raise TfbertError(f"{table.path} names its own columns, so drop --columns.")
    if not (table.holds_only_text or is_of_a_tool(table.header) or _has_text(table, names[0])):
        table = descended(table, names)
    table = adapted(table.with_nested([*names, label]), label)
    # An export's own columns stand in for the default ones.
    own = {role: table.index(name) for role, name in table.usual.items() if not table.has(role)}
    table = table.with_columns({k: partial(_cell_at, n) for k, n in own.items() if k in names})
    require_columns(table, names)
    if len(implied) == 2:
        table = as_sentences(table, names[0], label)
    if table.has(label):
        table = with_named_marks(table, names[0], label)
    if not _is_utf8(options.encoding):
        _show_a_row(table, names[0])
    return table


def _read(
    data: str | Path | DataFrame,
    names: Sequence[str],
    options: TableOptions,
    implied: Sequence[str],
) -> Table:
    if isinstance(data, DataFrame):
        return frame_table(data)
    try:
        return _read_path(Path(data), names, options, implied)
    except MissingColumnsError as error:
        header = [str(cell) for cell in error.header if str(cell).strip()]
        roots = (root for name in error.missing for root, _ in dotted(name))
        if not is_of_a_tool(header) and not any(matches(header, root) for root in roots):
            raise
    return _read_path(Path(data), header, options, implied)


def _has_text(table: Table, name: str) -> bool:
    """Under that name, or within an object. A list of texts would be several rows."""
    inner = table.with_nested([name])
    is_listed = inner is not table and any(isinstance(c, list) for c in inner.first_cells(name))
    return inner.has(name) and not is_listed


def _cell_at(index: int, place: int, row: Sequence[Any]) -> Any:
    return row[index]


def require_columns(table: Table, names: Sequence[str]) -> None:
    if table.has(*names):
        return
    first = dict(zip(table.header, next(table.rows())[1], strict=True))
    inner = [(name, cell) for name, cell in first.items() if isinstance(cell, dict)]
    inner += islice(inner_rows(first), 1)
    keys = [f"{path}.{key}" for path, row in inner for key in row if str(key)[:1] != "/"]
    hint = f"A name with dots reaches within a cell: {listing(keys)}." if keys else ""
    raise MissingColumnsError(table.path, [table.header], names, is_sure=True, hint=hint)


def source_of(path: Path) -> Source:
    """The file or, of an archive, its one table."""
    return only_table(path, _TABLES) if Source(path).suffix in ARCHIVE_SUFFIXES else Source(path)


def _read_path(
    path: Path, names: Sequence[str], options: TableOptions, implied: Sequence[str]
) -> Table:
    text, label = implied[0], implied[-1]
    if (path / SAVED_SPLITS).is_file() or (path / SAVED_STATE).is_file():
        return read_saved_dataset(path, options)
    if path.is_dir():
        return read_class_folders(path, options.encoding, text, label)
    if not path.is_file():
        problem = "is a pipe, and a table is read twice" if path.exists() else "does not exist"
        raise TfbertError(f"{path} {problem}. Give --data the path of a table's file.")
    source = source_of(path)
    source.unpacked_size()  # for its limit
    if source.member and (others := other_files(source)):
        say(f"{path}: reading {source.member}, and not {listing(others, 5)}.")
    if source.suffix in UNREAD:
        raise TfbertError(f"{path} is a {source.suffix} file. Save the table as .csv or .xlsx.")
    if source.suffix in PARQUET_SUFFIXES:
        return read_parquet(source, options)
    if source.suffix == ".arrow":
        return read_arrow(path, [source], options)
    if source.suffix in EXCEL_SUFFIXES:
        return read_workbook(source, names, options)
    if is_squad(source, options.encoding):
        return read_squad(source, options.encoding, implied)
    if source.suffix in JSON_SUFFIXES:
        return read_json_table(source, names, options)
    if is_conll(source, names, options):
        return read_conll(source, names, options, text, label)
    if not options.is_delimited and is_fasttext(source, options.encoding):
        return read_fasttext(source, options.encoding, text, label)
    return read_delimited(source, names, options)


def _is_utf8(encoding: str) -> bool:
    try:
        return codecs.lookup(encoding).name.startswith("utf-8")
    except LookupError:
        return True  # a format that got this far has no use for it


def _show_a_row(table: Table, column: str) -> None:
    """Many encodings decode any bytes, so only a reader can tell whether it is the right one."""
    chunk = next(table.chunks([column]))
    texts = list(zip(chunk.places, chunk.columns[0], strict=True))
    place, text = next((each for each in texts if not each[1].isascii()), texts[0])
    start = max(0, next((n for n, c in enumerate(text) if not c.isascii()), 0) - 40)
    say(f"As {table.options.encoding}, {table.place(place)} reads {text[start : start + 100]!r}.")


def write_table(path: Path, header: Sequence[str], rows: Cells, count: int = 0) -> None:
    """`count` is the number of rows, for a format that has a limit."""
    suffix, changes = Source(path).suffix, Counter[str]()
    if suffix == ".xlsx":
        check_fits_a_sheet(count, len(header))
    elif suffix in (*UNREAD, ".xlsm"):
        warn(f"{path} will hold CSV, as tfbert writes no {suffix}. It writes .xlsx and .parquet.")
    with whole_file(path) as partial, ExitStack() as stack:
        file: Any = stack.enter_context(partial.open("wb"))
        if compress := COMPRESSED.get(path.suffix.lower()):
            file = stack.enter_context(compress(file, "wb"))
        if suffix in PARQUET_SUFFIXES:
            write_parquet(file, _unique(header), rows, partial.parent)
        elif suffix in JSON_SUFFIXES:
            write_json_rows(file, _unique(header), rows, is_array=suffix == ".json")
        elif suffix == ".xlsx":
            changes = write_workbook(file, header, rows)
        else:
            changes = write_csv(file, header, rows, "\t" if suffix == ".tsv" else ",")
    for change, cells in changes.items():
        say(f"{path}: {counted(cells, 'cell')} {change}. Parquet and JSON Lines change none.")


def holds_lists(path: Path) -> bool:
    return Source(path).suffix in (*PARQUET_SUFFIXES, *JSON_SUFFIXES)


def renamed_where_taken(header: list[str], taken: Sequence[str]) -> list[str]:
    for name in (name for name in taken if name in header):
        free = name
        while free in header:
            free = f"input_{free}"
        warn(f"The input's own column {name!r} is written as {free!r}.")
        header = [free if each == name else each for each in header]
    return header


def _unique(header: Sequence[str]) -> list[str]:
    """A second `name` is `name.1`, as in pandas."""
    names: list[str] = []
    for name in header:
        free, number = name, 0
        while free in names or (number and free in header):
            free = f"{name}.{(number := number + 1)}"
        names.append(free)
    return names


def read_class_folders(folder: Path, encoding: str, text: str, label: str) -> Table:
    found = [each.relative_to(folder) for p in ("*", "*/*") for each in sorted(folder.glob(p))]
    hidden = [name for name in found if is_hidden(name) and not is_hidden(name.parent)]
    found = [name for name in found if not is_hidden(name)]
    if tables := [name for name in found if has_table_name(folder / name)]:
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


def is_fasttext(source: Source, encoding: str) -> bool:
    return bool(_PLAIN_FASTTEXT_LABEL.search(next(filter(str.strip, source.lines(encoding)), "")))


def read_fasttext(source: Source, encoding: str, text: str, label: str) -> Table:
    def rows() -> Rows:
        for number, line in enumerate(source.lines(encoding), 1):
            labels = list(dict.fromkeys(_FASTTEXT_LABEL.findall(line)))
            rest = _FASTTEXT_LABEL.sub("", line).partition(_DOCCANO_COMMENT)[0].strip()
            cells = [rest, labels if labels[1:] else "".join(labels)]
            yield number, cells if line.strip() else ()

    return Table(source.path, "line", [text, label], rows)


def frame_table(frame: pd.DataFrame) -> Table:
    """As in a Parquet file, an index that has a name counts as a column."""
    named = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(named) if named else frame
    cells = frame.astype(object).to_numpy(copy=True)
    cells[pd.isna(cells)] = None
    changed = {}
    for place, row in enumerate(map(tuple, cells), 1):
        try:
            if (new := mended(row)) is not row:
                changed[place] = new
        except CellError as error:
            raise TfbertError(f"{FRAME}, row {place} {error}. Flatten it.") from None

    def rows() -> Rows:
        return ((n, changed.get(n, row)) for n, row in enumerate(map(tuple, cells), 1))

    table = Table(FRAME, "row", list(map(str, frame.columns.tolist())), rows)
    warn_of_mended(table, list(changed))
    return table
