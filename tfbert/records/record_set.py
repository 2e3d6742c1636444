"""Finding and opening a record set: one of ours, or the files of Google's run_classifier.py."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import tensorflow as tf

from tfbert.datasets.splits import group_copies
from tfbert.datasets.tasks import SPLITS, Task
from tfbert.errors import TfbertError
from tfbert.files import sha256, slug
from tfbert.records.manifest import MANIFEST_FILE, read_manifest
from tfbert.records.reader import Records, damaged, scan
from tfbert.settings import Kind
from tfbert.text.features import Features, Layout
from tfbert.text.vocabulary import VOCAB_FILE, Vocabulary, read_vocabulary

RECORDS_FOLDER = Path("records")
# Google's predict.tf_record is left alone: its labels are placeholders.
_BARE_NAMES = {"train": "train", "dev": "eval|dev", "test": "test"}


@dataclass(frozen=True)
class RecordSet:
    path: Path
    name: str
    description: str
    layout: Layout
    vocabulary: Vocabulary
    tasks: tuple[Task, ...]
    splits: dict[str, dict[str, Records]]  # by split, then by task
    fingerprint: str
    has_manifest: bool

    def rows(self, split: str, task: Task) -> pd.DataFrame:
        """Each record's `row`, `text` (and `text_b`) and `group` of copies, in order."""
        if self.has_manifest:
            return pd.read_parquet(self.path / task.name / f"{split}.parquet")
        return _spell_out(self.splits[split][task.name], self.vocabulary, len(task.text))


def newest_record_set() -> Path:
    manifests = sorted(
        RECORDS_FOLDER.glob(f"[!.]*/{MANIFEST_FILE}"), key=lambda p: p.stat().st_mtime
    )
    for manifest in reversed(manifests):
        if read_manifest(manifest.parent).purpose == "finetuning":
            return manifest.parent
    raise TfbertError(
        f"There is no record set in {RECORDS_FOLDER}/. "
        "Run make_records first, or name one with --records."
    )


def open_record_set(path: Path, vocabulary: Vocabulary) -> RecordSet:
    """Opens records for a model with this vocabulary, and checks every one of them."""
    if not (path / MANIFEST_FILE).is_file():
        return _open_bare(path, vocabulary)
    manifest = read_manifest(path)
    own = read_vocabulary(path / VOCAB_FILE, manifest.do_lower_case)
    if own != vocabulary:
        raise TfbertError(
            f"{path} was made with another vocabulary ({_describe(own)}) than the model's "
            f"({_describe(vocabulary)}). Run make_records again with the same --model."
        )
    splits: dict[str, dict[str, Records]] = {split: {} for split in SPLITS}
    for entry in manifest.tasks:
        folder = path / entry.task.name
        for split, part in entry.splits.items():
            for file in (folder / name for name in (*part.shards, f"{split}.parquet")):
                if not file.is_file():
                    raise TfbertError(f"{file} is missing. Copy or make the records again.")
                if file.name in part.shards and sha256(file) != part.shards[file.name]:
                    raise damaged(file)
            files = [folder / name for name in part.shards]
            length = manifest.layout.max_seq_length
            splits[split][entry.task.name] = scan(files, length, entry.task.kind, vocabulary)
    tasks = tuple(entry.task for entry in manifest.tasks)
    return RecordSet(
        path,
        manifest.dataset,
        manifest.description,
        manifest.layout,
        vocabulary,
        tasks,
        splits,
        fingerprint=sha256(path / MANIFEST_FILE),
        has_manifest=True,
    )


def _describe(vocabulary: Vocabulary) -> str:
    return f"{len(vocabulary):,} tokens, {'uncased' if vocabulary.do_lower_case else 'cased'}"


def _open_bare(path: Path, vocabulary: Vocabulary) -> RecordSet:
    files = _bare_files(path)
    length, kind = _peek(files["train"][0])
    splits = {split: scan(files[split], length, kind, vocabulary) for split in SPLITS}
    if len(np.unique(splits["train"].labels)) < 2:
        raise TfbertError(f"The train records in {path} have fewer than two different labels.")
    has_pairs = any(each.segment_ids.any() for each in splits["train"].batches(4096))
    labels = np.concatenate([records.labels for records in splits.values()])
    if kind == "classification" and labels.min() < 0:
        raise TfbertError(f"{path} holds the label id {labels.min()}. Label ids start at 0.")
    task = Task(
        name="label",
        text=("text_a", "text_b") if has_pairs else ("text",),
        kind=kind,
        metric="pearson" if kind == "regression" else "accuracy",
        classes=() if kind == "regression" else tuple(map(str, range(labels.max() + 1))),
    )
    digests = "".join(sha256(file) for split in SPLITS for file in files[split])
    return RecordSet(
        path,
        slug(path.resolve().stem) or "records",
        "TFRecords without a manifest. Labels are ids, and texts are spelled out from tokens.",
        Layout(length, "head"),
        vocabulary,
        (task,),
        {split: {task.name: records} for split, records in splits.items()},
        fingerprint=hashlib.sha256(digests.encode()).hexdigest(),
        has_manifest=False,
    )


def _bare_files(path: Path) -> dict[str, list[Path]]:
    if path.is_file():
        return {"train": [path], "dev": [], "test": []}
    if (path.parent / MANIFEST_FILE).is_file():
        raise TfbertError(f"{path} is part of a record set. Give --records {path.parent}.")
    present = sorted(path.iterdir())
    files = {
        split: [
            file for file in present if re.fullmatch(rf"({names})\b.*\.tf_?records?", file.name)
        ]
        for split, names in _BARE_NAMES.items()
    }
    if not files["train"]:
        raise TfbertError(
            f"{path} has neither {MANIFEST_FILE} nor train.tf_record. "
            "Give --records a folder from make_records, or a TFRecord file."
        )
    return files


def _peek(path: Path) -> tuple[int, Kind]:
    """The length and kind of a file's first record."""
    try:
        first = next(iter(tf.data.TFRecordDataset(str(path))), None)
    except tf.errors.DataLossError as error:
        raise damaged(path) from error
    if first is None:
        raise TfbertError(f"{path} holds no records. Make them again.")
    feature = tf.train.Example.FromString(first.numpy()).features.feature
    if missing := [name for name in (*Features._fields, "label_ids") if name not in feature]:
        raise TfbertError(
            f"{path} does not hold fine-tuning records: they have no `{missing[0]}`. "
            "Make some with make_records."
        )
    length = len(feature["input_ids"].int64_list.value)
    return length, "regression" if feature["label_ids"].HasField("float_list") else "classification"


def _spell_out(records: Records, vocabulary: Vocabulary, columns: int) -> pd.DataFrame:
    tokens = np.array(vocabulary.tokens, dtype=object)
    special = [vocabulary.ids["[CLS]"], vocabulary.ids["[SEP]"]]
    texts: list[list[str]] = [[] for _ in range(columns)]
    for ids, mask, segments in records.batches(4096):
        is_text = (mask == 1) & ~np.isin(ids, special)
        for segment, column in enumerate(texts):
            for row, keep in zip(ids, is_text & (segments == segment), strict=True):
                column.append(" ".join(tokens[row[keep]]).replace(" ##", ""))
    named = dict(zip(("text", "text_b"), texts, strict=False))
    return pd.DataFrame({"row": range(1, len(records) + 1), **named, "group": group_copies(texts)})
