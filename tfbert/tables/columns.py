"""Finding named columns in a header, and the header among a file's first rows."""

from collections.abc import Sequence
from pathlib import Path

from tfbert.console import counted, say
from tfbert.errors import TfbertError, listing

HEADER_SEARCH_ROWS = 50


def matches(header: Sequence[object], name: str) -> list[int]:
    """Where `name` stands. Case and outer spaces count only when they tell columns apart."""
    exact = [i for i, cell in enumerate(header) if str(cell) == name]
    key = name.strip().casefold()
    return exact or [i for i, cell in enumerate(header) if str(cell).strip().casefold() == key]


def find_header(rows: Sequence[Sequence[object]], names: Sequence[str]) -> int | None:
    """The first row that holds all the names. Any rows above it are a title."""
    return next((i for i, row in enumerate(rows) if all(matches(row, n) for n in names)), None)


def print_title(path: Path, unit: str, header: int, above: Sequence[Sequence[object]]) -> None:
    if count := sum(not is_empty(row) for row in above):
        say(f"{path}: the header is {unit} {header}. Left out {counted(count, unit)} above it.")


def is_empty(row: Sequence[object]) -> bool:
    return not any(str(cell).strip() for cell in row)


def refuse_second_header(path: Path, first: Sequence[object], columns: Sequence[str]) -> None:
    if find_header([first], columns) is not None:
        raise TfbertError(f"{path} has a header of its own, so drop --columns.")


class MissingColumnsError(TfbertError):
    def __init__(
        self,
        path: Path,
        rows: Sequence[Sequence[object]],
        names: Sequence[str],
        is_sure: bool = False,
        first_line: str | None = None,
    ) -> None:
        """The one row `is_sure` to be the header. Only a delimited file has a `first_line`."""
        # Where no row has any of the names, the widest near the top is most likely the header.
        header = max(rows, key=lambda row: sum(bool(matches(row, n)) for n in names))
        if not (is_known := any(matches(header, name) for name in names)):
            header = max(rows[:5], key=lambda row: sum(cell != "" for cell in row))
        self.header = header
        self.missing = [name for name in names if not matches(header, name)]
        parts = [f"{path} has no column {' or '.join(map(repr, self.missing))}."]
        shown = listing((repr(str(cell)[:40]) for cell in header), 20)
        if is_unsplit := first_line is not None and len(rows[0]) == 1 and not is_known:
            parts.append(f"Line 1 is {str(first_line).strip()[:100]!r}.")
            parts.append("If it holds several columns, give --separator what stands between them.")
            parts += [f"If it is a title, the columns are {shown}."] if header[1:] else []
        else:
            parts.append(f"Its columns are {shown}.")
        parts.append("--text and --label, or the task file, name the columns to use.")
        if not (is_sure or is_known):
            parts.append("If the file has no header, name all its columns with --columns.")
        if first_line is not None and not (is_unsplit or is_known):
            parts.append("If it is split in the wrong places, give --separator.")
        super().__init__(" ".join(parts))


def empty_table(path: Path) -> TfbertError:
    return TfbertError(f"{path} has no rows. A table needs a header, and rows below it.")
