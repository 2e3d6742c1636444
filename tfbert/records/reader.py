"""Random access to TFRecords.

One pass checks every record and notes where it lies. After that any batch can be read directly,
so an epoch is a true permutation, and no shuffle buffer holds records in memory.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfbert.errors import TfbertError
from tfbert.settings import Kind
from tfbert.text.features import Features
from tfbert.text.vocabulary import Vocabulary

# A TFRecord is its length (8 bytes), that length's checksum (4), the data, and its checksum (4).
_HEADER_BYTES, _FRAME_BYTES = 12, 16
_SCAN_RECORDS = 4096


@dataclass(frozen=True)
class Records:
    """The real examples of one split of one task."""

    files: tuple[Path, ...]
    length: int
    places: np.ndarray  # (examples, 3): the file's number, the offset and the size
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def read(self, indices: np.ndarray) -> Features:
        places = self.places[indices].tolist()
        opened = {n: os.open(self.files[n], os.O_RDONLY) for n in {place[0] for place in places}}
        try:
            serialized = [os.pread(opened[n], size, offset) for n, offset, size in places]
        finally:
            for descriptor in opened.values():
                os.close(descriptor)
        parsed = tf.io.parse_example(tf.constant(serialized, tf.string), _features(self.length))
        return Features(*(parsed[name].numpy().astype(np.int32) for name in Features._fields))

    def batches(self, size: int) -> Iterator[Features]:
        """Every example once, in order."""
        for start in range(0, len(self), size):
            yield self.read(np.arange(start, min(start + size, len(self))))


def _features(length: int) -> dict[str, tf.io.FixedLenFeature]:
    return {name: tf.io.FixedLenFeature([length], tf.int64) for name in Features._fields}


def scan(files: Sequence[Path], length: int, kind: Kind, vocabulary: Vocabulary) -> Records:
    """Indexes the files, and checks that they are whole and made with this vocabulary."""
    label_type = tf.float32 if kind == "regression" else tf.int64
    features = _features(length) | {
        "label_ids": tf.io.FixedLenFeature([], label_type),
        "is_real_example": tf.io.FixedLenFeature([], tf.int64, default_value=1),
    }
    places, labels = [np.zeros((0, 3), np.int64)], [np.zeros(0, label_type.as_numpy_dtype)]
    for number, path in enumerate(files):
        end = 0
        try:
            for serialized in tf.data.TFRecordDataset(str(path)).batch(_SCAN_RECORDS):
                sizes = tf.strings.length(serialized).numpy().astype(np.int64)
                ends = end + np.cumsum(sizes + _FRAME_BYTES)
                end = ends[-1]
                offsets = ends - sizes - _FRAME_BYTES + _HEADER_BYTES
                parsed = {
                    k: v.numpy() for k, v in tf.io.parse_example(serialized, features).items()
                }
                real = parsed["is_real_example"] == 1
                _check_ids(path, parsed["input_ids"][real], vocabulary)
                places.append(np.stack([np.full_like(sizes, number), offsets, sizes], axis=1)[real])
                labels.append(parsed["label_ids"][real])
        except tf.errors.DataLossError as error:
            raise damaged(path) from error
        except tf.errors.InvalidArgumentError as error:
            raise TfbertError(
                f"{path} does not hold {kind} records of length {length} throughout. "
                "Make all the records again, with one --max_seq_length."
            ) from error
    return Records(tuple(files), length, np.concatenate(places), np.concatenate(labels))


def damaged(path: Path) -> TfbertError:
    return TfbertError(
        f"{path} is cut short, altered or not a TFRecord file. Copy or make the records again."
    )


def _check_ids(path: Path, input_ids: np.ndarray, vocabulary: Vocabulary) -> None:
    cls = vocabulary.ids["[CLS]"]
    if input_ids.max(initial=0) >= len(vocabulary):
        cause = f"it holds id {input_ids.max()}, and the model has {len(vocabulary):,} tokens"
    elif (input_ids[:, 0] != cls).any():
        cause = f"its records do not start with the model's [CLS], id {cls}"
    else:
        return
    raise TfbertError(
        f"{path} was made with another vocabulary: {cause}. "
        "Make the records again with this model's vocabulary."
    )
