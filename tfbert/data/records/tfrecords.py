"""Reads TFRecord files at random.

One pass checks every record and notes where it lies. After that any batch can be read directly,
so an epoch is a true permutation, and no shuffle buffer holds records in memory.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfbert.data.records.framing import iter_records
from tfbert.data.records.parsing import FeatureSpec, MismatchError, parse_examples
from tfbert.kinds.base import LabelFeature
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.layout import Features
from tfbert.runtime.vocabulary import Vocabulary

_SCAN_BATCH_SIZE = 4096

_Specs = dict[str, FeatureSpec]


class Masks(NamedTuple):
    """The official features of MLM, each of shape (examples, max_predictions_per_seq)."""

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
    """The examples of one split of one task, without any that only pad a batch.

    Their labels are in memory, and their tokens are read from the files on demand.
    """

    files: tuple[Path, ...]
    stamps: tuple[tuple[int, int], ...]  # each file's size and time, when it was checked
    length: int  # in tokens
    places: np.ndarray  # (examples, 3): the file's number, the offset and the size
    labels: np.ndarray  # in pretraining records, NSP's, or -1 where they have none
    predictions: int = 0  # the length of the MLM features, if the records have them
    masked_share: float = 0.0  # of all tokens
    used_ids: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # distinct token ids
    soft_labels: np.ndarray | None = None  # only in a student's records
    temperature: float = 1.0  # that the soft labels were softened with
    # Only in a pruned student's records: what the teacher's head has read, or zeros for a record
    # that the teacher had no time for. The shape is (examples, hidden_size), in float16.
    teacher_vectors: np.ndarray | None = None
    weights: np.ndarray | None = None  # only in a student's records, which have no row files

    def __len__(self) -> int:
        return len(self.labels)

    def read(self, indices: np.ndarray) -> Features:
        """Reads the input features of these examples."""
        return Features(**self._read_arrays(indices, _build_input_specs(self.length)))

    def read_masked(self, indices: np.ndarray) -> tuple[Features, Masks]:
        """Reads the input features of these pretraining examples, and their MLM features."""
        specs = _build_input_specs(self.length) | _build_mask_specs(self.predictions)
        arrays = self._read_arrays(indices, specs)
        features = Features(*(arrays[name] for name in Features._fields))
        masks = Masks(*(arrays[name] for name in Masks._fields))
        return features, masks

    def batches(self, size: int) -> Iterator[np.ndarray]:
        """Yields the indices of all examples in order, a batch at a time."""
        for start in range(0, len(self), size):
            yield np.arange(start, min(start + size, len(self)))

    def _read_arrays(self, indices: np.ndarray, specs: _Specs) -> Arrays:
        places = self.places[indices].tolist()
        file_numbers = {place[0] for place in places}
        descriptors = {number: os.open(self.files[number], os.O_RDONLY) for number in file_numbers}
        try:
            for number, descriptor in descriptors.items():
                if _read_stamp(descriptor) != self.stamps[number]:
                    raise TfbertError(
                        f"{self.files[number]} changed during the run. Leave a run's records as "
                        "they are until it ends, and start this one again."
                    )
            serialized = [
                os.pread(descriptors[number], size, offset) for number, offset, size in places
            ]
        finally:
            for descriptor in descriptors.values():
                os.close(descriptor)
        return parse_examples(serialized, specs)


def scan_records(files: Sequence[Path], shape: RecordShape, vocabulary: Vocabulary) -> Records:
    """Indexes the files, and checks that they are whole and made with this vocabulary."""
    stamps = tuple(map(_read_stamp, files))
    places = [np.zeros((0, 3), np.int64)]
    labels: list[np.ndarray] = [np.zeros((0, *shape.label.shape), shape.label.dtype)]
    is_id_used = np.zeros(len(vocabulary), bool)
    token_count = 0
    masked_count = 0
    for file_number, path in enumerate(files):
        for offsets, sizes, arrays in _scan_file(path, shape):
            is_real = arrays["is_real_example"] == 1  # Google's scripts pad their last batch
            _check_vocabulary(path, arrays, is_real, vocabulary=vocabulary)
            file_numbers = np.full_like(sizes, file_number)
            places.append(np.stack([file_numbers, offsets, sizes], axis=1)[is_real])
            labels.append(_extract_labels(arrays, shape.label)[is_real])
            is_id_used[arrays["input_ids"][is_real]] = True
            token_count += int(arrays["input_mask"].sum())
            if shape.predictions:
                masked_count += int(np.count_nonzero(arrays["masked_lm_weights"]))
    return Records(
        files=tuple(files),
        stamps=stamps,
        length=shape.length,
        places=np.concatenate(places),
        labels=np.concatenate(labels),
        predictions=shape.predictions,
        masked_share=masked_count / max(token_count, 1),
        used_ids=np.flatnonzero(is_id_used),
    )


class _ScannedBatch(NamedTuple):
    offsets: np.ndarray  # of each record's data in its file
    sizes: np.ndarray  # in bytes
    arrays: Arrays


def _scan_file(path: Path, shape: RecordShape) -> Iterator[_ScannedBatch]:
    specs = _build_all_specs(shape)
    records = iter_records(path)
    try:
        while batch := list(islice(records, _SCAN_BATCH_SIZE)):
            offsets, serialized = zip(*batch, strict=True)
            sizes = np.fromiter(map(len, serialized), np.int64)
            yield _ScannedBatch(np.array(offsets), sizes, parse_examples(serialized, specs))
    except MismatchError as error:
        purpose = "pretraining" if shape.predictions else "one task's"
        raise TfbertError(
            f"{path} does not hold {purpose} records of length {shape.length} throughout. "
            "Make all the records again, with the same lengths."
        ) from error


def _check_vocabulary(
    path: Path, arrays: Arrays, is_real: np.ndarray, vocabulary: Vocabulary
) -> None:
    input_ids = arrays["input_ids"][is_real]
    largest_id = input_ids.max(initial=0)
    if "masked_lm_ids" in arrays:
        largest_id = max(largest_id, arrays["masked_lm_ids"][is_real].max(initial=0))

    if largest_id >= len(vocabulary):
        cause = f"it holds id {largest_id}, and the model has {len(vocabulary):,} tokens"
    elif (input_ids[:, 0] != vocabulary.cls_id).any():
        cause = f"its records do not start with the model's [CLS], id {vocabulary.cls_id}"
    else:
        return
    raise TfbertError(
        f"{path} was made with another vocabulary: {cause}. "
        "Make the records again with this model's vocabulary."
    )


def _extract_labels(arrays: Arrays, label: LabelFeature) -> np.ndarray:
    if isinstance(label.name, str):
        labels = arrays[label.name]
    else:
        labels = np.stack([arrays[name] for name in label.name], axis=-1)
    if label.dtype is not np.float32:
        # Clipped, so that an id too large for a narrow type cannot pass for a valid one.
        labels = labels.clip(max=np.iinfo(label.dtype).max)
    return labels.reshape(-1, *label.shape).astype(label.dtype)


def _read_stamp(file: Path | int) -> tuple[int, int]:
    status = os.stat(file)  # noqa: PTH116  (it may be a descriptor)
    return status.st_size, status.st_mtime_ns


def _build_input_specs(length: int) -> _Specs:
    return {name: FeatureSpec((length,)) for name in Features._fields}


def _build_mask_specs(predictions: int) -> _Specs:
    return {
        "masked_lm_positions": FeatureSpec((predictions,)),
        "masked_lm_ids": FeatureSpec((predictions,)),
        "masked_lm_weights": FeatureSpec((predictions,), is_float=True),
    }


def _build_all_specs(shape: RecordShape) -> _Specs:
    specs = _build_input_specs(shape.length)
    specs["is_real_example"] = FeatureSpec((), default=1)
    if shape.predictions:
        specs |= _build_mask_specs(shape.predictions)

    label = shape.label
    is_float = label.dtype is np.float32
    default = -1 if shape.predictions else None  # records for MLM alone have no label
    if isinstance(label.name, str):
        specs[label.name] = FeatureSpec(tuple(label.shape), is_float, default)
    else:
        for name in label.name:
            specs[name] = FeatureSpec((), is_float, default)
    return specs
