"""A look at a task's rows, for the few facts that would change what the user does next."""

from collections.abc import Mapping

import pandas as pd

from tfbert.console import counted
from tfbert.errors import listing
from tfbert.kinds import kind_of
from tfbert.labels import Where
from tfbert.tables.table import Table
from tfbert.tasks import Task

# Raters disagree on a few copies in most real data, and that is no reason to act.
_NOTABLE_SHARE_IN_CONFLICT = 0.01


def review(task: Task, tables: Mapping[str, Table], rows: pd.DataFrame) -> list[str]:
    """`rows` are surveyed and labelled, and each has the name of its `table`."""

    def where(some: pd.DataFrame) -> str:
        # These are stored and shown in the report, so they name no folder.
        own = some.groupby("table", sort=False)["row"]
        return "; ".join(f"{tables[str(n)].path.name}, {tables[str(n)].places(r)}" for n, r in own)

    found = _spills(rows, where) + kind_of(task).review(task, rows, where)
    return found + _conflicts(task, rows, where)


def _spills(rows: pd.DataFrame, where: Where) -> list[str]:
    if (spilled := rows[rows["spilled"]]).empty:
        return []
    return [
        f"Cells under no column's name are not read, in {counted(len(spilled), 'row')} "
        f"({where(spilled)}). If a text spilled into them, put it in quotes."
    ]


def _conflicts(task: Task, rows: pd.DataFrame, where: Where) -> list[str]:
    copies = rows[rows["copies"].duplicated(keep=False) & ~rows["empty"]]
    copies = copies.assign(label=copies["label"].map(str))  # a label may be a list
    # Even the best answer for a text is wrong on the copies that lack its commonest label.
    commonest = copies.groupby(["copies", "label"]).size().groupby(level="copies").max()
    if (wrong := len(copies) - int(commonest.sum())) <= _NOTABLE_SHARE_IN_CONFLICT * len(rows):
        return []
    mixed = copies[copies.groupby("copies")["label"].transform("nunique") > 1]
    first = mixed[mixed["copies"] == mixed["copies"].iloc[0]]
    labels = listing((repr(str(label)[:40]) for label in first["label"].unique()), 3)
    return [
        f"Copies of {counted(mixed['copies'].nunique(), 'text')} have different labels, such as "
        f"{labels} ({where(first)}). So any model gets {wrong / len(rows):.0%} of the rows wrong. "
        f"Correct them, or check that {task.text[0]!r} holds all that decides the label."
    ]
