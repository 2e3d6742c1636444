"""Splits the rows of a task's train table: at random, by group or by time.

Some rows are bound to a split beforehand: by an earlier run, by another task that has the same
text, or because `review` chose them.
"""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tfbert.data.dates.columns import find_date_columns, read_dates
from tfbert.data.rows.review_reasons import read_review_reasons
from tfbert.data.rows.survey import read_texts
from tfbert.data.seen import SeenTexts
from tfbert.data.splitting.by_time import split_by_time
from tfbert.data.splitting.groups import fill_empty_splits
from tfbert.data.splitting.stratified import MAX_HELD_OUT_SHARE, assign_splits
from tfbert.data.splitting.task_rows import TaskRows
from tfbert.data.tables.reviewed import RANDOM
from tfbert.data.tables.table import Table
from tfbert.data.tasks.source import TaskSource
from tfbert.io.console import say
from tfbert.runtime.arrays import make_object_array
from tfbert.runtime.choices import SPLITS
from tfbert.runtime.errors import counted, listing
from tfbert.runtime.task import Task
from tfbert.settings.dataset import SPLIT_COLUMNS
from tfbert.settings.make_records import MakeRecordsSettings


@dataclass(frozen=True)
class SplitContext:
    """What a task's split depends on, beside the task itself."""

    settings: MakeRecordsSettings
    seen: SeenTexts  # by the runs that the model starts from or learns from
    other_tasks: Sequence[TaskRows]  # those of the data set that are split already


def mark_chosen_rows(rows: pd.DataFrame, train_table: Table) -> pd.DataFrame:
    """Adds the column `chosen` if `review` chose some of the train table's rows for labelling."""
    reasons = read_review_reasons(train_table)
    places = [place for place, reason in reasons.items() if reason != RANDOM]
    if not places:
        return rows
    is_chosen = (rows["table"] == "train") & rows["row"].isin(places) & (rows["label"] != "")
    return rows.assign(chosen=is_chosen)


def select_rows_to_split(
    rows: pd.DataFrame, train_table: Table, source: TaskSource, seen: SeenTexts
) -> pd.DataFrame:
    """Returns the rows of the train table, with the columns that `choose_splits` reads.

    `earlier_split` is the split that a row must keep, or None. `time` is that of --time_column.
    """
    rows = rows[rows["table"] == "train"]
    earlier_splits = _find_earlier_splits(rows, train_table, source.task, seen=seen)
    rows = rows.assign(earlier_split=pd.Series(earlier_splits, index=rows.index, dtype=object))

    if "chosen" in rows and rows["chosen"].any():
        chosen_keys = rows["key"][rows["chosen"]]
        rows.loc[rows["key"].isin(chosen_keys), "earlier_split"] = "train"
        count = counted(len(chosen_keys), "row")
        message = f"the {count} that review chose are no fair sample, and are not scored."
        say(source.task.about(message))

    time_column = source.keys.get("time_column")
    if time_column:
        times = read_dates(train_table, time_column, "--time_column")
        rows["time"] = times[rows["row"]].to_numpy()
    return rows


def _find_earlier_splits(
    rows: pd.DataFrame, table: Table, task: Task, seen: SeenTexts
) -> np.ndarray:
    """Returns the split that each row's unit had in an earlier run, or None."""
    unit_splits = np.full(len(rows), None, object)
    if seen.is_empty:
        return unit_splits
    chunks = read_texts(table, task, rows)
    text_splits = np.concatenate([seen.splits_of(task, texts) for _, texts in chunks])
    for split in ("test", "dev", "train"):  # one trained row takes its whole group to train
        unit_splits[rows["unit"].isin(rows["unit"][text_splits == split])] = split

    trained_count = int((unit_splits == "train").sum())
    # In a split by time, only the dates tell which rows must move.
    if trained_count and not task.later_splits:
        count = counted(trained_count, "row")
        say(task.about(f"train gets the {count} that a model trained on before."))
    return unit_splits


