"""The manifest: what a record set holds, and how it was made."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from tfbert.buckets.copies import recalled
from tfbert.files import sha256
from tfbert.folders import FolderFormat
from tfbert.records.masking import Masking
from tfbert.stored import read_versioned, require_keys, write_versioned
from tfbert.tasks import SPLITS, Task
from tfbert.text.features import Layout
from tfbert.text.vocabulary_files import vocabulary_file

MANIFEST_FILE = "manifest.json"
_FORMAT, _VERSION = "record set", 2

Purpose = Literal["finetuning", "pretraining"]


@dataclass(frozen=True)
class SplitEntry:
    source: str  # the name of the file that the rows came from
    records: int
    truncated: int
    leaked: int  # rows with a copy in train; 0 for train itself
    shards: dict[str, str]  # file name to SHA-256
    rows_sha256: str | None = None  # of SPLIT.parquet, in fine-tuning records
    documents: int | None = None  # in pretraining records
    random_next: int | None = None  # records whose second text is a random one
    rows: int | None = field(default=None, metadata={"since": 2})  # if a row has several records


@dataclass(frozen=True)
class TaskEntry:
    task: Task
    unlabelled_rows: int
    splits: dict[str, SplitEntry]
    warnings: tuple[str, ...] = field(default=(), metadata={"since": 2})  # about the data

    def checksums(self) -> dict[Path, str]:
        """The SHA-256 of each of the task's files, by its path in the record set."""
        files: dict[str, str] = {}
        for split, part in self.splits.items():
            files |= part.shards
            files |= {f"{split}.parquet": part.rows_sha256} if part.rows_sha256 else {}
        return {Path(self.task.name, name): checksum for name, checksum in files.items()}


@dataclass(frozen=True)
class PretrainingRecipe:
    masking: Masking
    next_sentence: bool
    dupe_factor: int
    short_seq_prob: float


@dataclass(frozen=True)
class Manifest:
    dataset: str
    description: str
    layout: Layout
    do_lower_case: bool
    split_by: str
    random_seed: int
    tasks: tuple[TaskEntry, ...]
    purpose: Purpose
    pretraining: PretrainingRecipe | None
    vocab_sha256: str = field(default="", metadata={"since": 2})

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(f"{e.task.name}: {message}" for e in self.tasks for message in e.warnings)


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_versioned(folder / MANIFEST_FILE, _FORMAT, _VERSION, asdict(manifest))


def read_manifest(folder: Path) -> Manifest:
    manifest = read_versioned(path := folder / MANIFEST_FILE, _FORMAT, _VERSION, Manifest)
    for index, entry in enumerate(manifest.tasks):
        require_keys(path, f"tasks[{index}].splits", entry.splits, SPLITS)
    return manifest


def _names(folder: Path) -> list[str | Path]:
    files = (name for entry in read_manifest(folder).tasks for name in entry.checksums())
    return [vocabulary_file(folder).name, *files]


RECORD_SET_FOLDER = FolderFormat(MANIFEST_FILE, _names)


def records_of_run(settings: Mapping[str, Any], fingerprints: Mapping[str, str]) -> Path | None:
    """The record set that a run with these trained on, if it is still where it was."""
    manifest = Path(recalled(settings.get("records", "")), MANIFEST_FILE)
    is_same = manifest.is_file() and sha256(manifest) == fingerprints.get("records")
    return manifest.parent if is_same else None
