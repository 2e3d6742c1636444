"""The manifest: what a record set holds and how it was made, as it is stored and as it is told."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from tfbert.io.console import say, warn
from tfbert.io.files import FolderFormat, sha256, vocabulary_file
from tfbert.io.remote import stored_path
from tfbert.io.stored import read_versioned, require_keys, write_versioned
from tfbert.kinds import kind_of
from tfbert.runtime.config import SPLITS, Task
from tfbert.runtime.errors import counted
from tfbert.runtime.features import Layout

RECORDS_FOLDER = Path("records")
MANIFEST_FILE, POOL_FILE = "manifest.json", "unlabelled.parquet"

Purpose = Literal["finetuning", "pretraining"]

_FAR_FROM_A_HALF = 0.1
_NOTABLE_LEAK = 0.02  # published splits often have less, and it moves a score by less still


@dataclass(frozen=True)
class Masking:
    max_predictions_per_seq: int
    masked_lm_prob: float = 0.15
    do_whole_word_mask: bool = False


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
    rows: int | None = None  # if a row has several records
    unit: str = "row"  # what the number of a row's place counts, such as the file's lines


@dataclass(frozen=True)
class PoolEntry:
    """What teaches beside the labels."""

    rows: int  # unlabelled
    sha256: str
    descriptions: dict[str, str]  # by class
    has_labels: bool  # or else the train rows are the classes' names


@dataclass(frozen=True)
class TaskEntry:
    task: Task
    unlabelled_rows: int
    splits: dict[str, SplitEntry]
    warnings: tuple[str, ...] = ()  # about the data
    pool: PoolEntry | None = None

    def checksums(self) -> dict[Path, str]:
        """The SHA-256 of each of the task's files, by its path in the record set."""
        files = {POOL_FILE: self.pool.sha256} if self.pool else {}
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
    vocab_sha256: str

    @property
    def warnings(self) -> tuple[str, ...]:
        named = len(self.tasks) > 1
        return tuple(f"{e.task.name}: " * named + each for e in self.tasks for each in e.warnings)


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_versioned(folder / MANIFEST_FILE, "record set", asdict(manifest))


def read_manifest(folder: Path) -> Manifest:
    manifest = read_versioned(path := folder / MANIFEST_FILE, "record set", Manifest)
    for index, entry in enumerate(manifest.tasks):
        require_keys(path, f"tasks[{index}].splits", entry.splits, SPLITS)
    return manifest


def _record_set_files(folder: Path) -> list[str | Path]:
    files = (name for entry in read_manifest(folder).tasks for name in entry.checksums())
    return [vocabulary_file(folder).name, *files]


RECORD_SET_FOLDER = FolderFormat(MANIFEST_FILE, _record_set_files)


def records_of_run(settings: Mapping[str, Any], fingerprints: Mapping[str, str]) -> Path | None:
    """The record set that a run with these trained on, if it is still where it was."""
    manifest = Path(stored_path(settings.get("records", "")), MANIFEST_FILE)
    is_same = manifest.is_file() and sha256(manifest) == fingerprints.get("records")
    return manifest.parent if is_same else None


def print_counts(manifest: Manifest) -> None:
    for entry in manifest.tasks:
        task, splits = entry.task, entry.splits
        if manifest.pretraining:
            contents = counted(sum(split.documents or 0 for split in splits.values()), "document")
        else:
            contents = kind_of(task).describe(task)
        rows = {split: splits[split].rows or splits[split].records for split in SPLITS}
        sizes = ", ".join(f"{count:,} {split}" for split, count in rows.items())
        cut = sum(split.truncated for split in splits.values())
        length = manifest.layout.max_seq_length
        rest = f"records; {cut:,} cut to {length} tokens"
        if splits["train"].rows is not None:
            windows = counted(sum(split.records for split in splits.values()), "window")
            rest = f"rows, in {windows} of up to {length} tokens"
        say(f"The {task.title} ({contents}): {sizes} {rest}.")
        if entry.pool and not entry.pool.has_labels:
            texts = counted(entry.pool.rows, "unlabelled text")
            say(f"The {task.title} has no labels. It learns from its classes' names and {texts}.")
            continue
        if entry.pool and entry.pool.rows:
            say(f"The {task.title} also learns from {counted(entry.pool.rows, 'unlabelled text')}.")

        for split, loss in (("dev", "choose the best weights"), ("test", "have a test score")):
            if not splits[split].records and (split == "dev" or not manifest.pretraining):
                say(f"The {task.title} has an empty {split} split, so it will not {loss}.")
            leaked = splits[split].leaked
            if leaked and split not in task.later_splits:
                tell = warn if leaked > _NOTABLE_LEAK * rows[split] else say
                effect = "flatters" if manifest.split_by == "row" else "finetune leaves out of"
                some = f"{counted(leaked, f'{split} row')} of {rows[split]:,}"
                tell(task.about(f"train holds a copy of {some}, which {effect} the {split} score."))
        if manifest.pretraining and manifest.pretraining.next_sentence:
            _print_random_share(entry, manifest.pretraining)
    for message in manifest.warnings:
        warn(message)


def _print_random_share(entry: TaskEntry, recipe: PretrainingRecipe) -> None:
    name, train = entry.task.name, entry.splits["train"]
    share = (train.random_next or 0) / train.records
    say(f"{name}: {share:.1%} of the train records have a random next sentence.")
    chance = 1.5 / math.sqrt(train.records)  # three standard errors
    if abs(share - 0.5) <= max(_FAR_FROM_A_HALF, chance):
        return
    if share < 0.5:
        cause = "Many documents have the same sentences, so a random one is often the true next."
    elif train.truncated > 0.9 * train.records:
        cause = "Many sentences fill a record by themselves, and such a one has no true next."
    else:
        each = train.records / recipe.dupe_factor / (train.documents or 1)
        cause = (
            f"The documents are short ({each:.1f} records each), and a document of one sentence, "
            "or a last sentence that is left over, has no true next."
        )
    warn(
        f"{name}: the share of random second texts is far from a half, so NSP can do well by "
        f"guessing. {cause} For MLM alone, add --next_sentence false."
    )
