"""Looks for the few faults in a task's labelled rows that a user would act on.

The warnings are stored in the manifest, so a change of wording changes a record set's fingerprint.
"""

from collections.abc import Mapping

import pandas as pd

from tfbert.data.tables.table import Table
from tfbert.kinds import kind_of
from tfbert.kinds.label_warnings import LocateRows
from tfbert.runtime.arrays import column_to_array
from tfbert.runtime.errors import counted, listing
from tfbert.runtime.task import Task

# Raters disagree on a few duplicates in most real data, and that is no reason to act.
_MAX_HARMLESS_CONFLICT_SHARE = 0.01


def check_rows(task: Task, tables: Mapping[str, Table], rows: pd.DataFrame) -> list[str]:
    """Returns warnings about surveyed and labelled rows, each of which names its `table`."""

    def locate(faulty_rows: pd.DataFrame) -> str:
        # The report shows this, so it names no folder.
        locations = []
        for name, places in faulty_rows.groupby("table", sort=False)["row"]:
            table = tables[str(name)]
            locations.append(f"{table.path.name}, {table.places(places)}")
        return "; ".join(locations)

    return [
        *_check_spilled_cells(rows, locate),
        *kind_of(task).check_labels(task, rows, locate),
        *_check_conflicting_labels(task, rows, locate),
    ]


def _check_spilled_cells(rows: pd.DataFrame, locate: LocateRows) -> list[str]:
    spilled = rows[rows["spilled"]]
    if spilled.empty:
        return []
    return [
        f"Cells under no column's name are not read, in {counted(len(spilled), 'row')} "
        f"({locate(spilled)}). If a text spilled into them, put it in quotes."
    ]


def _check_conflicting_labels(task: Task, rows: pd.DataFrame, locate: LocateRows) -> list[str]:
    duplicates = rows[rows["digest"].duplicated(keep=False) & ~rows["empty"]]
    duplicates = duplicates.assign(label=duplicates["label"].map(str))  # a label may be a list

    # Even the best prediction for a text is wrong on the duplicates that lack its commonest label.
    label_counts = duplicates.groupby(["digest", "label"]).size()
    right_at_best = int(label_counts.groupby(level="digest").max().sum())
    wrong_count = len(duplicates) - right_at_best
    if wrong_count <= _MAX_HARMLESS_CONFLICT_SHARE * len(rows):
        return []

    conflicts = duplicates[duplicates.groupby("digest")["label"].transform("nunique") > 1]
    example = conflicts[conflicts["digest"] == conflicts["digest"].iloc[0]]
    labels = listing((repr(str(label)[:40]) for label in example["label"].unique()), 3)
    text_columns = " with ".join(map(repr, task.text))
    return [
        f"Copies of {counted(conflicts['digest'].nunique(), 'text')} have different labels, such "
        f"as {labels} ({locate(example)}). So any model gets {wrong_count / len(rows):.0%} of the "
        f"rows wrong. Correct them, or check that {text_columns} holds all that decides the label."
    ]


def check_untrained_classes(task: Task, rows: pd.DataFrame) -> list[str]:
    """Returns a warning if some classes have rows in dev or test, and none in train."""
    is_train = (rows["split"] == "train").to_numpy()
    rows_by_class = kind_of(task).group_rows_by_class(task, column_to_array(rows["label_id"]))
    untrained = {}
    for name, indices in rows_by_class.items():
        if len(indices) > 0 and not is_train[indices].any():
            untrained[name] = indices
    if not untrained:
        return []
    count = counted(len(set().union(*untrained.values())), "dev or test row")
    names = listing(map(repr, untrained))
    return [f"No train row has {names}, so the model cannot be right in {count}."]
