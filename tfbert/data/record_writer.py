"""Writing a task's fine-tuning records, with the official features, and the rows beside them."""

import pickle
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow.dataset import dataset
from pyarrow.parquet import ParquetWriter

from tfbert.data.examples import RowsWithTexts, by_column, row_names, texts_of
from tfbert.data.manifest import (
    MANIFEST_FILE,
    POOL_FILE,
    Manifest,
    PoolEntry,
    SplitEntry,
    TaskEntry,
    read_manifest,
)
from tfbert.data.record_set import RecordSet, open_record_set, stored_vocabulary
from tfbert.data.splits import TaskRows
from tfbert.data.tables.table import CHUNK_ROWS, Table
from tfbert.data.tfrecords import ShardWriter, serialize
from tfbert.data.unlabelled import Pool
from tfbert.io.console import progress
from tfbert.io.files import sha256
from tfbert.kinds import kind_of
from tfbert.kinds.base import LabelFeature
from tfbert.runtime.cells import Arrays, as_array, as_column, objects, taken
from tfbert.runtime.config import SPLITS, text_columns
from tfbert.runtime.decoding import Encoded
from tfbert.runtime.errors import TfbertError, counted
from tfbert.runtime.features import Layout
from tfbert.runtime.pipeline import UnknownTokens
from tfbert.runtime.tokenizer import cleaned, tokenizer_for
from tfbert.runtime.vocabulary import Vocabulary

_MUCH_CUT, _MOST_ROWS = 1 / 3, 0.95


def write_task(
    folder: Path, rows: TaskRows, vocabulary: Vocabulary, layout: Layout, positions: int | None
) -> TaskEntry:
    """Each split keeps the order of its file. `positions` are the model's, if it is known."""
    task, kind, length = rows.task, kind_of(rows.task), layout.max_seq_length
    tokenizer, label = tokenizer_for(vocabulary, task.clean), kind.label_feature(task, length)
    unknown, lengths = UnknownTokens(vocabulary), {split: [np.zeros(0, int)] for split in SPLITS}
    counts, lost = Counter[str](), defaultdict(list)

    def encode(chunk: RowsWithTexts) -> list[tuple[pd.DataFrame, Encoded, np.ndarray]]:
        """Each split's part."""
        frame, found = chunk[0].assign(**by_column(chunk[1])), []
        for places in frame.groupby("split").indices.values():
            labels = as_array((part := frame.iloc[places])["label_id"])
            texts = kind.as_labelled(taken(chunk[1], places), labels)
            encoded = kind.encode(task, tokenizer, texts, layout)
            found.append((part, encoded, kind.targets(task, tokenizer, encoded, labels)))
        return found

    folder.mkdir()
    # A shard's name has their number, which is known only at the end. Until then they wait on disk.
    with TemporaryFile(dir=folder) as spool, ExitStack() as stack:
        advance = stack.enter_context(progress(f"Writing {task.name}", len(rows.frame)))
        keep_rows, spooled = stack.enter_context(_row_files(folder, rows)), []
        for part, encoded, targets in chain.from_iterable(map(encode, rows.chunks())):
            split = part["split"].iloc[0]
            features = encoded.features._asdict() | _label_features(label, targets)
            features |= kind.other_features(counts[split], len(targets))
            pickle.dump(serialize(features), spool)
            keep_rows(split, part)
            spooled.append(split)
            counts[split] += len(targets)
            lengths[split].append(encoded.lengths)
            unknown.add(encoded.texts, encoded.tokens)
            for example, note in kind.lost_labels(encoded, targets).items():
                lost[part["table"].iloc[example], note].append(part["row"].iloc[example])
            advance(len(part), "")
        spool.seek(0)
        shards = {split: ShardWriter(folder, split, counts[split]) for split in SPLITS}
        for split in spooled:
            shards[split].write(pickle.load(spool))

    needed = {split: np.concatenate(parts) for split, parts in lengths.items()}
    in_split = {split: rows.frame["split"] == split for split in SPLITS}
    splits = {
        split: SplitEntry(
            rows.source(split).path.name,
            counts[split],
            truncated=int((needed[split] > length).sum()),
            leaked=int(rows.frame["leaked"][in_split[split]].sum()),
            shards=shards[split].checksums,
            rows_sha256=sha256(folder / f"{split}.parquet"),
            rows=int(in_split[split].sum()) if kind.has_windows else None,
            unit=rows.source(split).unit,
        )
        for split in SPLITS
    }
    warnings = [*unknown.warnings(), *rows.warnings]
    warnings += truncation_warnings(np.concatenate(list(needed.values())), length, positions)
    for (table, note), places in lost.items():
        names = row_names(rows.tables[table], sorted(places))
        warnings.append(f"In {counted(len(places), 'row')} ({names}), {note}.")
    pool = _write_pool(folder / POOL_FILE, rows.pool) if rows.pool else None
    return TaskEntry(task, rows.unlabelled, splits, tuple(warnings), pool)


