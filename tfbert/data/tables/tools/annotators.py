"""Aggregates the answers of several annotators into one label, by majority vote."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from tfbert.data.tables.table import Table
from tfbert.runtime.cells import as_text

_DISAGREED = "the annotators differ, and the commonest answer or else the latest was taken"
_REPEATED = "the answer is another one for a text above, and was settled with that"


def find_label_column(table: Table, label: str) -> str | None:
    """Returns the column that the task names or else the export's own label, if there is one."""
    if label == "label" or not table.has(label):
        label = table.default_columns.get("label", label)
    return label if table.has(label) else None


def settle(answers: Iterable[Any]) -> tuple[Any, str]:
    """Returns the commonest answer, or of those the last, and a note if the answers differ."""
    given = [answer for answer in answers if answer is not None]
    if not given:
        return None, ""
    keys = list(map(_make_key, given))
    votes = Counter(keys)
    best = max(reversed(range(len(given))), key=lambda index: votes[keys[index]])
    note = _DISAGREED if len(votes) > 1 else ""
    return given[best], note


def _make_key(answer: Any) -> str:
    """Returns a text that equal answers share."""
    if isinstance(answer, list):
        return str(sorted(map(_make_key, answer)))
    if isinstance(answer, dict):  # a span, whose other keys differ among annotators
        answer = {key: answer.get(key) for key in ("start", "end", "label", "labels")}
    return json.dumps(answer, default=str)


def settle_rows(
    table: Table,
    label: str,
    read_answer: Callable[[Sequence[Any]], Any],
    *,
    task_column: str,
    time_column: str,
) -> Table:
    """Settles an export that has a row for each annotator's answer.

    The first row of a task gets the settled label, and its other rows get none.
    """
    task_index = table.index(task_column) if table.has(task_column) else None
    time_index = table.index(time_column) if table.has(time_column) else None
    tasks = defaultdict(list)
    for place, row in table.rows():
        answer = read_answer(row)
        if answer is not None:
            task = "" if task_index is None else as_text(row[task_index])
            time = "" if time_index is None else as_text(row[time_index])
            task_key = task if task else place  # a row without a task stands alone
            tasks[task_key].append((time, place, answer))
    labels = {}
    notes = dict(table.notes)
    for answers in tasks.values():
        first, *others = sorted(place for _, place, _ in answers)
        labels[first], notes[first] = settle(answer for _, _, answer in sorted(answers))
        notes |= dict.fromkeys(others, _REPEATED)
    column = table.header[table.index(label)]
    return replace(table.with_cells({column: labels}), notes=notes)
