"""The split of --time_column: test gets the latest rows, and dev those before them."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from tfbert.data.splitting.task_rows import TaskRows
from tfbert.data.tasks.source import TaskSource
from tfbert.io.console import say
from tfbert.runtime.errors import TfbertError, counted


def split_by_time(
    rows: pd.DataFrame,
    source: TaskSource,
    other_task_splits: np.ndarray,
    other_tasks: Sequence[TaskRows],
) -> np.ndarray:
    """Returns each row's split by its `time`, except for the rows that are bound to another.

    `other_task_splits` has the split that another task gave each row's text, or None. A text that
    an earlier run trained on is bound to train. What that run tested on may be the past by now.
    """
    splits = _cut_into_periods(rows["time"], source.shares, source.keys["time_column"])
    was_trained_on = rows["earlier_split"] == "train"
    bound_to = np.where(was_trained_on, "train", other_task_splits)

    # A text that recurs has rows in several periods. If one of them is where the text is bound to,
    # the others are new rows, and stay in their own periods.
    texts_by_period = set(zip(rows["key"], splits, strict=True))
    must_move = np.array(
        [
            split is not None and (key, split) not in texts_by_period
            for key, split in zip(rows["key"], bound_to, strict=True)
        ]
    )
    trained_count = int((must_move & was_trained_on).sum())
    if trained_count:
        count = counted(trained_count, "later row")
        say(source.task.about(f"train gets the {count} that a model trained on before."))
    if not all(other.task.later_splits for other in other_tasks):
        # A task that is split at random scores only texts that the shared encoder has never read.
        must_move |= pd.notna(other_task_splits)
    if "chosen" in rows:  # `review` chose these very rows
        must_move |= rows["chosen"].to_numpy()
    return np.where(must_move, bound_to, splits)


def _cut_into_periods(times: pd.Series, shares: Mapping[str, float], column: str) -> np.ndarray:
    """Returns each row's split. Rows of one moment stay together, so a share is only approached."""
    rows_per_moment = times.value_counts().sort_index(ascending=False)
    held_out_splits = [split for split in ("test", "dev") if shares.get(split)]
    if len(rows_per_moment) <= len(held_out_splits):
        raise TfbertError(
            f"{column!r} has {counted(len(rows_per_moment), 'different date')}, and each of the "
            f"{len(held_out_splits) + 1} splits needs its own. Name another --time_column, or drop "
            "it."
        )

    splits = np.full(len(times), "train", object)
    for index, split in enumerate(held_out_splits):
        # Each split that is still to come, train included, needs a moment of its own.
        splits_to_come = len(held_out_splits) - index
        possible_sizes = rows_per_moment.cumsum().iloc[:-splits_to_come]
        moment_count = int(np.argmin(abs(possible_sizes - shares[split] * len(times)))) + 1
        splits[times.isin(rows_per_moment.index[:moment_count])] = split
        rows_per_moment = rows_per_moment.iloc[moment_count:]
    return splits
