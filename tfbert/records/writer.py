"""Writing a task's fine-tuning records, with the official features, and their rows."""

from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from tfbert.console import progress
from tfbert.datasets.examples import TEXT_COLUMNS
from tfbert.datasets.tasks import SPLITS, Task
from tfbert.files import sha256
from tfbert.records.manifest import SplitEntry, TaskEntry
from tfbert.records.rows import TaskRows
from tfbert.records.serializing import serialize
from tfbert.records.shards import ShardWriter
from tfbert.text.features import Featurizer, Layout
from tfbert.text.vocabulary import Vocabulary
from tfbert.threads import CORES, ahead


def write_task(folder: Path, rows: TaskRows, vocabulary: Vocabulary, layout: Layout) -> TaskEntry:
    """Each split keeps the order of its file."""
    task, featurize = rows.task, Featurizer(vocabulary, layout, rows.task.clean)
    counts, truncated = Counter(rows.frame["split"]), Counter[str]()
    schema = _schema(task)

    def encode(stretch: tuple[pd.DataFrame, list[list[str]]]) -> tuple[pd.DataFrame, list[bytes]]:
        part, texts = stretch
        features, cut = featurize(texts)
        labels = part["label_id"].to_numpy(np.int64 if task.classes else np.float32)
        extras = {"label_ids": labels, "is_real_example": np.ones(len(part), np.int64)}
        part = part.assign(cut=cut, **dict(zip(TEXT_COLUMNS, texts, strict=False)))
        return part, serialize(features._asdict() | extras)

    folder.mkdir()
    shards = {split: ShardWriter(folder, split, counts[split]) for split in SPLITS}
    with ExitStack() as stack:
        advance = stack.enter_context(progress(f"Writing {task.name}", counts.total()))
        tables = {
            split: stack.enter_context(ParquetWriter(folder / f"{split}.parquet", schema))
            for split in SPLITS
        }
        for part, records in ahead(encode, rows.stretches(), CORES):
            for split, own in part.groupby("split").indices.items():
                shards[split].write([records[n] for n in own])
                tables[split].write(pa.table(dict(part.iloc[own][schema.names]), schema))
                truncated[split] += int(part["cut"].iloc[own].sum())
            advance(len(part), "")

    leaked = Counter(rows.frame["split"][rows.frame["leaked"]])
    splits = {
        s: SplitEntry(
            rows.source(s),
            counts[s],
            truncated[s],
            leaked[s],
            shards[s].checksums,
            sha256(folder / f"{s}.parquet"),
        )
        for s in SPLITS
    }
    return TaskEntry(task, rows.unlabelled, splits)


def _schema(task: Task) -> pa.Schema:
    texts = dict.fromkeys(TEXT_COLUMNS[: len(task.text)], pa.string())
    label = pa.string() if task.classes else pa.float64()
    return pa.schema({"row": pa.int64(), **texts, "label": label, "group": pa.int64()})
