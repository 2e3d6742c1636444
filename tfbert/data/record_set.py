"""Finding and opening a record set: one of ours, or the bare files of Google's scripts."""

import hashlib
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
from pyarrow.dataset import dataset

from tfbert.data.examples import by_column, texts_of
from tfbert.data.manifest import (
    MANIFEST_FILE,
    POOL_FILE,
    RECORDS_FOLDER,
    Manifest,
    Masking,
    PoolEntry,
    Purpose,
    read_manifest,
)
from tfbert.data.seen import (
    SeenTexts,
    copy_keys,
)
from tfbert.data.tables.table import CHUNK_ROWS
from tfbert.data.tfrecords import Records, RecordShape, damaged_records, scan
from tfbert.data.unlabelled import Pool
from tfbert.io.console import say
from tfbert.io.files import matching, read_vocabulary, sha256, slug, vocabulary_file
from tfbert.io.stored import altered
from tfbert.kinds import bare_task, kind_of, kind_of_features, with_flags
from tfbert.kinds.labels import LabelError
from tfbert.runtime.cells import objects
from tfbert.runtime.config import SPLITS, Task
from tfbert.runtime.decoding import Encoded
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.features import Features, Layout
from tfbert.runtime.tokenizer import tokenizer_for
from tfbert.runtime.vocabulary import Vocabulary, compiled_tokenizer
from tfbert.settings import OF_RECORDS

