"""Finds a table's header among its first rows, and columns in that header."""

from collections.abc import Sequence
from pathlib import Path

from tfbert.io.console import say
from tfbert.runtime.errors import TfbertError, counted, list_quoted

HEADER_SEARCH_ROWS = 50  # a header may stand below a title, but must be among these first rows
_HEADER_GUESS_ROWS = 5  # where no row has any of the names, a message shows one of these

_Row = Sequence[object]


def find_columns(header: _Row, name: str) -> list[int]:
    """Returns the indices of the columns with this name.

    Case and outer spaces count only when they tell columns apart.
    """
    exact_matches = [index for index, cell in enumerate(header) if str(cell) == name]
    if exact_matches:
        return exact_matches
    key = name.strip().casefold()
    return [index for index, cell in enumerate(header) if str(cell).strip().casefold() == key]


def has_columns(header: _Row, names: Sequence[str]) -> bool:
    """Tells whether a row holds all of these names."""
    return all(find_columns(header, name) for name in names)


def count_present_names(row: _Row, names: Sequence[str]) -> int:
    """Counts how many of these names a row holds."""
    return sum(1 for name in names if find_columns(row, name))


def find_header(rows: Sequence[_Row], names: Sequence[str]) -> int | None:
    """Returns the index of the first row that holds all the names. Rows above it are a title."""
    for index, row in enumerate(rows):
        if has_columns(row, names):
            return index
    return None


def split_dotted_name(name: str) -> list[tuple[str, list[str]]]:
    """Returns each way to read a name as a column and keys within it, the longest column first.

    For "a.b.c", those are ("a.b", ["c"]) and ("a", ["b", "c"]).
    """
    parts = name.split(".")
    return [(".".join(parts[:cut]), parts[cut:]) for cut in reversed(range(1, len(parts)))]


def report_title(path: Path, unit: str, header_place: int, rows_above: Sequence[_Row]) -> None:
    """Says how many rows above the header were left out, if any of them holds something."""
    filled_rows = [row for row in rows_above if any(str(cell).strip() for cell in row)]
    if filled_rows:
        count = counted(len(filled_rows), unit)
        say(f"{path}: the header is {unit} {header_place}. Left out {count} above it.")


def refuse_second_header(path: Path, first_row: _Row, columns: Sequence[str]) -> None:
    """Refuses --columns if the file's first row already holds those names."""
    if has_columns(first_row, columns):
        raise TfbertError(f"{path} has a header of its own, so drop --columns.")


class MissingColumnsError(TfbertError):
    """A table lacks some of the columns that were asked for."""

    def __init__(
        self,
        path: Path,
        rows: Sequence[_Row],
        names: Sequence[str],
        *,
        is_sure: bool = False,
        first_line: str | None = None,
        hint: str = "",
    ) -> None:
        """Guesses which of a table's first rows is its header, and words the message.

        `is_sure` says that there is one row, which is known to be the header. Only a delimited
        file has a `first_line`. `hint` is a further sentence for the message.
        """
        self.top_rows = rows
        self.header = _guess_header(rows, names)
        self.missing = [name for name in names if not find_columns(self.header, name)]

        lacks_all_names = len(self.missing) == len(names)
        may_have_other_separator = first_line is not None and lacks_all_names
        is_unsplit = may_have_other_separator and len(rows[0]) == 1
        columns = list_quoted((str(cell)[:40] for cell in self.header), 20)

        sentences = [f"{path} has no column {' or '.join(map(repr, self.missing))}."]
        if is_unsplit:
            sentences += [
                f"Line 1 is {str(first_line).strip()[:100]!r}.",
                "If it holds several columns, give --separator what stands between them.",
            ]
            if len(self.header) > 1:
                sentences.append(f"If it is a title, the columns are {columns}.")
        else:
            sentences.append(f"Its columns are {columns}.")
        sentences.append("--text and --label, or the task file, name the columns to use.")
        if hint:
            sentences.append(hint)
        if lacks_all_names and not is_sure:
            sentences.append("If the file has no header, name all its columns with --columns.")
        if may_have_other_separator and not is_unsplit:
            sentences.append("If it is split in the wrong places, give --separator.")
        super().__init__(" ".join(sentences))


def _guess_header(rows: Sequence[_Row], names: Sequence[str]) -> _Row:
    """Returns the row with the most of these names or, if none has any, the widest near the top."""
    best_row = max(rows, key=lambda row: count_present_names(row, names))
    if count_present_names(best_row, names):
        return best_row

    def measure_width(row: _Row) -> tuple[int, bool]:
        # The first cell only breaks a tie, since a header's is empty above an index.
        return sum(1 for cell in row[1:] if cell != ""), any(row)

    return max(rows[:_HEADER_GUESS_ROWS], key=measure_width)
