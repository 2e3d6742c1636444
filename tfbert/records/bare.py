"""TFRecords without a manifest, as Google's scripts write them."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import tensorflow as tf

from tfbert.datasets.splits import copy_keys
from tfbert.errors import TfbertError
from tfbert.files import matching
from tfbert.kinds import kind_of
from tfbert.kinds.guessing import bare_task, kind_of_features
from tfbert.labels import LabelError
from tfbert.records.manifest import MANIFEST_FILE
from tfbert.records.reader import Records, Shape, damaged
from tfbert.tasks import TEXT_COLUMNS, Task
from tfbert.text.features import Features
from tfbert.text.subwords import spelled
from tfbert.text.vocabulary import Vocabulary

# Google's predict.tf_record is left alone: its labels are placeholders.
_NAMES = {"train": "train", "dev": "eval|dev", "test": "test"}
_READ_AT_ONCE = 4096


def find_files(path: Path) -> dict[str, list[Path]]:
    """A folder's files go by their names. A file, or a pattern's files, are for training."""
    if not path.is_dir():
        return {"train": matching(path, "--records"), "dev": [], "test": []}
    if (path.parent / MANIFEST_FILE).is_file():
        raise TfbertError(f"{path} is part of a record set. Give --records {path.parent}.")
    present = sorted(path.iterdir())
    files = {
        split: [f for f in present if re.fullmatch(rf"({names})\b.*\.tf_?records?", f.name)]
        for split, names in _NAMES.items()
    }
    if not files["train"]:
        raise TfbertError(
            f"{path} has neither {MANIFEST_FILE} nor train.tf_record. Give --records a folder "
            "from make_records, a TFRecord file, or a quoted pattern such as 'DIR/*.tfrecord'."
        )
    return files


def peek(path: Path) -> tuple[Shape, Task]:
    """The shape of a file's first record, and what that says of its task."""
    try:
        first = next(iter(tf.data.TFRecordDataset(str(path))), None)
    except tf.errors.DataLossError as error:
        raise damaged(path) from error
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
        return Shape(sizes["input_ids"], predictions=sizes["masked_lm_ids"]), Task("text")
    task, length = bare_task(kind, sizes.get("label_ids", 0)), sizes["input_ids"]
    return Shape(length, kind_of(task).label_feature(task, length)), task


def completed(task: Task, path: Path, splits: Mapping[str, Records]) -> Task:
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


def spell_out(
    records: Records, indices: np.ndarray, vocabulary: Vocabulary, columns: int
) -> pd.DataFrame:
    special = [vocabulary.cls_id, vocabulary.sep_id]
    texts: list[list[str]] = [[] for _ in range(columns)]
    for start in range(0, len(indices), _READ_AT_ONCE):
        ids, mask, segments = records.read(indices[start : start + _READ_AT_ONCE])
        is_text = (mask == 1) & ~np.isin(ids, special)
        for segment, column in enumerate(texts):
            for row, keep in zip(ids, is_text & (segments == segment), strict=True):
                column.append(spelled(vocabulary, row[keep].tolist()))
    named = dict(zip(TEXT_COLUMNS, texts, strict=False))
    return pd.DataFrame({"row": indices + 1, **named, "group": copy_keys(texts)})
