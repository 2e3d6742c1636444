"""Writes a task's fine-tuning records, with the official features, and the rows beside them."""

import math
import pickle
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from tfbert.data.records.manifest import POOL_FILE, PoolEntry, SplitEntry, TaskEntry
from tfbert.data.records.row_files import key_by_column, name_row_file
from tfbert.data.records.row_weights import count_windows
from tfbert.data.records.serialization import serialize
from tfbert.data.records.shards import ShardWriter
from tfbert.data.rows.labelled import name_rows
from tfbert.data.splitting.task_rows import TaskRows
from tfbert.data.unlabelled import Pool
from tfbert.io.console import progress
from tfbert.io.files import sha256
from tfbert.kinds import kind_of
from tfbert.kinds.base import LabelFeature
from tfbert.runtime.arrays import Arrays, column_to_array
from tfbert.runtime.choices import SPLITS
from tfbert.runtime.decoder import Encoded
from tfbert.runtime.errors import counted
from tfbert.runtime.layout import Layout
from tfbert.runtime.task import Task
from tfbert.runtime.texts import name_text_columns, select_texts
from tfbert.runtime.tokenizer import build_tokenizer
from tfbert.runtime.unknown_tokens import UnknownTokens
from tfbert.runtime.vocabulary import Vocabulary

_MAX_HARMLESS_TRUNCATED_SHARE = 1 / 3
_SHARE_TO_FIT = 0.95  # of the rows, which a suggested length keeps whole

# The columns that a row file has wherever the task's rows have them.
_OPTIONAL_COLUMN_TYPES = {
    "group": pa.int64(),
    "block": pa.int64(),
    "chosen": pa.bool_(),
    "weight": pa.float64(),
}


@dataclass(frozen=True)
class _Batch:
    """Some encoded rows of one split."""

    split: str
    rows: pd.DataFrame  # with their texts
    encoded: Encoded
    targets: np.ndarray  # the labels as records hold them, with a row for each record


class _Statistics:
    """What the manifest says of a task's records, gathered while they are written."""

    def __init__(self, task: Task, vocabulary: Vocabulary) -> None:
        self._kind = kind_of(task)
        self._lengths = {split: [np.zeros(0, int)] for split in SPLITS}
        self.record_counts = Counter[str]()  # by split
        self.unknown_tokens = UnknownTokens(vocabulary)
        # The places of the rows whose labels no record holds in full, by table and by reason.
        self.lost_labels: dict[tuple[str, str], list[int]] = defaultdict(list)

    def add(self, batch: _Batch) -> None:
        self.record_counts[batch.split] += len(batch.targets)
        self._lengths[batch.split].append(batch.encoded.full_lengths)
        self.unknown_tokens.add(batch.encoded.texts, batch.encoded.tokens)
        for index, reason in self._kind.find_lost_labels(batch.encoded, batch.targets).items():
            table = batch.rows["table"].iloc[index]
            self.lost_labels[table, reason].append(batch.rows["row"].iloc[index])

    def get_full_lengths(self, split: str) -> np.ndarray:
        """Returns the length that each of the split's records would have without truncation."""
        return np.concatenate(self._lengths[split])


def write_task(
    folder: Path, rows: TaskRows, vocabulary: Vocabulary, layout: Layout, positions: int | None
) -> TaskEntry:
    """Writes a task's shards and row files into a new folder, and returns its manifest entry.

    Each split keeps the order of its table. `positions` is the longest sequence that the model
    takes, if that is known.
    """
    task = rows.task
    statistics = _Statistics(task, vocabulary)
    folder.mkdir()
    # A shard's name has the number of shards, which is known only at the end. Until then, the
    # records wait on disk.
    with (
        TemporaryFile(dir=folder) as spool,
        progress(f"Writing {task.name}", len(rows.frame)) as advance,
        _open_row_files(folder, rows) as row_files,
    ):
        for batch in _encode_batches(rows, vocabulary, layout):
            records_before = statistics.record_counts[batch.split]
            features = _build_features(task, batch, layout, records_before=records_before)
            pickle.dump((batch.split, serialize(features)), spool)
            _append_rows(row_files[batch.split], batch.rows)
            statistics.add(batch)
            advance(len(batch.rows), "")
        shards = _write_shards(folder, spool, statistics.record_counts)

    splits = {}
    for split in SPLITS:
        in_split = rows.frame["split"] == split
        splits[split] = SplitEntry(
            source=rows.source(split).path.name,
            records=statistics.record_counts[split],
            truncated=int((statistics.get_full_lengths(split) > layout.max_seq_length).sum()),
            leaked=int(rows.frame["leaked"][in_split].sum()),
            shards=shards[split].checksums,
            rows_sha256=sha256(folder / name_row_file(split)),
            rows=int(in_split.sum()) if kind_of(task).has_windows else None,
            unit=rows.source(split).unit,
        )
    return TaskEntry(
        task=task,
        unlabelled_rows=rows.unlabelled,
        splits=splits,
        warnings=_collect_warnings(rows, statistics, layout.max_seq_length, positions=positions),
        pool=_write_pool(folder / POOL_FILE, rows.pool) if rows.pool else None,
    )


