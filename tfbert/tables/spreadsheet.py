"""Writing a table that is safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from tfbert.outputs import whole_file
from tfbert.tables.reading import as_text

_FORMULA = re.compile(r"[=@\t\r]|[+-](?!(\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?$)")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with whole_file(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_safe, header))
        writer.writerows(map(_safe, row) for row in rows)


def _safe(cell: object) -> str:
    """A text that a spreadsheet would run as a formula gets a leading '."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else as_text(cell)
