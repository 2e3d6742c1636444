"""Prodigy's export, in which each row has an `answer`: accept, reject or ignore."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tfbert.data.tables.table import Table, choose_default_columns
from tfbert.data.tables.tools.annotators import find_label_column, settle_rows
from tfbert.runtime.cells import as_text, parse_structure

_BINARY_SPAN_VIEW = "ner"  # asks about one span at a time. In ner_manual, a person marks them all
_PARTLY_JUDGED = (
    "only single spans were accepted. The other words were not judged, and are trained as no "
    "entity. Annotate whole texts, as with ner.correct, if they may hold any"
)
_JOINED = "the span is another one for a text above, and was joined with that"


def adapt_prodigy(table: Table, label: str) -> Table | None:
    """Keeps the accepted answers. If all rows ask about one label, a rejection is `not LABEL`."""
    verdicts = {as_text(cell).strip() for cell in table.first_cells("answer")}
    if not verdicts or not verdicts <= {"accept", "reject", "ignore"}:
        return None
    candidates = ("spans",) if table.options.has_words else ("accept", "label", "spans")
    present = [name for name in candidates if table.has(name)]
    table = replace(table, default_columns=choose_default_columns((), present[:1]))
    column = find_label_column(table, label)
    if column is None:
        return table

    label_index = table.index(column)
    verdict_index = table.index("answer")
    rows = [(place, row[verdict_index], as_text(row[label_index])) for place, row in table.rows()]
    denials = list({f"not {name}" for _, _, name in rows if name})
    is_binary = column == "label" and len(denials) == 1 and table.options.takes_names(denials)
    counts_rejections = is_binary or label_index == verdict_index
    counted_verdicts = {"accept", "reject"} if counts_rejections else {"accept"}

    def read_answer(row: Sequence[Any]) -> Any:
        verdict = row[verdict_index]
        cell = row[label_index]
        if verdict not in counted_verdicts:
            return None
        if not as_text(cell).strip():
            return [] if column in ("spans", "accept") else None
        return f"not {cell}" if is_binary and verdict == "reject" else cell

    notes = {
        place: f"the answer is {verdict!r}, so the row was left out"
        for place, verdict, _ in rows
        if verdict and verdict not in counted_verdicts
    }
    table = settle_rows(
        replace(table, notes=notes),
        column,
        read_answer,
        task_column="_task_hash",
        time_column="_timestamp",
    )
    if table.header[label_index] == "spans" and table.has("_view_id"):
        return _join_single_spans(table)
    return table


def _join_single_spans(table: Table) -> Table:
    """Gives the first row of a text all the spans that were accepted for it one at a time."""
    text_index = table.index("text")
    spans_index = table.index("spans")
    view_index = table.index("_view_id")
    labels = {}
    places_by_text = defaultdict(list)
    for place, row in table.rows():
        labels[place] = parse_structure(row[spans_index])
        if row[view_index] == _BINARY_SPAN_VIEW and isinstance(labels[place], list):
            places_by_text[as_text(row[text_index])].append(place)
    if not places_by_text:
        return table
    notes = dict(table.notes)
    for first, *others in places_by_text.values():
        notes[first] = _PARTLY_JUDGED
        for place in others:
            labels[first] = [*labels[first], *labels[place]]
            labels[place] = None
            notes[place] = _JOINED
    return replace(table.with_cells({"spans": labels}), notes=notes)
