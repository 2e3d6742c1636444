"""doccano's exports. They differ from plain tables in their names, and in a # between labels."""

import re
from dataclasses import replace

from tfbert.data.tables.table import Table, choose_default_columns
from tfbert.data.tables.tools.annotators import find_label_column
from tfbert.runtime.cells import parse_structure

_BETWEEN_LABELS = re.compile(r"(?<=.)#(?!#|$)")  # so C# and #tag are each one name
_MAY_BE_UNOPENED = (
    "the list of labels is empty, so the text is trained as having none. doccano writes the same "
    "for a text that nobody has opened. To leave these out, add --missing_label '[]', or export "
    "only the approved documents"
)


def adapt_doccano(table: Table, label: str) -> Table | None:
    """Splits the labels of its CSV, and notes the rows that may not have been annotated yet."""
    starts_with_id = table.index("id") < table.index("text")
    if "Comments" not in table.header or not starts_with_id:
        return None
    names = [name for name in ("label", "entities", "cats") if table.has(name)]
    table = replace(table, default_columns=choose_default_columns((), names))
    if table.holds_only_text and table.has("label"):
        table = _split_labels(table)
    column = find_label_column(table, label)
    if column is None or "[]" in table.options.missing_label:
        return table
    return _note_empty_lists(table, column)


def _split_labels(table: Table) -> Table:
    """Splits the cells at #, unless it seems to be a part of the names, as in issue#1."""
    index = table.index("label")
    cells = {str(row[index]) for _, row in table.rows()}
    parts = {cell: _BETWEEN_LABELS.split(cell) for cell in cells if cell}
    lists = [names for names in parts.values() if len(names) > 1]
    are_sorted = all(names == sorted(names) for names in lists)  # as doccano writes them
    stand_alone = any(cells.issuperset(names) for names in lists)
    if not lists or not (are_sorted or stand_alone):
        return table
    return table.with_columns({table.header[index]: lambda _, row: parts.get(row[index], "")})


def _note_empty_lists(table: Table, column: str) -> Table:
    index = table.index(column)
    empty = []
    is_empty_an_answer = False  # it is not where each text takes one class
    for place, row in table.rows():
        labels = parse_structure(row[index])
        if labels == []:
            empty.append(place)
        elif isinstance(labels, list):
            has_spans = isinstance(labels[0], list | tuple | dict)
            if has_spans or len(labels) > 1:
                is_empty_an_answer = True
    if not is_empty_an_answer:
        return table
    return replace(table, notes=dict.fromkeys(empty, _MAY_BE_UNOPENED))