def _write_pool(path: Path, pool: Pool) -> PoolEntry:
    pd.DataFrame(by_column(pool.texts), dtype=str).to_parquet(path, index=False)
    return PoolEntry(len(pool.texts[0]), sha256(path), dict(pool.descriptions), pool.has_labels)


def _label_features(label: LabelFeature, targets: np.ndarray) -> Arrays:
    targets = targets.astype(label.dtype)
    if isinstance(label.name, str):
        return {label.name: targets}
    return dict(zip(label.name, targets.T, strict=True))


@contextmanager
def _row_files(folder: Path, rows: TaskRows) -> Iterator[Callable[[str, pd.DataFrame], None]]:
    """Yields a function that adds some rows, with their texts, to a split's Parquet file."""
    texts = dict.fromkeys(text_columns(len(rows.task.text)), pa.string())
    label = pa.infer_type(rows.frame["label"].tolist())  # of all, as the first may be empty lists
    groups = {name: pa.int64() for name in ("group", "block") if name in rows.frame}
    groups |= {"chosen": pa.bool_()} if "chosen" in rows.frame else {}
    schema = pa.schema({"row": pa.int64(), **texts, "label": label, **groups})
    with ExitStack() as stack:
        files = {
            split: stack.enter_context(ParquetWriter(folder / f"{split}.parquet", schema))
            for split in SPLITS
        }
        yield lambda split, part: files[split].write(pa.table(dict(part[schema.names]), schema))


def truncation_warnings(needed: np.ndarray, length: int, positions: int | None) -> list[str]:
    """`needed` is the length that each record would have in full."""
    if (share := float(np.mean(needed > length))) <= _MUCH_CUT:
        return []
    enough = -(-int(np.quantile(needed, _MOST_ROWS, method="higher")) // 8) * 8
    cut = f"{share:.0%} of the rows are cut to {length} tokens."
    if positions is None or enough <= positions:
        return [f"{cut} --max_seq_length {enough} would fit {np.mean(needed <= enough):.0%} whole."]
    if length < positions:
        whole = np.mean(needed <= positions)
        most = f"--max_seq_length {positions}, the model's most,"
        return [f"{cut} {most} would fit {whole:.0%} whole."]
    return [f"{cut} That is the model's most, and they need {enough:,}. Consider splitting them."]


# --- A record set's own rows, from which it can be made again for another tokenizer or length


_OF_THE_TOKENS = ("[UNK]", "--max_seq_length")  # such warnings do not hold for another tokenizer


@dataclass(frozen=True)
class StoredRows(TaskRows):
    """Their frame has the texts too."""

    def chunks(self) -> Iterator[RowsWithTexts]:
        for start in range(0, len(self.frame), CHUNK_ROWS):
            yield (part := self.frame.iloc[start : start + CHUNK_ROWS]), texts_of(part)


def is_record_set(data: object) -> bool:
    return isinstance(data, str | Path) and Path(data, MANIFEST_FILE).is_file()


def stored_rows(path: Path) -> tuple[Manifest, list[TaskRows]]:
    if (manifest := read_manifest(path)).pretraining:
        raise TfbertError(f"{path} holds pretraining records, without texts. Give --data those.")
    records = open_record_set(path, stored_vocabulary(path))
    return manifest, [_stored_task_rows(records, entry) for entry in manifest.tasks]


def _stored_task_rows(records: RecordSet, entry: TaskEntry) -> StoredRows:
    task, parts = entry.task, []
    for split in (split for split in SPLITS if entry.splits[split].records):
        table = dataset(records.path / task.name / f"{split}.parquet").to_table()
        added = {"label": objects(table["label"].to_pylist()), "split": split, "table": split}
        label_ids = as_column(records.labels(split, task))
        parts.append(table.to_pandas().assign(**added, label_id=label_ids))
    frame = pd.concat(parts, ignore_index=True)
    frame["leaked"] = (frame["split"] != "train") & frame["group"].isin(parts[0]["group"])
    tables = {
        s: Table(Path(e.source), e.unit, [], lambda: iter(())) for s, e in entry.splits.items()
    }
    warnings = tuple(w for w in entry.warnings if not any(part in w for part in _OF_THE_TOKENS))
    pool = records.pool(task) if entry.pool else None
    return StoredRows(task, tables, frame, entry.unlabelled_rows, warnings, "", pool)


def train_samples(path: Path, count: int) -> list[list[str]]:
    """For each task, the texts of up to so many train rows, from all over the split."""
    samples = []
    for entry in read_manifest(path).tasks:
        table = dataset(path / entry.task.name / "train.parquet")
        chosen = np.unique(np.linspace(0, table.count_rows() - 1, count).astype(int))
        rows = table.take(chosen, columns=list(text_columns(len(entry.task.text)))).to_pandas()
        if entry.pool:
            rows = pd.concat([rows, pd.read_parquet(path / entry.task.name / POOL_FILE)[:count]])
        samples.append([t for column in texts_of(rows) for t in cleaned(column, entry.task.clean)])
    return samples
