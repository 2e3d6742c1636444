"""Reading a user's table, in whichever format it comes, and writing one for a spreadsheet."""

import gzip
import json
import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from tfbert.datasets.columns import (
    HEADER_SEARCH_ROWS,
    MissingColumnsError,
    empty_table,
    find_header,
    matches,
)
from tfbert.datasets.delimited import read_delimited
from tfbert.errors import TfbertError, first_line, listing
from tfbert.files import whole_file

_FORMULA = re.compile(r"[=@\t\r]|[+-](?!(\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?$)")


@dataclass(frozen=True)
class Table:
    path: Path
    frame: pd.DataFrame  # indexed by each row's place in the file, from 1
    unit: str  # what that index counts: "line" or "row"

    def column(self, name: str) -> list[str]:
        """A column's cells as text. A missing value is the empty string."""
        found = matches(self.frame.columns, name)
        if len(found) > 1:
            raise TfbertError(f"{self.path} has {len(found)} columns called {name!r}. Rename one.")
        cells = self.frame.iloc[:, found[0]]
        return ["" if absent else str(c) for c, absent in zip(cells, cells.isna(), strict=True)]

    def place(self, row: int) -> str:
        return f"{self.path}, {self.unit} {row}"


def read_table(path: Path, names: Sequence[str], encoding: str = "utf-8") -> Table:
    """The table in `path` that has the named columns, with its empty rows left out."""
    if not path.is_file():
        problem = "is a folder" if path.is_dir() else "does not exist"
        raise TfbertError(f"{path} {problem}. Give --data the path of a table.")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    try:
        if suffix in (".parquet", ".pq"):
            table = Table(path, _read_parquet(path), "row")
        elif suffix in (".xlsx", ".xlsm"):
            table = Table(path, _read_workbook(path, names), "row")
        elif suffix in (".jsonl", ".ndjson", ".json"):
            table = Table(path, _read_json_lines(path, _read_text(path, encoding)), "line")
        else:
            table = Table(path, read_delimited(path, _read_text(path, encoding), names), "line")
    except (ValueError, EOFError, gzip.BadGzipFile, zipfile.BadZipFile) as error:
        raise TfbertError(
            f"{path} is not a whole {path.suffix} file ({first_line(error)}). Save it again."
        ) from error
    if table.frame.empty:
        raise empty_table(path)
    header = list(table.frame.columns)
    if find_header([header], names) is None:
        raise MissingColumnsError(path, [header], names)
    return table


def _read_text(path: Path, encoding: str) -> str:
    data = path.read_bytes()
    data = gzip.decompress(data) if path.suffix.lower() == ".gz" else data
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except LookupError as error:
        raise TfbertError(f"--encoding {encoding} is unknown. Try utf-8 or cp1252.") from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise TfbertError(
            f"{path}, line {line} is not {encoding} text. "
            "Name the file's encoding with --encoding, such as cp1252 or utf-16."
        ) from error


def _read_parquet(path: Path) -> pd.DataFrame:
    # Arrow's types keep whole numbers whole beside missing values.
    frame = pd.read_parquet(path, dtype_backend="pyarrow")
    frame = frame.reset_index(drop=not any(frame.index.names))
    return frame.set_axis(range(1, len(frame) + 1))


def _read_json_lines(path: Path, text: str) -> pd.DataFrame:
    rows = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            rows[number] = json.loads(line)
        except ValueError:
            rows[number] = None
        if not isinstance(rows[number], dict):
            raise TfbertError(
                f"{path}, line {number} is not a JSON object. JSON Lines has one on each line."
            )
    return pd.DataFrame(list(rows.values()), list(rows), dtype=object)


def _read_workbook(path: Path, names: Sequence[str]) -> pd.DataFrame:
    sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False)
    tops = {name: sheet.head(HEADER_SEARCH_ROWS).values.tolist() for name, sheet in sheets.items()}
    found = {name: i for name, top in tops.items() if (i := find_header(top, names)) is not None}
    if len(found) > 1:
        raise TfbertError(
            f"{path} has the columns on several sheets ({listing(found)}). Save one by itself."
        )
    if not found:
        rows = [row for top in tops.values() for row in top]
        raise MissingColumnsError(path, rows, names) if rows else empty_table(path)
    [(name, header)] = found.items()
    frame = sheets[name].iloc[header + 1 :].set_axis(list(map(str, tops[name][header])), axis=1)
    frame = frame.set_axis(frame.index + 1)
    return frame[[any(str(cell).strip() for cell in row) for row in frame.values]]


def write_csv(path: Path, frame: pd.DataFrame) -> None:
    """Writes UTF-8 CSV. A text that a spreadsheet would run as a formula gets a leading '."""

    def as_text(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell

    # Cell by cell into an object array: pandas' own map would turn whole numbers into floats.
    cells = [[as_text(cell) for cell in row] for row in frame.astype(object).values]
    safe = pd.DataFrame(cells, columns=[as_text(name) for name in frame.columns], dtype=object)
    with whole_file(path) as partial:
        safe.to_csv(partial, index=False, encoding="utf-8", lineterminator="\r\n")