def _encode_batches(rows: TaskRows, vocabulary: Vocabulary, layout: Layout) -> Iterator[_Batch]:
    """Reads the texts a chunk at a time, and yields a batch for each split in each chunk."""
    task = rows.task
    kind = kind_of(task)
    tokenizer = build_tokenizer(vocabulary, task.clean)
    for chunk, texts in rows.chunks():
        chunk = chunk.assign(**key_by_column(texts))
        for split, indices in chunk.groupby("split").indices.items():
            split_rows = chunk.iloc[indices]
            labels = column_to_array(split_rows["label_id"])
            split_texts = kind.align_texts(select_texts(texts, indices), labels)
            encoded = kind.encode(task, tokenizer, split_texts, layout)
            targets = kind.build_targets(task, tokenizer, encoded, labels)
            if kind.has_windows:
                split_rows = split_rows.assign(windows=count_windows(encoded))
            yield _Batch(split=str(split), rows=split_rows, encoded=encoded, targets=targets)


def _build_features(task: Task, batch: _Batch, layout: Layout, records_before: int) -> Arrays:
    kind = kind_of(task)
    label = kind.get_label_feature(task, layout.max_seq_length)
    features = batch.encoded.features._asdict()
    features |= _build_label_features(label, batch.targets)
    features |= kind.build_extra_features(records_before, len(batch.targets))
    return features


def _build_label_features(label: LabelFeature, targets: np.ndarray) -> Arrays:
    targets = targets.astype(label.dtype)
    if isinstance(label.name, str):
        return {label.name: targets}
    return dict(zip(label.name, targets.T, strict=True))


def _write_shards(
    folder: Path, spool: IO[bytes], record_counts: Counter[str]
) -> dict[str, ShardWriter]:
    """Copies the records that were just written to `spool` into each split's shards."""
    shards = {split: ShardWriter(folder, split, record_counts[split]) for split in SPLITS}
    end = spool.tell()
    spool.seek(0)
    while spool.tell() < end:
        split, records = pickle.load(spool)
        shards[split].write(records)
    return shards


@contextmanager
def _open_row_files(folder: Path, rows: TaskRows) -> Iterator[dict[str, ParquetWriter]]:
    """Opens a Parquet file for each split, with the columns that `row_files.py` describes."""
    types = {"row": pa.int64()}
    types |= dict.fromkeys(name_text_columns(len(rows.task.text)), pa.string())
    # From all labels, as the first may be empty lists.
    types["label"] = pa.infer_type(rows.frame["label"].tolist())
    for name, column_type in _OPTIONAL_COLUMN_TYPES.items():
        if name in rows.frame:
            types[name] = column_type
    if "weight" in types and kind_of(rows.task).has_windows:
        types["windows"] = pa.int64()
    with ExitStack() as stack:
        files = {}
        for split in SPLITS:
            file = ParquetWriter(folder / name_row_file(split), pa.schema(types))
            files[split] = stack.enter_context(file)
        yield files


def _append_rows(file: ParquetWriter, rows: pd.DataFrame) -> None:
    columns = {name: rows[name] for name in file.schema.names}
    file.write(pa.table(columns, file.schema))


def _write_pool(path: Path, pool: Pool) -> PoolEntry:
    pd.DataFrame(key_by_column(pool.texts), dtype=str).to_parquet(path, index=False)
    return PoolEntry(
        rows=len(pool.texts[0]),
        sha256=sha256(path),
        descriptions=dict(pool.descriptions),
        has_labels=pool.has_labels,
    )


def _collect_warnings(
    rows: TaskRows, statistics: _Statistics, length: int, positions: int | None
) -> tuple[str, ...]:
    full_lengths = np.concatenate([statistics.get_full_lengths(split) for split in SPLITS])
    warnings = [*statistics.unknown_tokens.warnings(), *rows.warnings]
    warnings += check_truncation(full_lengths, length, positions)
    for (table, reason), places in statistics.lost_labels.items():
        names = name_rows(rows.tables[table], sorted(places))
        warnings.append(f"In {counted(len(places), 'row')} ({names}), {reason}.")
    return tuple(warnings)


def check_truncation(full_lengths: np.ndarray, length: int, positions: int | None) -> list[str]:
    """Returns a warning, with a better length, if many records are truncated to `length`.

    `positions` is the longest sequence that the model takes, if that is known.
    """
    truncated_share = float(np.mean(full_lengths > length))
    if truncated_share <= _MAX_HARMLESS_TRUNCATED_SHARE:
        return []
    needed = int(np.quantile(full_lengths, _SHARE_TO_FIT, method="higher"))
    suggested = math.ceil(needed / 8) * 8
    if positions is None or suggested <= positions:
        whole_share = np.mean(full_lengths <= suggested)
        advice = f"--max_seq_length {suggested} would fit {whole_share:.0%} whole."
    elif length < positions:
        whole_share = np.mean(full_lengths <= positions)
        advice = (
            f"--max_seq_length {positions}, the model's most, would fit {whole_share:.0%} whole."
        )
    else:
        advice = f"That is the model's most, and they need {suggested:,}. Consider splitting them."
    return [f"{truncated_share:.0%} of the rows are cut to {length} tokens. {advice}"]
