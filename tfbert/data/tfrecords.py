"""TFRecord files: writing them a batch at a time, and reading them at random.

One pass checks every record and notes where it lies. After that any batch can be read directly,
so an epoch is a true permutation, and no shuffle buffer holds records in memory.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfbert.io.files import sha256
from tfbert.kinds.base import LabelFeature
from tfbert.runtime.cells import Arrays
from tfbert.runtime.errors import TfbertError, first_line
from tfbert.runtime.features import Features
from tfbert.runtime.vocabulary import Vocabulary

# A TFRecord is its length (8 bytes), that length's checksum (4), the data, and its checksum (4).
_HEADER_BYTES, _FRAME_BYTES = 12, 16
_SCAN_RECORDS = 4096

_Spec = dict[str, tf.io.FixedLenFeature]

_SHARD_RECORDS = 100_000


class Masks(NamedTuple):
    """The official features, each of shape (examples, max_predictions_per_seq)."""

    masked_lm_positions: np.ndarray
    masked_lm_ids: np.ndarray
    masked_lm_weights: np.ndarray


class RecordShape(NamedTuple):
    """What it takes to parse a file's records."""

    length: int
    label: LabelFeature = LabelFeature("next_sentence_labels", np.int32)
    predictions: int = 0  # the length of the MLM features; 0 in fine-tuning records


@dataclass(frozen=True)
class Records:
    """The real examples of one split of one task."""

    files: tuple[Path, ...]
    stamps: tuple[tuple[int, int], ...]  # each file's size and time, when it was checked
    length: int
    places: np.ndarray  # (examples, 3): the file's number, the offset and the size
    labels: np.ndarray  # in pretraining records, NSP's, or -1 where they have none
    predictions: int = 0  # the length of the MLM features, if the records have them
    masked_share: float = 0.0  # of all tokens
    used_ids: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # each once
    soft_labels: np.ndarray | None = None  # only a student's have these
    temperature: float = 1.0  # that they were softened with

    def __len__(self) -> int:
        return len(self.labels)

    def read(self, indices: np.ndarray) -> Features:
        return Features(**self._parse(indices, _input_specs(self.length)))

    def read_masked(self, indices: np.ndarray) -> tuple[Features, Masks]:
        parsed = self._parse(indices, _input_specs(self.length) | _mask_specs(self.predictions))
        return Features(*map(parsed.pop, Features._fields)), Masks(**parsed)

    def batches(self, size: int) -> Iterator[np.ndarray]:
        """The indices of every example once, in order."""
        return (np.arange(n, min(n + size, len(self))) for n in range(0, len(self), size))

    def _parse(self, indices: np.ndarray, features: _Spec) -> Arrays:
        places = self.places[indices].tolist()
        opened = {n: os.open(self.files[n], os.O_RDONLY) for n in {place[0] for place in places}}
        try:
            for n, descriptor in opened.items():
                if _stamp(descriptor) != self.stamps[n]:
                    raise TfbertError(
                        f"{self.files[n]} changed during the run. Leave a run's records as they "
                        "are until it ends, and start this one again."
                    )
            serialized = [os.pread(opened[n], size, offset) for n, offset, size in places]
        finally:
            for descriptor in opened.values():
                os.close(descriptor)
        return _parsed(tf.constant(serialized, tf.string), features)


def _stamp(file: Path | int) -> tuple[int, int]:
    status = os.stat(file)  # noqa: PTH116  (it may be a descriptor)
    return status.st_size, status.st_mtime_ns


def _input_specs(length: int) -> _Spec:
    return {name: tf.io.FixedLenFeature([length], tf.int64) for name in Features._fields}


def _mask_specs(predictions: int) -> _Spec:
    types = zip(Masks._fields, (tf.int64, tf.int64, tf.float32), strict=True)
    return {name: tf.io.FixedLenFeature([predictions], dtype) for name, dtype in types}


def _parsed(serialized: tf.Tensor, features: _Spec) -> Arrays:
    arrays = {k: v.numpy() for k, v in tf.io.parse_example(serialized, features).items()}
    return {k: v.astype(np.int32) if v.dtype == np.int64 else v for k, v in arrays.items()}


def scan(files: Sequence[Path], shape: RecordShape, vocabulary: Vocabulary) -> Records:
    """Indexes the files, and checks that they are whole and made with this vocabulary."""
    label, dtype, label_shape = shape.label
    stored = tf.float32 if dtype is np.float32 else tf.int64
    names, each = ([label], label_shape) if isinstance(label, str) else (label, ())
    label_spec = tf.io.FixedLenFeature(each, stored, -1 if shape.predictions else None)
    features = _input_specs(shape.length) | dict.fromkeys(names, label_spec)
    features["is_real_example"] = tf.io.FixedLenFeature([], tf.int64, default_value=1)
    features |= _mask_specs(shape.predictions) if shape.predictions else {}
    places = [np.zeros((0, 3), np.int64)]
    labels: list[np.ndarray] = [np.zeros((0, *label_shape), dtype)]
    tokens, masked, stamps = 0, 0, tuple(map(_stamp, files))
    is_used = np.zeros(len(vocabulary), bool)
    for number, path in enumerate(files):
        end = 0
        try:
            for serialized in tf.data.TFRecordDataset(str(path)).batch(_SCAN_RECORDS):
                sizes = tf.strings.length(serialized).numpy().astype(np.int64)
                ends = end + np.cumsum(sizes + _FRAME_BYTES)
                end = ends[-1]
                offsets = ends - sizes - _FRAME_BYTES + _HEADER_BYTES
                parsed = _parsed(serialized, features)
                real = parsed["is_real_example"] == 1
                for name in parsed.keys() & {"input_ids", "masked_lm_ids"}:
                    _check_ids(path, parsed[name][real], vocabulary, name == "input_ids")
                places.append(np.stack([np.full_like(sizes, number), offsets, sizes], axis=1)[real])
                found = np.stack([parsed[name] for name in names], axis=-1)
                # Clipped, so that an id too large for a narrow type cannot pass for a valid one.
                found = found if dtype is np.float32 else found.clip(max=np.iinfo(dtype).max)
                labels.append(found.reshape(-1, *label_shape)[real].astype(dtype))
                is_used[parsed["input_ids"][real]] = True
                tokens += int(parsed["input_mask"].sum())
                masked += int(np.count_nonzero(parsed.get("masked_lm_weights", 0)))
        except tf.errors.DataLossError as error:
            raise damaged_records(path) from error
        except tf.errors.InvalidArgumentError as error:
            purpose = "pretraining" if shape.predictions else "one task's"
            raise TfbertError(
                f"{path} does not hold {purpose} records of length {shape.length} throughout. "
                "Make all the records again, with the same lengths."
            ) from error
    indexed = np.concatenate(places), np.concatenate(labels)
    share = masked / max(tokens, 1)
    used = np.flatnonzero(is_used)
    return Records(tuple(files), stamps, shape.length, *indexed, shape.predictions, share, used)


