"""Finding and opening a record set: one of ours, or the files of Google's scripts."""

import hashlib
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pyarrow.dataset import dataset

from tfbert.console import say
from tfbert.datasets.seen import SeenTexts
from tfbert.errors import TfbertError
from tfbert.files import sha256, slug
from tfbert.kinds import kind_of
from tfbert.kinds.options import with_flags
from tfbert.records import bare
from tfbert.records.manifest import MANIFEST_FILE, Manifest, Purpose, read_manifest
from tfbert.records.masking import Masking
from tfbert.records.reader import Records, Shape, scan
from tfbert.settings.windows import OF_RECORDS
from tfbert.stored import altered
from tfbert.tables.arrays import objects
from tfbert.tasks import SPLITS, Task
from tfbert.text.features import Layout
from tfbert.text.vocabulary import Vocabulary
from tfbert.text.vocabulary_files import read_vocabulary, vocabulary_file

RECORDS_FOLDER = Path("records")
_NAMES = {"finetuning": "fine-tuning", "pretraining": "pretraining"}
_MAKE = {"finetuning": "make_records", "pretraining": "make_records --pretraining"}


@dataclass(frozen=True)
class RecordSet:
    path: Path
    name: str
    description: str
    layout: Layout
    masking: Masking | None  # of pretraining records
    vocabulary: Vocabulary
    tasks: tuple[Task, ...]
    splits: dict[str, dict[str, Records]]  # by split, then by task
    fingerprint: str
    has_manifest: bool
    warnings: tuple[str, ...] = ()  # what make_records said of the data
    splits_by_row: bool = False  # so dev and test hold copies of train rows on purpose
    chosen: Mapping[tuple[str, str], np.ndarray] = field(default_factory=dict)  # see `only`
    # Those of the models that a run starts from or learns from, and then with these records' own.
    seen_before: SeenTexts = field(default_factory=SeenTexts)
    seen: SeenTexts = field(default_factory=SeenTexts)

    @property
    def pools(self) -> bool:
        """Whether some task reads one vector for each example."""
        return not all(kind_of(task).windowing for task in self.tasks)

    def has(self, split: str) -> bool:
        return any(map(len, self.splits[split].values()))

    def rows(self, split: str, task: Task, only: np.ndarray | None = None) -> pd.DataFrame:
        """The `row`, `text` (and `text_b`) and `group` of copies of each example, or of some."""
        places, chosen = only, self.chosen.get((split, task.name))
        if chosen is not None:
            places = chosen if only is None else chosen[only]
        if self.has_manifest:
            table = dataset(self.path / task.name / f"{split}.parquet")
            return (table.to_table() if places is None else table.take(places)).to_pandas()
        records = self.splits[split][task.name]
        only = np.arange(len(records)) if only is None else only
        rows = bare.spell_out(records, only, self.vocabulary, len(task.text))
        return rows if places is None else rows.assign(row=places + 1)

    def labels(self, split: str, task: Task) -> np.ndarray:
        """Each example's. Where an example has several records, those do not hold it."""
        if not kind_of(task).windowing:
            return self.splits[split][task.name].labels
        if not self.has_manifest:
            return objects(())
        table = dataset(self.path / task.name / f"{split}.parquet").to_table(["label"])
        return objects(table["label"].to_pylist())[self.chosen.get((split, task.name), slice(None))]

    def only(self, split: str, task: Task, examples: np.ndarray) -> "RecordSet":
        """The same, but that a dev or test split has just these of its examples, in order."""
        if len(examples) == len(self.labels(split, task)):
            return self
        records, key = self.splits[split][task.name], (split, task.name)
        # Scoring cuts an example's windows from its text again, and only counts these.
        if not kind_of(task).windowing or not len(examples):
            records = replace(
                records, places=records.places[examples], labels=records.labels[examples]
            )
        chosen = {
            **self.chosen,
            key: self.chosen[key][examples] if key in self.chosen else examples,
        }
        splits = self.splits | {split: self.splits[split] | {task.name: records}}
        return replace(self, splits=splits, chosen=chosen)

    def with_flags(self, flags: Mapping[str, Any]) -> "RecordSet":
        """The same records, whose tasks have the keys that a job's flags set."""
        tasks = with_flags(self.tasks, flags)
        for key in OF_RECORDS if self.has_manifest else ():
            if [getattr(t, key) for t in tasks] != [getattr(t, key) for t in self.tasks]:
                raise TfbertError(
                    f"{self.path} was made with another --{key}. "
                    "Drop the flag, or give it to make_records."
                )
        return replace(self, tasks=tasks)

    def train_rows(self, task: Task, skip_copies: bool) -> np.ndarray:
        """The train records, or only the first of those that have one text and one label."""
        train = self.splits["train"][task.name]
        labels = train.labels
        # A student's transfer set has soft labels, and no copies.
        if not skip_copies or kind_of(task).windowing or train.soft_labels is not None:
            return np.arange(len(labels))
        keys = pd.DataFrame(labels.reshape(len(labels), -1)).assign(group=self.train_groups(task))
        return np.flatnonzero(~keys.duplicated())

    def train_groups(self, task: Task) -> pd.Series:
        """The `group` of every train record, without the memory that its text takes."""
        if self.has_manifest:
            return pd.read_parquet(self.path / task.name / "train.parquet", columns=["group"]).group
        return self.rows("train", task)["group"]


