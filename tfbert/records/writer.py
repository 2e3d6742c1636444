"""Writing one split of a task: TFRecord shards with the official features, and its rows."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import tensorflow as tf

from tfbert.datasets.examples import texts_of
from tfbert.files import sha256
from tfbert.records.manifest import SplitEntry
from tfbert.text.features import Features, Featurizer

_SHARD_RECORDS = 100_000
_CHUNK_RECORDS = 2048


def write_split(
    folder: Path,
    split: str,
    rows: pd.DataFrame,
    featurizer: Featurizer,
    source: str,
    advance: Callable[[int], None],
) -> SplitEntry:
    """Writes `rows` in their order. Beside the stored columns they have `label_id` and `leaked`."""
    folder.mkdir(exist_ok=True)
    rows.drop(columns=["label_id", "leaked"]).to_parquet(folder / f"{split}.parquet", index=False)
    shards, truncated = {}, 0
    count = math.ceil(len(rows) / _SHARD_RECORDS)
    for number in range(count):
        part = rows.iloc[number * len(rows) // count : (number + 1) * len(rows) // count]
        labels = iter(part["label_id"].tolist())
        path = folder / f"{split}-{number:05d}-of-{count:05d}.tfrecord"
        with tf.io.TFRecordWriter(str(path)) as writer:
            for features, cut in featurizer.batches(texts_of(part), _CHUNK_RECORDS):
                for record in _serialize(features, labels):
                    writer.write(record)
                truncated += int(np.sum(cut))
                advance(len(cut))
        shards[path.name] = sha256(path)
    return SplitEntry(source, len(rows), truncated, int(rows["leaked"].sum()), shards)


def _serialize(features: Features, labels: Iterator[float]) -> Iterator[bytes]:
    for *values, label in zip(*(each.tolist() for each in features), labels, strict=False):
        example = tf.train.Example()
        feature = example.features.feature
        for name, ids in zip(Features._fields, values, strict=True):
            feature[name].int64_list.value.extend(ids)
        if isinstance(label, int):
            feature["label_ids"].int64_list.value.append(label)
        else:
            feature["label_ids"].float_list.value.append(label)
        feature["is_real_example"].int64_list.value.append(1)
        # Without a fixed order of keys, the same records would differ in their bytes.
        yield example.SerializeToString(deterministic=True)