def choose_splits(
    rows: pd.DataFrame, strata: np.ndarray, source: TaskSource, context: SplitContext
) -> np.ndarray:
    """Returns the split of each row from `select_rows_to_split`."""
    seed = context.settings.random_seed
    earlier_splits = rows["earlier_split"].tolist()
    has_split_column = any(key in source.keys for key in SPLIT_COLUMNS)
    if context.settings.split_by == "row" and not has_split_column:
        each_row_alone = np.arange(len(rows))
        placed = _prefer_other_tasks(earlier_splits, _find_row_splits(rows, context.other_tasks))
        return assign_splits(each_row_alone, strata, shares=source.shares, seed=seed, placed=placed)

    other_task_splits = _find_splits_in_other_tasks(rows, context.other_tasks)
    if "time" in rows:
        return split_by_time(
            rows, source, other_task_splits=other_task_splits, other_tasks=context.other_tasks
        )

    placed = _prefer_other_tasks(earlier_splits, other_task_splits)
    groups = rows["unit"].factorize()[0]
    # The rows that `review` did not choose were labelled in order to be scored on.
    max_held_out_share = 1 if "chosen" in rows else MAX_HELD_OUT_SHARE
    splits = assign_splits(
        groups,
        strata,
        shares=source.shares,
        seed=seed,
        placed=placed,
        max_held_out_share=max_held_out_share,
    )
    if source.keys.get("group_column"):
        is_movable = pd.isna(make_object_array(placed))
        splits = fill_empty_splits(splits, groups, is_movable=is_movable, source=source)
    return splits


def _prefer_other_tasks(
    earlier_splits: Iterable[str | None], other_task_splits: Iterable[str | None]
) -> list[str | None]:
    """Another task's split overrides an earlier run's, unless that run trained on the text."""
    return [
        earlier if earlier == "train" or other is None else other
        for earlier, other in zip(earlier_splits, other_task_splits, strict=True)
    ]


def _find_row_splits(rows: pd.DataFrame, other_tasks: Sequence[TaskRows]) -> list[str | None]:
    """Returns the split that another task gave the very same row, or None."""
    split_by_row = {}
    for other_task in other_tasks:
        frame = other_task.frame[other_task.frame["table"] == "train"]
        for row, digest, split in zip(frame["row"], frame["digest"], frame["split"], strict=True):
            split_by_row[row, digest] = split
    return [split_by_row.get(key) for key in zip(rows["row"], rows["digest"], strict=True)]


def _find_splits_in_other_tasks(rows: pd.DataFrame, other_tasks: Sequence[TaskRows]) -> np.ndarray:
    """Returns the split that another task gave each row's group or text, or None.

    The encoder is shared, so a text or a group that several tasks read has one split in all.
    """
    split_by_hash: dict[int, str] = {}
    for other_task in other_tasks:
        frame = other_task.frame
        # As in fine-tuning, rows without a label have no say, unless the task has no others.
        has_label = frame["label"] != ""
        if has_label.any():
            frame = frame[has_label]
        # Train comes first, so that it wins for a text that is in several splits.
        frame = frame.sort_values("split", key=lambda split: split != "train", kind="stable")
        for unit, key, split in zip(frame["unit"], frame["key"], frame["split"], strict=True):
            split_by_hash.setdefault(unit, split)
            split_by_hash.setdefault(key, split)
    hashes = zip(rows["unit"], rows["key"], strict=True)
    return make_object_array(
        split_by_hash.get(unit, split_by_hash.get(key)) for unit, key in hashes
    )


def describe_split(rows: pd.DataFrame, source: TaskSource) -> str:
    """Returns a sentence on how the rows were split by time or by group, or "" if at random."""
    time_column = source.keys.get("time_column")
    group_column = source.keys.get("group_column")
    if not time_column and not group_column:
        return ""

    parts = []
    for split in SPLITS:
        split_rows = rows[rows["split"] == split]
        if split_rows.empty:
            continue
        if time_column:
            times = split_rows["time"]
            parts.append(f"{split} is from {times.min():%Y-%m-%d} to {times.max():%Y-%m-%d}")
        else:
            parts.append(f"{split} has {counted(split_rows['unit'].nunique(), 'group')}")
    note = f"Split by {time_column or group_column!r}: {listing(parts)}."
    if time_column and rows["time"].isna().any():
        note += f" Train also has the {counted(rows['time'].isna().sum(), 'row')} without a date."
    return note


def suggest_time_column(table: Table, source: TaskSource) -> None:
    """Says that a table which was split at random has dates, by which it could be split."""
    used_names = [*source.task.text, *source.task.label_names, source.keys.get("weight_column")]
    used_columns = {table.index(name) for name in used_names if name and table.has(name)}
    other_columns = [index for index in range(len(table.header)) if index not in used_columns]
    date_columns = find_date_columns(table, other_columns)
    if date_columns:
        column = date_columns[0]
        flag = shlex.join(["--time_column", column])
        say(f"The split is random, but {column!r} has dates. To test on later rows: {flag}")