_NAMES = {"finetuning": "fine-tuning", "pretraining": "pretraining"}
_MAKE = {"finetuning": "make_records", "pretraining": "make_records --pretraining"}
_READ_AT_ONCE = 4096
_SAMPLE_BYTES, _ROWS_FOR_LENGTH = 40_000_000, 1024  # of text; a fit to that takes a gigabyte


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
    unlabelled: Mapping[str, PoolEntry] = field(default_factory=dict)  # by task
    # By split and task: what `row` counts, and any examples that `only` has chosen.
    units: Mapping[tuple[str, str], str] = field(default_factory=dict)
    chosen: Mapping[tuple[str, str], np.ndarray] = field(default_factory=dict)
    # Those of the models that a run starts from or learns from, and then with these records' own.
    seen_before: SeenTexts = field(default_factory=SeenTexts)
    seen: SeenTexts = field(default_factory=SeenTexts)

    @property
    def pools(self) -> bool:
        """Whether some task reads one vector for each example."""
        return not all(kind_of(task).per_token for task in self.tasks)

    def has(self, split: str, task: Task | None = None) -> bool:
        """Whether the split has records, of this task or of any."""
        return any(len(self.splits[split][each.name]) for each in ([task] if task else self.tasks))

    def scored_splits(self, task: Task) -> list[str]:
        return [split for split in ("dev", "test") if self.has(split, task)]

    def train(self, task: Task) -> Records:
        return self.splits["train"][task.name]

    def has_labels(self, task: Task) -> bool:
        """Otherwise its train rows are its classes' names."""
        return task.name not in self.unlabelled or self.unlabelled[task.name].has_labels

    def pool(self, task: Task, most: int | None = None) -> Pool:
        """With up to so many of the task's unlabelled texts."""
        if not (entry := self.unlabelled.get(task.name)):
            return Pool([[] for _ in task.text], {})
        texts = texts_of(pd.read_parquet(self.path / task.name / POOL_FILE)[:most])
        return Pool(texts, entry.descriptions, entry.has_labels)

    def rows(self, split: str, task: Task, only: np.ndarray | None = None) -> pd.DataFrame:
        """The `row`, the texts, the `group` of copies and any `block` of each example, or some."""
        places, chosen = only, self.chosen.get((split, task.name))
        if chosen is not None:
            places = chosen if only is None else chosen[only]
        if self.has_manifest:
            table = dataset(self.path / task.name / f"{split}.parquet")
            rows = (table.to_table() if places is None else table.take(places)).to_pandas()
            rows.attrs["unit"] = self.units[split, task.name]
            return rows
        records = self.splits[split][task.name]
        only = np.arange(len(records)) if only is None else only
        rows = _spelled_rows(records, only, self.vocabulary, len(task.text))
        rows.attrs["unit"] = "record"
        return rows if places is None else rows.assign(row=places + 1)

    def labels(self, split: str, task: Task) -> np.ndarray:
        """Each example's. Where an example has several records, those do not hold it."""
        if not kind_of(task).has_windows:
            return self.splits[split][task.name].labels
        if not self.has_manifest:
            return objects(())
        table = dataset(self.path / task.name / f"{split}.parquet").to_table(["label"])
        return objects(table["label"].to_pylist())[self.chosen.get((split, task.name), slice(None))]

    def encoded(self, split: str, task: Task) -> Iterable[Encoded]:
        """The split in parts. Windows are cut again, as records lack each token's place."""
        kind, records = kind_of(task), self.splits[split][task.name]
        if not kind.has_windows:
            parts = map(records.read, records.batches(CHUNK_ROWS))
            return (Encoded(each, each.input_mask.sum(axis=1)) for each in parts)
        if (key := (split, task.name)) not in self._windows:
            texts = kind.as_labelled(texts_of(self.rows(split, task)), self.labels(split, task))
            tokenizer = tokenizer_for(self.vocabulary)
            self._windows[key] = kind.encode(task, tokenizer, texts, self.layout)
        return [self._windows[key]]

    @cached_property
    def _windows(self) -> dict[tuple[str, str], Encoded]:
        return {}

    def only(self, split: str, task: Task, examples: np.ndarray) -> "RecordSet":
        """The same, but that a dev or test split has just these of its examples, in order."""
        if len(examples) == len(self.labels(split, task)):
            return self
        records, key = self.splits[split][task.name], (split, task.name)
        # Scoring cuts an example's windows from its text again, and only counts these.
        if not kind_of(task).has_windows or not len(examples):
            places, labels = records.places[examples], records.labels[examples]
            records = replace(records, places=places, labels=labels)
        examples = self.chosen[key][examples] if key in self.chosen else examples
        splits = self.splits | {split: self.splits[split] | {task.name: records}}
        return replace(self, splits=splits, chosen={**self.chosen, key: examples})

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
        labels = self.train(task).labels

        if not skip_copies or kind_of(task).has_windows:
            return np.arange(len(labels))
        keys = pd.DataFrame(labels.reshape(len(labels), -1)).assign(group=self.train_groups(task))
        return np.flatnonzero(~keys.duplicated())

    def train_sample(self, task: Task) -> tuple[np.ndarray, int]:
        """The examples that a linear model has room for, of every class, and the others' count."""
        kind, labels = kind_of(task), self.labels("train", task)
        rows = np.arange(len(labels)) if kind.has_windows else self.train_rows(task, True)
        rows = np.random.default_rng(0).permutation(rows)
        some = texts_of(self.rows("train", task, np.sort(rows[:_ROWS_FOR_LENGTH])))
        size = sum(len(text.encode()) for column in some for text in column)
        room = max(int(_SAMPLE_BYTES / (size / max(len(some[0]), 1) + 1)), 2)
        is_repeat = pd.Series(kind.class_ids(labels)[rows]).duplicated().to_numpy()
        kept = rows[np.argsort(is_repeat, kind="stable")][:room]
        return np.sort(kept), len(rows) - len(kept)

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
    masking = manifest.pretraining.masking if manifest.pretraining else None
    if (stored := stored_vocabulary(path)) != vocabulary:
        flags = ["--pretraining", "--data", "DATA"] if masking else ["--data", str(path)]
        raise TfbertError(
            f"{path} was made with another vocabulary ({_describe(stored)}) than the model's "
            f"({_describe(vocabulary)}). To make it again for this model: "
            + shlex.join(["make_records", *flags, *model_flags])
        )
    length = manifest.layout.max_seq_length
    splits: dict[str, dict[str, Records]] = {split: {} for split in SPLITS}
    for entry in manifest.tasks:
        folder = path / entry.task.name
        shape = RecordShape(length, kind_of(entry.task).label_feature(entry.task, length))
        if masking:
            shape = RecordShape(length, predictions=masking.max_predictions_per_seq)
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
        units={(s, e.task.name): part.unit for e in manifest.tasks for s, part in e.splits.items()},
        warnings=manifest.warnings,
        splits_by_row=manifest.split_by == "row",
        unlabelled={entry.task.name: entry.pool for entry in manifest.tasks if entry.pool},
    )


def stored_vocabulary(path: Path) -> Vocabulary:
    return read_vocabulary(vocabulary_file(path), read_manifest(path).do_lower_case)


def is_intact(path: Path) -> bool:
    try:
        _check_files(path, read_manifest(path))
    except TfbertError:
        return False
    return True