def damaged_records(path: Path) -> TfbertError:
    return TfbertError(
        f"{path} is cut short, altered or not a TFRecord file. Copy or make the records again."
    )


def _check_ids(path: Path, ids: np.ndarray, vocabulary: Vocabulary, start_with_cls: bool) -> None:
    cls = vocabulary.cls_id
    if ids.max(initial=0) >= len(vocabulary):
        cause = f"it holds id {ids.max()}, and the model has {len(vocabulary):,} tokens"
    elif start_with_cls and (ids[:, 0] != cls).any():
        cause = f"its records do not start with the model's [CLS], id {cls}"
    else:
        return
    raise TfbertError(
        f"{path} was made with another vocabulary: {cause}. "
        "Make the records again with this model's vocabulary."
    )


class ShardWriter:
    """Fills one split's shards, one after the other."""

    def __init__(self, folder: Path, split: str, records: int) -> None:
        count = -(-records // _SHARD_RECORDS)
        sizes = [(n + 1) * records // count - n * records // count for n in range(count)]
        self._room = {
            folder / f"{split}-{n:05d}-of-{len(sizes):05d}.tfrecord": size
            for n, size in enumerate(sizes)
        }
        self._file: tf.io.TFRecordWriter | None = None
        self.checksums: dict[str, str] = {}  # of the full shards, by name

    def write(self, records: Sequence[bytes]) -> None:
        try:
            self._write(records)
        except tf.errors.OpError as error:  # as on a full disk
            raise OSError(first_line(error)) from error

    def _write(self, records: Sequence[bytes]) -> None:
        while records:
            path, room = next(iter(self._room.items()))
            self._file = self._file or tf.io.TFRecordWriter(str(path))
            for record in records[:room]:
                self._file.write(record)
            self._room[path], records = room - len(records), records[room:]
            if self._room[path] <= 0:
                self._file.close()
                self._file, self.checksums[path.name] = None, sha256(path)
                del self._room[path]


class _Part(NamedTuple):
    """Some bytes of each record, in a matrix as wide as the longest needs."""

    data: np.ndarray
    used: np.ndarray
    sizes: np.ndarray


def serialize(features: Mapping[str, np.ndarray]) -> list[bytes]:
    """A `tf.train.Example` for each row of the arrays. Integers may not be negative.

    The bytes equal protobuf's own, in its deterministic order. Its classes, and TensorFlow's
    `encode_proto`, take longer over a record than all the rest of making it.
    """
    entries = []
    for name in sorted(features):
        values = features[name].reshape(len(features[name]), -1)
        if values.dtype.kind == "f":
            feature = _field(2, _field(1, [_whole(values.astype("<f4").view(np.uint8))]))
        else:
            feature = _field(3, _field(1, [_varints(values)]))
        key = _field(1, [_repeated(name.encode(), len(values))])
        entries += _field(1, key + _field(2, feature))
    data, used, sizes = zip(*_field(1, entries), strict=True)
    joined = np.hstack(data)[np.hstack(used)].tobytes()
    return [joined[start:end] for start, end in pairwise([0, *np.cumsum(sum(sizes)).tolist()])]


def _field(number: int, body: list[_Part]) -> list[_Part]:
    """A field of the wire type that has a length."""
    sizes = np.sum([part.sizes for part in body], axis=0)
    return [_repeated(bytes([number << 3 | 2]), len(sizes)), _varints(sizes[:, None]), *body]


def _varints(values: np.ndarray) -> _Part:
    """Seven bits to a byte, lowest first. The top bit says that another byte follows."""
    width = -(-int(values.max()).bit_length() // 7)
    if width <= 1:
        return _whole(values.astype(np.uint8))
    data, used = np.empty((*values.shape, width), np.uint8), np.ones((*values.shape, width), bool)
    for n in range(width - 1):
        used[..., n + 1] = goes_on = values > 127
        data[..., n] = values.astype(np.uint8) | goes_on.view(np.uint8) << 7
        values = values >> 7
    data[..., -1] = values
    data, used = data.reshape(len(data), -1), used.reshape(len(data), -1)
    return _Part(data, used, used.sum(axis=1, dtype=np.int32))


def _repeated(constant: bytes, count: int) -> _Part:
    return _whole(np.frombuffer(constant * count, np.uint8).reshape(count, -1))


def _whole(data: np.ndarray) -> _Part:
    return _Part(data, np.ones(data.shape, bool), np.full(len(data), data.shape[1]))
