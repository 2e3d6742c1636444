"""The table of likely label errors: the rows in which the model is surest of another class."""

import pandas as pd

from tfbert.data.records.row_files import build_place_column, drop_duplicates, get_texts
from tfbert.heads.label_errors import score_label_errors
from tfbert.models.run.results import LabelErrors
from tfbert.reports.findings import Findings
from tfbert.reports.task_types import view_of
from tfbert.runtime.arrays import array_to_column, column_to_array
from tfbert.runtime.cleaning import clean_texts
from tfbert.runtime.decoder import Columns

_MAX_ROWS_PER_SPLIT = 6


def tabulate_label_errors(findings: Findings, in_train: LabelErrors | None) -> Columns | None:
    """Returns the likeliest label errors of each split, or None if the model disputes no label."""
    task = findings.task
    rows_by_split = {}
    if in_train is not None:
        rows_by_split["train"] = in_train.rows
    for scored in findings.scored:
        rows_by_split[scored.split] = scored.rows.assign(
            label=array_to_column(scored.labels), output=array_to_column(scored.outputs)
        )

    rows = pd.concat(rows_by_split, names=["split"])
    labels = column_to_array(rows["label"])
    outputs = column_to_array(rows["output"])
    rows = rows.assign(doubt=score_label_errors(task, labels, outputs))
    rows = rows[rows["doubt"] > 0].sort_values("doubt", ascending=False, kind="stable")
    # Training has pulled the model towards the train labels, so those compete only with each other.
    rows = drop_duplicates(rows).groupby("split", sort=False).head(_MAX_ROWS_PER_SPLIT)
    if rows.empty:
        return None
    # In reverse alphabetical order: train, test, dev.
    rows = rows.reset_index("split").sort_values("split", ascending=False, kind="stable")

    table = build_place_column(rows, findings.scored[-1].unit)
    if len(rows_by_split) > 1:
        table["split"] = list(rows["split"])
    table |= view_of(task).build_mistake_columns(
        column_to_array(rows["label"]), column_to_array(rows["output"])
    )
    table["text"] = list(zip(*clean_texts(task, get_texts(rows)), strict=True))
    return table
