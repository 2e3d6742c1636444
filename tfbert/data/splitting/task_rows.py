"""The rows of a task, once they are checked and split."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pandas as pd

from tfbert.data.rows.survey import RowsWithTexts, read_texts
from tfbert.data.tables.table import Table
from tfbert.data.unlabelled import Pool
from tfbert.runtime.task import Task


@dataclass(frozen=True)
class TaskRows:
    """A task's rows, ready to be written as records. Their texts are still in the tables.

    `frame` has the columns of `survey_rows`, and these:

    table     the split whose table the row comes from
    split     the split that it goes to
    unit      a hash that it shares with the rows that stay in its split
    chosen    whether `review` chose it; only for a table that `review` wrote

    For fine-tuning, it also has:

    label_id  its parsed label
    is_named  whether --classes names its label
    leaked    whether it is a dev or test row with a duplicate in train
    group     a number that its duplicates share
    block     the number of its unit; only where a unit is more than a text's duplicates
    weight    its weight as the table has it; only with --weight_column
    """

    task: Task  # with its classes
    tables: dict[str, Table]  # by the split that each was given for
    frame: pd.DataFrame
    unlabelled: int  # how many rows were left out for having no label
    warnings: tuple[str, ...] = ()
    note: str = ""  # how the rows were split, unless at random
    pool: Pool | None = None

    def source(self, split: str) -> Table:
        """Returns the table that a split's rows come from."""
        return self.tables.get(split, self.tables["train"])

    def chunks(self) -> Iterator[RowsWithTexts]:
        """Yields all of `frame` in chunks, each with its texts."""
        for name, table in self.tables.items():
            yield from read_texts(table, self.task, self.frame[self.frame["table"] == name])


def join_tables(rows_by_table: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Joins the surveyed rows of a task's tables. Each row starts in the split of its table."""
    parts = [rows.assign(table=split, split=split) for split, rows in rows_by_table.items()]
    return pd.concat(parts, ignore_index=True)


def mark_leaked_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Adds the column `leaked`, which marks the dev and test rows with a duplicate in train."""
    in_train = rows["split"] == "train"
    return rows.assign(leaked=~in_train & rows["key"].isin(rows["key"][in_train]))
