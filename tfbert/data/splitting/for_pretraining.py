"""Splits a table for pretraining as fine-tuning would, so that its test texts stay unseen."""

import numpy as np

from tfbert.data.rows.labelled import parse_labels
from tfbert.data.rows.survey import open_table, survey_rows
from tfbert.data.rows.weights import drop_weightless_rows
from tfbert.data.splitting.choose import (
    SplitContext,
    choose_splits,
    mark_chosen_rows,
    select_rows_to_split,
)
from tfbert.data.splitting.groups import assign_units
from tfbert.data.splitting.task_rows import TaskRows, join_tables
from tfbert.data.tables.header import MissingColumnsError
from tfbert.data.tables.table import Table
from tfbert.data.tasks.source import TaskSource
from tfbert.io.console import say
from tfbert.kinds import kind_of


def gather_pretraining_rows(
    source: TaskSource, train_table: Table, context: SplitContext
) -> TaskRows:
    """Returns all rows of the task's tables. A labelled row has the split that fine-tuning gives.

    Among labelled rows, those without a label go to train.
    """
    task = source.task
    if source.keys.get("weight_column"):  # or the other rows would be split otherwise
        train_table = drop_weightless_rows(train_table, source.keys["weight_column"])
    tables = {}
    for split, path in source.files.items():
        if split == "train":
            tables[split] = train_table
        else:
            tables[split] = open_table(path, task, source.options, with_labels=False)
    if context.settings.label and not train_table.has(*task.label_names):
        raise MissingColumnsError(
            train_table.path, [train_table.header], task.label_names, is_sure=True
        )

    surveys = {
        split: survey_rows(table, task, with_labels=table.has(*task.label_names))
        for split, table in tables.items()
    }
    rows = assign_units(join_tables(surveys), tables, source)
    rows = mark_chosen_rows(rows, train_table)
    to_split = select_rows_to_split(rows, train_table, source, seen=context.seen)

    has_label = to_split["label"] != ""
    if has_label.any():
        to_split = to_split[has_label]
        kind = kind_of(task)
        task_with_classes = kind.fit_task(task, to_split["label"].tolist())
        strata = kind.assign_strata(parse_labels(train_table, to_split, task_with_classes))
    else:
        strata = np.zeros(len(to_split), int)
        say(
            f"{train_table.path} has no labels under {task.label!r}. If you will fine-tune on it, "
            "name them with --label, so that the split is the same and its test text stays unseen."
        )
    rows.loc[to_split.index, "split"] = choose_splits(to_split, strata, source, context)
    return TaskRows(task, tables, frame=rows, unlabelled=0)
