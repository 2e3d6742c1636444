"""Reading a table, in whichever format its file has. Each format has a file here.

Those that take only a few lines stand below: a DataFrame, a folder for each class, and fastText's.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tfbert.data.tables.conll import CONLL_SUFFIXES, is_conll, read_conll
from tfbert.data.tables.delimited import read_delimited
from tfbert.data.tables.excel import read_workbook
from tfbert.data.tables.inner_rows import descended, inner_rows
from tfbert.data.tables.json_files import JSON_SUFFIXES, is_squad, read_json_table, read_squad
from tfbert.data.tables.label_shapes import join_repeated_columns, with_named_marks
from tfbert.data.tables.parquet import (
    PARQUET_SUFFIXES,
    SAVED_SPLITS,
    SAVED_STATE,
    read_arrow,
    read_parquet,
    read_saved_dataset,
)
from tfbert.data.tables.reviewed import adapt_reviewed, recognize_review
from tfbert.data.tables.sheets import WORKBOOK_SUFFIXES
from tfbert.data.tables.source import (
    ARCHIVE_SUFFIXES,
    UNREAD_SUFFIXES,
    Source,
    is_hidden,
    is_utf8,
    only_table,
    other_files,
)
from tfbert.data.tables.surveys import adapt_survey, is_of_a_survey
from tfbert.data.tables.table import (
    ColumnType,
    MissingColumnsError,
    Rows,
    Table,
    dotted,
    empty_table,
    matches,
    warn_of_mended,
)
from tfbert.data.tables.tools import adapt_tool_export, is_of_a_tool
from tfbert.data.tables.word_rows import as_sentences
from tfbert.data.tables.writing import write_table as write_table
from tfbert.io.console import say, warn
from tfbert.runtime.cells import CellError, read_text_cell, repair_surrogates
from tfbert.runtime.errors import TfbertError, counted, listing
from tfbert.settings.flags import DataFrame
from tfbert.settings.table import TableOptions

_TABLES: tuple[str, ...] = (".csv", ".tsv", ".arrow", *PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES)
_TABLES += (*JSON_SUFFIXES, *CONLL_SUFFIXES)
# These are text, and would otherwise be refused as CSV with the wrong columns.
_OTHER_FORMATS = {
    ".arff": "Weka's ARFF",
    ".yml": "YAML, as Rasa's training data is",
    ".yaml": "YAML, as Rasa's training data is",
    ".xml": "XML",
    ".html": "a web page",
    ".htm": "a web page",
}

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
    table = replace(_read(data, names, options, implied), options=options)
    if next(table.rows(), None) is None:
        raise empty_table(table.path)
    if options.columns and table.header != list(options.columns):
        raise TfbertError(f"{table.path} names its own columns, so drop --columns.")
    table = _adapt(table, names, implied)
    if not is_utf8(options.encoding):
        _show_a_row(table)
    return table


def _adapt(table: Table, names: Sequence[str], implied: Sequence[str]) -> Table:
    """Makes a table fit for training, whichever tool wrote it and whatever its shape."""
    text, label = names[0], implied[-1]
    is_export = is_of_a_tool(table.header) or is_of_a_survey(table.header)
    if not (table.holds_only_text or is_export or _has_text(table, text)):
        table = descended(table, names)
    table = adapt_survey(recognize_review(table, label), label)
    if table.extra_headers and next(table.rows(), None) is None:
        raise empty_table(table.path)
    table = table.with_nested([*names, label])
    adapt_labels = adapt_reviewed if table.is_reviewed else adapt_tool_export
    table = adapt_labels(table, label)
    table = join_repeated_columns(table, label)
    # An export's own columns stand in for the default ones.
    for role, name in table.usual.items():
        if role in names and not table.has(role):
            table = table.with_columns({role: partial(_cell_at, table.index(name))})
    require_columns(table, names)
    if len(implied) == 2:
        table = as_sentences(table, text, label)
    if table.has(label):
        table = with_named_marks(table, text, label)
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
        # A survey's second header has more cells than its first, and so looks more like one.
        likeliest = next(filter(is_of_a_survey, error.top_rows), error.header)
        header = [str(cell) for cell in likeliest if str(cell).strip()]
        roots = (root for name in error.missing for root, _ in dotted(name))
        is_export = is_of_a_tool(header) or is_of_a_survey(header)
        if not is_export and not any(matches(header, root) for root in roots):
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
    if source.suffix in UNREAD_SUFFIXES:
        raise TfbertError(f"{path} is a {source.suffix} file. Save the table as .csv or .xlsx.")
    if source.suffix in PARQUET_SUFFIXES:
        return read_parquet(source, options)
    if source.suffix == ".arrow":
        return read_arrow(path, [source], options)
    if source.suffix in WORKBOOK_SUFFIXES:
        return read_workbook(source, names, options)
    if source.suffix in _OTHER_FORMATS and not options.is_delimited:
        raise TfbertError(
            f"{path} is {_OTHER_FORMATS[source.suffix]}, which tfbert does not read. Save it as "
            "CSV or JSON Lines, with a row for each text and a column for its label."
        )
    table = _read_text_file(source, names, options, implied)
    return replace(table, has_byte_order_mark=source.has_byte_order_mark())


def _read_text_file(
    source: Source, names: Sequence[str], options: TableOptions, implied: Sequence[str]
) -> Table:
    text, label = implied[0], implied[-1]
    if is_squad(source, options.encoding):
        return read_squad(source, options.encoding, implied)
    if source.suffix in JSON_SUFFIXES:
        return read_json_table(source, names, options)
    if is_conll(source, names, options):
        return read_conll(source, names, options, text, label)
    if not options.is_delimited and is_fasttext(source, options.encoding):
        return read_fasttext(source, options.encoding, text, label)
    return read_delimited(source, names, options)


def _show_a_row(table: Table) -> None:
    """Prints the first cell that is not ASCII.

    Many encodings decode any bytes, so only a person can tell whether the named one is right.
    """
    encoding = table.options.encoding
    for place, row in table.rows():
        for cell in row:
            text = _decode_for_showing(cell, encoding)
            if not text.isascii():
                first = next(n for n, character in enumerate(text) if not character.isascii())
                start = max(0, first - 40)
                say(f"As {encoding}, {table.place(place)} reads {text[start : start + 100]!r}.")
                return
    say(f"As {encoding}, every row of {table.path} is plain ASCII.")


def _decode_for_showing(cell: object, encoding: str) -> str:
    try:
        return read_text_cell(cell, encoding)
    except CellError:
        return ""  # if the task reads this cell, that names the fault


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
            if (new := repair_surrogates(row)) is not row:
                changed[place] = new
        except CellError as error:
            raise TfbertError(f"{FRAME}, row {place} {error}. Flatten it.") from None

    def rows() -> Rows:
        return ((n, changed.get(n, row)) for n, row in enumerate(map(tuple, cells), 1))

    def column_types() -> list[ColumnType]:
        return list(map(_convert_dtype, frame.dtypes))

    header = list(map(str, frame.columns.tolist()))
    table = Table(FRAME, "row", header, rows, column_types=column_types)
    warn_of_mended(table, list(changed))
    return table


def _convert_dtype(dtype: Any) -> ColumnType:
    """Returns Arrow's type for a column of a DataFrame, or None if only its cells can tell."""
    if isinstance(dtype, pd.ArrowDtype):
        return dtype.pyarrow_dtype
    if isinstance(dtype, pd.StringDtype):
        return pa.string()
    dtype = getattr(dtype, "numpy_dtype", dtype)  # that of a nullable number
    if isinstance(dtype, np.dtype) and dtype.kind in "biufM":
        return pa.from_numpy_dtype(dtype)
    return None