def find_record_set(given: str | Path | None, purpose: Purpose) -> Path:
    """The path that was given, or else the newest record set for this purpose."""
    if given is not None:
        if not Path(given).exists() and not set(str(given)) & set("*?[,"):
            raise TfbertError(f"{given} does not exist. Check --records, or run {_MAKE[purpose]}.")
        return Path(given)
    manifests = RECORDS_FOLDER.glob(f"[!.]*/{MANIFEST_FILE}")
    for manifest in sorted(manifests, key=lambda path: -path.stat().st_mtime):
        if read_manifest(manifest.parent).purpose == purpose:
            say(f"Using {manifest.parent}, the newest {_NAMES[purpose]} record set.")
            return manifest.parent
    raise TfbertError(
        f"There is no {_NAMES[purpose]} record set in {RECORDS_FOLDER}/. "
        f"Run {_MAKE[purpose]} first, or name one with --records."
    )


def open_record_set(
    path: Path,
    vocabulary: Vocabulary,
    purpose: Purpose = "finetuning",
    model_flags: Sequence[str] = ("--model", "MODEL"),
) -> RecordSet:
    """Opens records for a model with this vocabulary, and checks every one of them."""
    if not (path / MANIFEST_FILE).is_file():
        return _open_bare(path, vocabulary, purpose)
    manifest = read_manifest(path)
    _check_purpose(path, manifest.purpose, purpose)
    _check_files(path, manifest)
    if (own := own_vocabulary(path)) != vocabulary:
        flags = (
            ["--data", str(path)]
            if purpose == "finetuning"
            else ["--pretraining", "--data", "DATA"]
        )
        raise TfbertError(
            f"{path} was made with another vocabulary ({_describe(own)}) than the model's "
            f"({_describe(vocabulary)}). To make it again for this model: "
            + shlex.join(["make_records", *flags, *model_flags])
        )
    masking = manifest.pretraining.masking if manifest.pretraining else None
    length = manifest.layout.max_seq_length
    splits: dict[str, dict[str, Records]] = {split: {} for split in SPLITS}
    for entry in manifest.tasks:
        folder = path / entry.task.name
        shape = Shape(length, kind_of(entry.task).label_feature(entry.task, length))
        if masking:
            shape = Shape(length, predictions=masking.max_predictions_per_seq)
        for split, part in entry.splits.items():
            records = scan([folder / name for name in part.shards], shape, vocabulary)
            if len(records) != part.records:
                fault = f"its {split} shards hold {len(records):,} records, not {part.records:,}"
                raise altered(path / MANIFEST_FILE, fault)
            splits[split][entry.task.name] = records
    return RecordSet(
        path,
        manifest.dataset,
        manifest.description,
        manifest.layout,
        masking,
        vocabulary,
        tuple(entry.task for entry in manifest.tasks),
        splits,
        fingerprint=sha256(path / MANIFEST_FILE),
        has_manifest=True,
        warnings=manifest.warnings,
        splits_by_row=manifest.split_by == "row",
    )


def own_vocabulary(path: Path) -> Vocabulary:
    return read_vocabulary(vocabulary_file(path), read_manifest(path).do_lower_case)


def is_intact(path: Path) -> bool:
    try:
        _check_files(path, read_manifest(path))
    except TfbertError:
        return False
    return True


def _check_files(path: Path, manifest: Manifest) -> None:
    checksums = {Path(vocabulary_file(path).name): manifest.vocab_sha256}
    checksums = checksums if manifest.vocab_sha256 else {}
    for entry in manifest.tasks:
        checksums |= entry.checksums()
    for name, checksum in checksums.items():
        if not (file := path / name).is_file():
            raise TfbertError(f"{file} is missing. Copy or make the records again.")
        if sha256(file) != checksum:
            raise TfbertError(f"{file} is cut short or altered. Copy or make the records again.")


def _check_purpose(path: Path, found: Purpose, wanted: Purpose) -> None:
    if found != wanted:
        verbs = {"finetuning": "finetune", "pretraining": "pretrain"}
        raise TfbertError(
            f"{path} holds {_NAMES[found]} records, and {verbs[wanted]} needs {_NAMES[wanted]} "
            f"records. Give them to {verbs[found]}, or make others with {_MAKE[wanted]}."
        )


def _describe(vocabulary: Vocabulary) -> str:
    casing = "uncased" if vocabulary.do_lower_case else "cased"
    return f"{len(vocabulary):,} tokens, {casing}, from {vocabulary.file_name}"


def _open_bare(path: Path, vocabulary: Vocabulary, purpose: Purpose) -> RecordSet:
    files = bare.find_files(path)
    shape, task = bare.peek(files["train"][0])
    _check_purpose(path, "pretraining" if shape.predictions else "finetuning", purpose)
    if kind_of(task).windowing and (others := files["dev"] + files["test"]):
        say(f"Left out {others[0]}, which holds no texts to score on. Use `evaluate` afterwards.")
        files |= {"dev": [], "test": []}
    splits = {split: scan(files[split], shape, vocabulary) for split in SPLITS}
    description = "TFRecords without a manifest."
    masking = Masking(shape.predictions) if shape.predictions else None
    if not masking:
        task = bare.completed(task, path, splits)
        description += " Labels are ids, and texts are spelled out from tokens."
    digests = "".join(sha256(file) for split in SPLITS for file in files[split])
    return RecordSet(
        path,
        slug(path.resolve().stem) or "records",
        description,
        Layout(shape.length, "random" if masking else "head").of(vocabulary),
        masking,
        vocabulary,
        (task,),
        {split: {task.name: records} for split, records in splits.items()},
        fingerprint=hashlib.sha256(digests.encode()).hexdigest(),
        has_manifest=False,
    )
