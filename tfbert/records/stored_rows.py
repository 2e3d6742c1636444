"""A record set's own rows, from which it can be made again for another tokenizer or length."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from pyarrow.dataset import dataset

from tfbert.datasets.examples import texts_of
from tfbert.datasets.rows import TaskRows
from tfbert.errors import TfbertError
from tfbert.records.manifest import MANIFEST_FILE, Manifest, TaskEntry, read_manifest
from tfbert.records.record_set import RecordSet, open_record_set, own_vocabulary
from tfbert.tables.arrays import as_column, objects
from tfbert.tables.table import CHUNK_ROWS, Table
from tfbert.tasks import SPLITS, TEXT_COLUMNS, Texts
from tfbert.text.cleanup import cleaned

_OF_THE_TOKENS = ("[UNK]", "--max_seq_length")  # such warnings do not hold for another tokenizer


@dataclass(frozen=True)
class StoredRows(TaskRows):
    """Their frame has the texts too."""

    sources: dict[str, str] = field(default_factory=dict)

    def source(self, split: str) -> str:
        return self.sources[split]

    def chunks(self) -> Iterator[tuple[pd.DataFrame, Texts]]:
        for start in range(0, len(self.frame), CHUNK_ROWS):
            yield (part := self.frame.iloc[start : start + CHUNK_ROWS]), texts_of(part)


def is_record_set(data: object) -> bool:
    return isinstance(data, str | Path) and Path(data, MANIFEST_FILE).is_file()


def stored_rows(path: Path) -> tuple[Manifest, list[TaskRows]]:
    if (manifest := read_manifest(path)).pretraining:
        raise TfbertError(
            f"{path} holds pretraining records, which keep no texts. Give --data those."
        )
    records = open_record_set(path, own_vocabulary(path))
    return manifest, [_rows(records, entry) for entry in manifest.tasks]


def _rows(records: RecordSet, entry: TaskEntry) -> StoredRows:
    task, parts = entry.task, []
    for split in (split for split in SPLITS if entry.splits[split].records):
        table = dataset(records.path / task.name / f"{split}.parquet").to_table()
        own = {"label": objects(table["label"].to_pylist()), "split": split, "table": split}
        parts.append(
            table.to_pandas().assign(**own, label_id=as_column(records.labels(split, task)))
        )
    frame = pd.concat(parts, ignore_index=True)
    frame["leaked"] = (frame["split"] != "train") & frame["group"].isin(parts[0]["group"])
    sources = {split: part.source for split, part in entry.splits.items()}
    tables = {s: Table(Path(name), "row", [], lambda: iter(())) for s, name in sources.items()}
    warnings = tuple(w for w in entry.warnings if not any(part in w for part in _OF_THE_TOKENS))
    return StoredRows(task, tables, frame, entry.unlabelled_rows, warnings, sources)


def train_samples(path: Path, count: int) -> list[list[str]]:
    """For each task, the texts of up to so many train rows, from all over the split."""
    samples = []
    for entry in read_manifest(path).tasks:
        table = dataset(path / entry.task.name / "train.parquet")
        chosen = np.unique(np.linspace(0, table.count_rows() - 1, count).astype(int))
        rows = table.take(chosen, columns=list(TEXT_COLUMNS[: len(entry.task.text)])).to_pandas()
        samples.append([t for column in texts_of(rows) for t in cleaned(column, entry.task.clean)])
    return samples
