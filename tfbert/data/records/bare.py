"""Opens bare TFRecords, which have no manifest, as Google's scripts write them.

The task and the length are inferred from the records themselves.
"""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from tfbert.data.checksums import describe_files
from tfbert.data.records.framing import iter_records, make_damage_error
from tfbert.data.records.manifest import MANIFEST_FILE, Masking, is_record_set
from tfbert.data.records.parsing import FeatureSpec, MismatchError, describe_example
from tfbert.data.records.purpose import Purpose, check_purpose
from tfbert.data.records.record_set import RecordSet
from tfbert.data.records.tfrecords import Records, RecordShape, scan_records
from tfbert.io.console import say
from tfbert.io.files import find_input_files, sha256, slugify
from tfbert.io.provenance import SPLIT_ROLES
from tfbert.kinds import kind_of
from tfbert.kinds.imported_tasks import build_placeholder_task, infer_kind_from_features
from tfbert.kinds.labels import LabelError
from tfbert.runtime.choices import SPLITS
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.layout import Features, Layout
from tfbert.runtime.task import Task
from tfbert.runtime.vocabulary import Vocabulary

# How each split's file names start. Google's predict.tf_record has only placeholders for labels.
_FILE_PREFIXES = {"train": "train", "dev": "eval|dev", "test": "test"}
_BATCH_SIZE = 4096


def open_bare_records(path: Path, vocabulary: Vocabulary, purpose: Purpose) -> RecordSet:
    """Opens a folder of TFRecords, one file or a pattern, as a record set with one task."""
    files = _find_files(path)
    shape, task = _inspect_first_record(files["train"][0])
    is_pretraining = shape.predictions > 0
    check_purpose(path, actual="pretraining" if is_pretraining else "finetuning", expected=purpose)
    held_out_files = files["dev"] + files["test"]
    if kind_of(task).has_windows and held_out_files:
        say(
            f"Left out {held_out_files[0]}, which holds no texts to score on. "
            "Use `evaluate` afterwards."
        )
        files |= {"dev": [], "test": []}

    splits = {split: scan_records(files[split], shape, vocabulary) for split in SPLITS}
    description = "TFRecords without a manifest."
    if not is_pretraining:
        task = _complete_task(task, path, splits)
        description += " Labels are ids, and texts are spelled out from tokens."
    checksums = "".join(sha256(file) for split in SPLITS for file in files[split])
    data = [entry for split in SPLIT_ROLES for entry in describe_files(files[split], split)]
    layout = Layout(shape.length, truncation="random" if is_pretraining else "head")
    return RecordSet(
        path=path,
        name=slugify(path.resolve().stem) or "records",
        description=description,
        layout=layout.for_vocabulary(vocabulary),
        masking=Masking(shape.predictions) if is_pretraining else None,
        vocabulary=vocabulary,
        tasks=(task,),
        splits={split: {task.name: records} for split, records in splits.items()},
        fingerprint=hashlib.sha256(checksums.encode()).hexdigest(),
        has_manifest=False,
        data=tuple(data),
    )


def _find_files(path: Path) -> dict[str, list[Path]]:
    """Returns each split's files: by their names in a folder, and otherwise all for train."""
    if not path.is_dir():
        return {"train": find_input_files(path, "--records"), "dev": [], "test": []}
    if is_record_set(path.parent):
        raise TfbertError(f"{path} is part of a record set. Give --records {path.parent}.")
    entries = sorted(path.iterdir())
    files = {}
    for split, prefix in _FILE_PREFIXES.items():
        pattern = re.compile(rf"({prefix})\b.*\.tf_?records?")
        files[split] = [entry for entry in entries if pattern.fullmatch(entry.name)]
    if not files["train"]:
        raise TfbertError(
            f"{path} has neither {MANIFEST_FILE} nor train.tf_record. Give --records a folder "
            "from make_records, a TFRecord file, or a quoted pattern such as 'DIR/*.tfrecord'."
        )
    return files


def _describe_first_record(path: Path) -> dict[str, FeatureSpec]:
    first = next(iter_records(path), None)
    if first is None:
        raise TfbertError(f"{path} holds no records. Make them again.")
    try:
        return describe_example(first.data)
    except MismatchError as error:
        raise make_damage_error(path) from error


def _inspect_first_record(path: Path) -> tuple[RecordShape, Task]:
    """Returns the shape of a file's first record, and as much of the task as that shows."""
    features = _describe_first_record(path)
    sizes = {name: 0 if spec.is_float else spec.shape[0] for name, spec in features.items()}
    label_type = None
    if "label_ids" in features and features["label_ids"].shape != (0,):
        label_type = "float_list" if features["label_ids"].is_float else "int64_list"
    kind = infer_kind_from_features(sizes, label_type)

    missing = [name for name in Features._fields if not sizes.get(name)]
    if kind is None and not sizes.get("masked_lm_ids"):
        missing.append("label_ids")
    if missing:
        raise TfbertError(
            f"{path} does not hold BERT's records for training: they have no `{missing[0]}`. "
            "Make some with make_records."
        )

    length = sizes["input_ids"]
    if "masked_lm_ids" in sizes or kind is None:
        return RecordShape(length, predictions=sizes["masked_lm_ids"]), Task("text")
    task = build_placeholder_task(kind, sizes.get("label_ids", 0))
    return RecordShape(length, label=kind_of(task).get_label_feature(task, length)), task


def _complete_task(task: Task, path: Path, splits: Mapping[str, Records]) -> Task:
    """Returns the task with what only all of its records show: its classes, and if it has pairs."""
    train = splits["train"]
    if len(np.unique(train.labels)) < 2:
        raise TfbertError(f"The train records in {path} have fewer than two different labels.")
    has_pairs = any(train.read(batch).segment_ids.any() for batch in train.batches(_BATCH_SIZE))
    task = replace(task, text=("text_a", "text_b") if has_pairs else ("text",))
    labels = np.concatenate([records.labels for records in splits.values()])
    try:
        return kind_of(task).infer_task_from_targets(task, labels)
    except LabelError as error:
        raise TfbertError(f"{path} holds the label id {labels[error.index]}. {error}.") from error
