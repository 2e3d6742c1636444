"""TFRecord shards: from arrays to `tf.train.Example`s, and from those to a split's files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfbert.files import sha256

_SHARD_RECORDS = 100_000


def serialize(features: Mapping[str, np.ndarray]) -> np.ndarray:
    """An example's bytes for each row of the arrays. Protobuf's own classes are far slower."""
    entries = []
    for name in sorted(features):
        values = features[name].reshape(len(features[name]), -1)
        if values.dtype.kind == "f":
            feature = _message("Feature", "float_list", _message("FloatList", "value", values))
        else:
            numbers = _message("Int64List", "value", values.astype(np.int64))
            feature = _message("Feature", "int64_list", numbers)
        pair, sizes = [tf.fill(feature.shape, name), feature], np.ones((len(values), 2), np.int32)
        entry = tf.io.encode_proto(
            sizes, pair, ["key", "value"], "tensorflow.Features.FeatureEntry"
        )
        entries.append(entry)
    joined = _message("Features", "feature", tf.stack(entries, axis=1))
    return _message("Example", "features", joined).numpy()[:, 0]


def _message(kind: str, field: str, values: tf.Tensor) -> tf.Tensor:
    """A column of messages, each of which has one row of `values` in its one field."""
    sizes = np.full((len(values), 1), values.shape[1], np.int32)
    return tf.io.encode_proto(sizes, [values], [field], f"tensorflow.{kind}")[:, None]


def shard_sizes(records: int) -> list[int]:
    count = -(-records // _SHARD_RECORDS)
    return [(n + 1) * records // count - n * records // count for n in range(count)]


class ShardWriter:
    """Fills one split's shards, one after the other."""

    def __init__(self, folder: Path, split: str, records: int) -> None:
        sizes = shard_sizes(records)
        self._room = {
            folder / f"{split}-{n:05d}-of-{len(sizes):05d}.tfrecord": size
            for n, size in enumerate(sizes)
        }
        self._file: tf.io.TFRecordWriter | None = None
        self.checksums: dict[str, str] = {}  # of the full shards, by name

    def write(self, records: Sequence[bytes] | np.ndarray) -> None:
        while len(records):
            path, room = next(iter(self._room.items()))
            self._file = self._file or tf.io.TFRecordWriter(str(path))
            for record in records[:room]:
                self._file.write(record)
            self._room[path], records = room - len(records), records[room:]
            if self._room[path] <= 0:
                self._file.close()
                self._file, self.checksums[path.name] = None, sha256(path)
                del self._room[path]
