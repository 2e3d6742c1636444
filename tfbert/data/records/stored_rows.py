"""Reads a record set's own rows, to make it again for another tokenizer or length."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from pyarrow.dataset import dataset

from tfbert.data.records.manifest import (
    POOL_FILE,
    Manifest,
    TaskEntry,
    read_manifest,
    read_stored_vocabulary,
)
from tfbert.data.records.opening import open_record_set
from tfbert.data.records.record_set import RecordSet
from tfbert.data.records.row_files import get_texts, name_row_file
from tfbert.data.rows.survey import RowsWithTexts
from tfbert.data.splitting.task_rows import TaskRows
from tfbert.data.tables.table import CHUNK_ROWS, Table
from tfbert.runtime.arrays import array_to_column, make_object_array
from tfbert.runtime.choices import SPLITS
from tfbert.runtime.cleaning import clean_column
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.task import Task
from tfbert.runtime.texts import name_text_columns

# A warning with one of these words does not hold for another tokenizer or length.
_TOKENIZER_WARNING_MARKS = ("[UNK]", "--max_seq_length")


@dataclass(frozen=True)
class StoredRows(TaskRows):
    """A task's rows from a record set. Their frame has the texts too, so no table is read."""

    def chunks(self) -> Iterator[RowsWithTexts]:
        """Yields all of `frame` in chunks, each with its texts."""
        for start in range(0, len(self.frame), CHUNK_ROWS):
            rows = self.frame.iloc[start : start + CHUNK_ROWS]
            yield rows, get_texts(rows)


def read_stored_rows(path: Path, manifest: Manifest) -> list[TaskRows]:
    """Returns the rows of each task in a fine-tuning record set, with their splits."""
    if manifest.pretraining:
        raise TfbertError(f"{path} holds pretraining records, without texts. Give --data those.")
    records = open_record_set(path, read_stored_vocabulary(path))
    return [_read_task(records, entry) for entry in manifest.tasks]


def _read_task(records: RecordSet, entry: TaskEntry) -> StoredRows:
    task = entry.task
    filled_splits = [split for split in SPLITS if entry.splits[split].records]
    frame = pd.concat(
        [_read_split(records, task, split) for split in filled_splits], ignore_index=True
    )
    in_train = frame["split"] == "train"
    frame["leaked"] = ~in_train & frame["group"].isin(frame["group"][in_train])

    # Tables without rows, which only carry the names and the units of the original files.
    tables = {
        split: Table(Path(split_entry.source), split_entry.unit, [], lambda: iter(()))
        for split, split_entry in entry.splits.items()
    }
    return StoredRows(
        task=task,
        tables=tables,
        frame=frame,
        unlabelled=entry.unlabelled_rows,
        warnings=tuple(warning for warning in entry.warnings if not _is_about_tokens(warning)),
        pool=records.read_pool(task) if entry.pool else None,
    )


def _read_split(records: RecordSet, task: Task, split: str) -> pd.DataFrame:
    table = dataset(records.locate_row_file(split, task)).to_table()
    return table.to_pandas().assign(
        label=make_object_array(table["label"].to_pylist()),
        split=split,
        table=split,
        label_id=array_to_column(records.labels(split, task)),
    )


def _is_about_tokens(warning: str) -> bool:
    return any(mark in warning for mark in _TOKENIZER_WARNING_MARKS)


def sample_train_texts(path: Path, count: int) -> list[list[str]]:
    """Returns for each task the cleaned texts of up to `count` train rows, spread over the split.

    As many of its unlabelled texts are added.
    """
    samples = []
    for entry in read_manifest(path).tasks:
        task = entry.task
        row_file = dataset(path / task.name / name_row_file("train"))
        indices = np.unique(np.linspace(0, row_file.count_rows() - 1, count).astype(int))
        rows = row_file.take(indices, columns=list(name_text_columns(len(task.text)))).to_pandas()
        if entry.pool:
            rows = pd.concat([rows, pd.read_parquet(path / task.name / POOL_FILE)[:count]])
        samples.append(
            [text for column in get_texts(rows) for text in clean_column(column, task.clean)]
        )
    return samples
