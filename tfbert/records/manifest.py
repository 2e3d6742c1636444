"""The manifest: what a record set holds, and how it was made."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from tfbert.files import read_versioned, write_versioned
from tfbert.records.masking import Masking
from tfbert.tasks import Task
from tfbert.text.features import Layout

MANIFEST_FILE = "manifest.json"
_FORMAT, _VERSION = "record set", 1

Purpose = Literal["finetuning", "pretraining"]


@dataclass(frozen=True)
class SplitEntry:
    source: str  # the name of the file that the rows came from
    records: int
    truncated: int
    leaked: int  # records with a copy in train; 0 for train itself
    shards: dict[str, str]  # file name to SHA-256
    rows_sha256: str | None = None  # of SPLIT.parquet, in fine-tuning records
    documents: int | None = None  # in pretraining records
    random_next: int | None = None  # records whose second text is a random one


@dataclass(frozen=True)
class TaskEntry:
    task: Task
    unlabelled_rows: int
    splits: dict[str, SplitEntry]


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


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_versioned(folder / MANIFEST_FILE, _FORMAT, _VERSION, asdict(manifest))


def read_manifest(folder: Path) -> Manifest:
    fields = read_versioned(folder / MANIFEST_FILE, _FORMAT, _VERSION)
    tasks = tuple(
        TaskEntry(
            Task.from_json(entry["task"]),
            entry["unlabelled_rows"],
            {name: SplitEntry(**split) for name, split in entry["splits"].items()},
        )
        for entry in fields.pop("tasks")
    )
    if recipe := fields["pretraining"]:
        fields["pretraining"] = PretrainingRecipe(Masking(**recipe.pop("masking")), **recipe)
    return Manifest(layout=Layout(**fields.pop("layout")), tasks=tasks, **fields)
