"""Writing a task's fine-tuning records, with the official features, and their rows."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from tfbert.console import progress
from tfbert.datasets.rows import TaskRows
from tfbert.files import sha256
from tfbert.kinds import kind_of
from tfbert.kinds.interface import LabelFeature
from tfbert.records.manifest import SplitEntry, TaskEntry
from tfbert.records.serializing import serialize
from tfbert.records.shards import ShardWriter
from tfbert.tables.arrays import as_array
from tfbert.tasks import SPLITS, TEXT_COLUMNS, Texts
from tfbert.text.coverage import UnknownTokens, truncation_warnings
from tfbert.text.features import Layout, full_lengths, lay_out
from tfbert.text.graph.wordpiece import fast_tokenizer
from tfbert.text.tokenizer import Tokens
from tfbert.text.vocabulary import Vocabulary
from tfbert.threads import CORES, prefetch

_Encoded = tuple[pd.DataFrame, Texts, list[Tokens], list[bytes]]


def write_task(
    folder: Path, rows: TaskRows, vocabulary: Vocabulary, layout: Layout, positions: int | None
) -> TaskEntry:
    """Each split keeps the order of its file. `positions` are the model's, if it is known."""
    task, tokenizer = rows.task, fast_tokenizer(vocabulary, rows.task.clean)
    label = kind_of(task).label_feature(task, layout.max_seq_length)
    counts, truncated = Counter(rows.frame["split"]), Counter[str]()
    unknown, needed = UnknownTokens(vocabulary), []

    def encode(chunk: tuple[pd.DataFrame, Texts]) -> _Encoded:
        part, texts = chunk
        tokens = list(map(tokenizer, texts))
        features, cut = lay_out(tokens, vocabulary, layout)
        labels: np.ndarray = as_array(part["label_id"]).astype(label.dtype)
        extras = label_features(label, labels) | {"is_real_example": np.ones(len(part), np.int64)}
        part = part.assign(cut=cut, **dict(zip(TEXT_COLUMNS, texts, strict=False)))
        return part, texts, tokens, serialize(features._asdict() | extras)

    folder.mkdir()
    shards = {split: ShardWriter(folder, split, counts[split]) for split in SPLITS}
    with ExitStack() as stack:
        advance = stack.enter_context(progress(f"Writing {task.name}", counts.total()))
        keep = stack.enter_context(row_files(folder, rows))
        for part, texts, tokens, records in prefetch(encode, rows.chunks(), CORES):
            unknown.add(texts, tokens)
            needed.append(full_lengths(tokens, layout))
            for split, own in part.groupby("split").indices.items():
                shards[split].write([records[n] for n in own])
                keep(split, part.iloc[own])
                truncated[split] += int(part["cut"].iloc[own].sum())
            advance(len(part), "")

    splits = split_entries(folder, rows, shards, counts, truncated)
    cuts = truncation_warnings(np.concatenate(needed), layout.max_seq_length, positions)
    return TaskEntry(task, rows.unlabelled, splits, (*unknown.warnings(), *rows.warnings, *cuts))


def label_features(label: LabelFeature, labels: np.ndarray) -> dict[str, np.ndarray]:
    if isinstance(label.name, str):
        return {label.name: labels}
    return dict(zip(label.name, labels.T, strict=True))


@contextmanager
def row_files(folder: Path, rows: TaskRows) -> Iterator[Callable[[str, pd.DataFrame], None]]:
    """Yields a function that adds some rows, with their texts, to a split's Parquet file."""
    texts = dict.fromkeys(TEXT_COLUMNS[: len(rows.task.text)], pa.string())
    label = pa.infer_type(rows.frame["label"].tolist())  # of all, as the first may be empty lists
    schema = pa.schema({"row": pa.int64(), **texts, "label": label, "group": pa.int64()})
    with ExitStack() as stack:
        files = {
            split: stack.enter_context(ParquetWriter(folder / f"{split}.parquet", schema))
            for split in SPLITS
        }
        yield lambda split, part: files[split].write(pa.table(dict(part[schema.names]), schema))


def split_entries(
    folder: Path,
    rows: TaskRows,
    shards: Mapping[str, ShardWriter],
    records: Counter[str],
    truncated: Counter[str],
) -> dict[str, SplitEntry]:
    leaked = Counter(rows.frame["split"][rows.frame["leaked"]])
    return {
        split: SplitEntry(
            rows.source(split),
            records[split],
            truncated[split],
            leaked[split],
            shards[split].checksums,
            sha256(folder / f"{split}.parquet"),
        )
        for split in SPLITS
    }
