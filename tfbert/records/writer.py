"""Writing a task's fine-tuning records, with the official features, and their rows."""

from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from tfbert.console import progress
from tfbert.datasets.rows import TaskRows
from tfbert.files import sha256
from tfbert.kinds import kind_of
from tfbert.records.manifest import SplitEntry, TaskEntry
from tfbert.records.serializing import serialize
from tfbert.records.shards import ShardWriter
from tfbert.tables.arrays import as_array
from tfbert.tasks import SPLITS, TEXT_COLUMNS, Texts
from tfbert.text.coverage import UnknownTokens, truncation_warnings
from tfbert.text.features import Layout, full_lengths, lay_out
from tfbert.text.graph.wordpiece import GraphWordPiece
from tfbert.text.tokenizer import Tokens
from tfbert.text.vocabulary import Vocabulary
from tfbert.threads import CORES, prefetch

_Encoded = tuple[pd.DataFrame, Texts, list[Tokens], list[bytes]]


def write_task(
    folder: Path, rows: TaskRows, vocabulary: Vocabulary, layout: Layout, positions: int | None
) -> TaskEntry:
    """Each split keeps the order of its file. `positions` are the model's, if it is known."""
    task, tokenizer = rows.task, GraphWordPiece(vocabulary, rows.task.clean)
    label = kind_of(task).label_feature(task, layout.max_seq_length)
    counts, truncated = Counter(rows.frame["split"]), Counter[str]()
    schema, unknown, needed = _schema(rows), UnknownTokens(vocabulary), []

    def encode(chunk: tuple[pd.DataFrame, Texts]) -> _Encoded:
        part, texts = chunk
        tokens = list(map(tokenizer, texts))
        features, cut = lay_out(tokens, vocabulary, layout)
        labels: np.ndarray = as_array(part["label_id"]).astype(label.dtype)
        extras = {label.name: labels, "is_real_example": np.ones(len(part), np.int64)}
        part = part.assign(cut=cut, **dict(zip(TEXT_COLUMNS, texts, strict=False)))
        return part, texts, tokens, serialize(features._asdict() | extras)

    folder.mkdir()
    shards = {split: ShardWriter(folder, split, counts[split]) for split in SPLITS}
    with ExitStack() as stack:
        advance = stack.enter_context(progress(f"Writing {task.name}", counts.total()))
        tables = {
            split: stack.enter_context(ParquetWriter(folder / f"{split}.parquet", schema))
            for split in SPLITS
        }
        for part, texts, tokens, records in prefetch(encode, rows.chunks(), CORES):
            unknown.add(texts, tokens)
            needed.append(full_lengths(tokens))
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
    cuts = truncation_warnings(np.concatenate(needed), layout.max_seq_length, positions)
    return TaskEntry(task, rows.unlabelled, splits, (*unknown.warnings(), *rows.warnings, *cuts))


def _schema(rows: TaskRows) -> pa.Schema:
    texts = dict.fromkeys(TEXT_COLUMNS[: len(rows.task.text)], pa.string())
    label = pa.infer_type(rows.frame["label"].head().tolist())
    return pa.schema({"row": pa.int64(), **texts, "label": label, "group": pa.int64()})