def _check_files(path: Path, manifest: Manifest) -> None:
    checksums = {Path(vocabulary_file(path).name): manifest.vocab_sha256}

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
    files = _bare_files(path)
    shape, task = _first_record(files["train"][0])
    _check_purpose(path, "pretraining" if shape.predictions else "finetuning", purpose)
    if kind_of(task).has_windows and (others := files["dev"] + files["test"]):
        say(f"Left out {others[0]}, which holds no texts to score on. Use `evaluate` afterwards.")
        files |= {"dev": [], "test": []}
    splits = {split: scan(files[split], shape, vocabulary) for split in SPLITS}
    description = "TFRecords without a manifest."
    masking = Masking(shape.predictions) if shape.predictions else None
    if not masking:
        task = _bare_task_in_full(task, path, splits)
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


# --- TFRecords without a manifest


# Google's predict.tf_record is left alone: its labels are placeholders.
_BARE_NAMES = {"train": "train", "dev": "eval|dev", "test": "test"}


def _bare_files(path: Path) -> dict[str, list[Path]]:
    """A folder's files go by their names. A file, or a pattern's files, are for training."""
    if not path.is_dir():
        return {"train": matching(path, "--records"), "dev": [], "test": []}
    if (path.parent / MANIFEST_FILE).is_file():
        raise TfbertError(f"{path} is part of a record set. Give --records {path.parent}.")
    present = sorted(path.iterdir())
    files = {
        split: [f for f in present if re.fullmatch(rf"({names})\b.*\.tf_?records?", f.name)]
        for split, names in _BARE_NAMES.items()
    }
    if not files["train"]:
        raise TfbertError(
            f"{path} has neither {MANIFEST_FILE} nor train.tf_record. Give --records a folder "
            "from make_records, a TFRecord file, or a quoted pattern such as 'DIR/*.tfrecord'."
        )
    return files


def _first_record(path: Path) -> tuple[RecordShape, Task]:
    """The shape of a file's first record, and what that says of its task."""
    try:
        first = next(iter(tf.data.TFRecordDataset(str(path))), None)
    except tf.errors.DataLossError as error:
        raise damaged_records(path) from error
    if first is None:
        raise TfbertError(f"{path} holds no records. Make them again.")
    feature = tf.train.Example.FromString(first.numpy()).features.feature
    sizes = {name: len(feature[name].int64_list.value) for name in feature}
    label_type = feature["label_ids"].WhichOneof("kind") if "label_ids" in sizes else None
    kind = kind_of_features(sizes, label_type)
    missing = [name for name in Features._fields if not sizes.get(name)]
    if missing := missing + ([] if kind or sizes.get("masked_lm_ids") else ["label_ids"]):
        raise TfbertError(
            f"{path} does not hold BERT's records for training: they have no `{missing[0]}`. "
            "Make some with make_records."
        )
    if "masked_lm_ids" in sizes or kind is None:
        return RecordShape(sizes["input_ids"], predictions=sizes["masked_lm_ids"]), Task("text")
    task, length = bare_task(kind, sizes.get("label_ids", 0)), sizes["input_ids"]
    return RecordShape(length, kind_of(task).label_feature(task, length)), task


def _bare_task_in_full(task: Task, path: Path, splits: Mapping[str, Records]) -> Task:
    """The task, with what only all of its records can say."""
    train = splits["train"]
    if len(np.unique(train.labels)) < 2:
        raise TfbertError(f"The train records in {path} have fewer than two different labels.")
    has_pairs = any(train.read(each).segment_ids.any() for each in train.batches(_READ_AT_ONCE))
    labels = np.concatenate([records.labels for records in splits.values()])
    task = replace(task, text=("text_a", "text_b") if has_pairs else ("text",))
    try:
        return kind_of(task).from_records(task, labels)
    except LabelError as error:
        raise TfbertError(f"{path} holds the label id {labels[error.index]}. {error}.") from error


def _spelled_rows(
    records: Records, indices: np.ndarray, vocabulary: Vocabulary, columns: int
) -> pd.DataFrame:
    special = [vocabulary.cls_id, vocabulary.sep_id]
    texts: list[list[str]] = [[] for _ in range(columns)]
    for start in range(0, len(indices), _READ_AT_ONCE):
        ids, mask, segments = records.read(indices[start : start + _READ_AT_ONCE])
        is_text = (mask == 1) & ~np.isin(ids, special)
        for segment, column in enumerate(texts):
            for row, keep in zip(ids, is_text & (segments == segment), strict=True):
                column.append(_spelled(vocabulary, row[keep].tolist()))
    return pd.DataFrame({"row": indices + 1, **by_column(texts), "group": copy_keys(texts)})


def _spelled(vocabulary: Vocabulary, ids: list[int]) -> str:
    """A text that has about these tokens."""
    if vocabulary.rules:
        return " ".join(vocabulary.tokens[index] for index in ids).replace(" ##", "")
    return compiled_tokenizer(vocabulary.spec or "").decode(ids)
