"""Labels that are more than one word or number, which their kind reads from a row's cells."""

from collections.abc import Iterable

from tfbert.errors import TfbertError, listing
from tfbert.kinds import kind_of
from tfbert.labels import tidy
from tfbert.tables.cells import CellError, as_text
from tfbert.tables.columns import matches
from tfbert.tables.table import Chunk, Table
from tfbert.tasks import Task

_MOST_IDS = 20


def label_cells(table: Table, task: Task, chunk: Chunk) -> tuple[list[str], list[str]]:
    """Each row's label, and its note."""
    reading, marks = kind_of(task).READING, table.options.missing_label
    own = list(map(table.index, task.label_names))
    sides = [matches(table.header, name) for name in reading.side_columns]
    labels, notes = [], []
    for place, row, *texts in zip(chunk.places, chunk.rows, *chunk.columns, strict=True):
        cells, label, note = [row[n] for n in own], "", ""
        is_missing = marks and "" in tidy([t for c in cells if (t := as_text(c).strip())], marks)
        cells += [row[found[0]] if found else None for found in sides]
        try:
            if reading.label and not is_missing:
                label, note = reading.label(task, texts, cells)
        except CellError as error:
            subject = "the row" if task.label_columns else repr(task.label)
            raise TfbertError(f"{table.place(place)}: {subject} {error}.") from None
        labels.append(label)
        notes.append(note)
    return labels, notes


def named(table: Table, places: Iterable[int]) -> str:
    """Rows by their ids, where the table has such, or else by their places."""
    if not (found := matches(table.header, "id")):
        return table.places(places)
    wanted = set(places)
    ids = (as_text(row[found[0]]) for place, row in table.rows() if place in wanted)
    return f"id {listing(ids, _MOST_IDS)}"
