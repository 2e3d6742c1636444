"""The transfer set: all that the student trains on, in its own tokens and with soft labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from tfbert.data.records.record_set import RecordSet
from tfbert.data.records.row_weights import count_windows
from tfbert.data.records.tfrecords import Records
from tfbert.data.tables.table import CHUNK_ROWS
from tfbert.distillation.label_stream import LabelStream
from tfbert.distillation.real_texts import hash_spellings
from tfbert.distillation.soft_labels import (
    SoftenedLabels,
    build_student_labels,
    harden_labels,
    soften_labels,
)
from tfbert.kinds import kind_of
from tfbert.runtime.layout import Features
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts, concatenate_texts, iter_text_chunks, select_texts
from tfbert.runtime.tokenizer import build_tokenizer


@dataclass(frozen=True)
class TransferRecords(Records):
    """Records in memory, without padding. `places` has each one's start and length in `tokens`."""

    tokens: np.ndarray = field(kw_only=True)  # [2, tokens]: the token ids and the segment ids

    def read(self, indices: np.ndarray) -> Features:
        """Returns these records, padded to the full length."""
        starts = self.places[indices, :1]  # [records, 1], like the lengths
        lengths = self.places[indices, 1:]
        offsets = np.arange(self.length)
        mask = (offsets < lengths).astype(np.int32)  # [records, length]
        positions = (starts + offsets) * mask  # padding reads token 0, and is then zeroed
        input_ids, segment_ids = self.tokens[:, positions] * mask
        return Features(input_ids, mask, segment_ids)


@dataclass(frozen=True)
class _Examples:
    texts: Texts
    labels: np.ndarray
    weights: np.ndarray
    temperature: float  # by which the teachers' labels were softened
    teacher_vectors: np.ndarray | None


def build_transfer_set(
    records: RecordSet, streams: Sequence[LabelStream], *, temperature: float, label_weight: float
) -> RecordSet:
    """Returns the records with a train split of the labelled rows and all the teachers' texts."""
    train: dict[str, Records] = {}
    for stream in streams:
        examples = _gather_examples(stream, temperature=temperature, label_weight=label_weight)
        train[stream.task.name] = _encode_examples(stream.task, examples, records)
    return replace(records, splits=records.splits | {"train": train})


def _gather_examples(stream: LabelStream, *, temperature: float, label_weight: float) -> _Examples:
    """Returns the labelled rows, followed by the teachers' other texts."""
    real = stream.real
    teacher_texts = stream.gather_texts()
    teacher_labels = stream.gather_labels()
    if len(teacher_labels):
        softened = soften_labels(stream.task, teacher_labels, temperature)
    else:
        softened = SoftenedLabels(teacher_labels, temperature=1.0)

    # Each labelled row's index among the teachers' texts, or -1.
    teacher_index = pd.Index(hash_spellings(teacher_texts))
    teacher_rows = teacher_index.get_indexer(hash_spellings(real.labelled))
    other_rows = np.setdiff1d(np.arange(len(teacher_labels)), teacher_rows)
    labels = build_student_labels(
        stream.task,
        labels=real.labels,
        teacher_labels=softened.labels,
        teacher_rows=teacher_rows,
        label_weight=label_weight,
    )
    texts = concatenate_texts(real.labelled, select_texts(teacher_texts, other_rows))
    # A text that only the teachers have labelled counts as much as the mean labelled row.
    weights = np.concatenate([real.weights, np.ones(len(other_rows), np.float32)])
    vectors = stream.gather_vectors()
    if vectors is not None:
        rows = np.concatenate([teacher_rows, other_rows])
        vectors = vectors[rows]
        vectors[rows < 0] = 0  # the vector loss skips a row of zeros
    return _Examples(texts, labels, weights, softened.temperature, vectors)


def _encode_examples(task: Task, examples: _Examples, records: RecordSet) -> TransferRecords:
    """Tokenizes the examples with the vocabulary and the layout of the student's records."""
    kind = kind_of(task)
    tokenizer = build_tokenizer(records.vocabulary)
    token_parts = []
    length_parts = []
    target_parts = []
    weight_parts = []
    for rows, texts in iter_text_chunks(examples.texts, CHUNK_ROWS):
        labels = examples.labels[rows]
        encoded = kind.encode(task, tokenizer, kind.align_texts(texts, labels), records.layout)
        input_ids, mask, segment_ids = encoded.features
        is_token = mask > 0
        token_parts.append(np.array([input_ids[is_token], segment_ids[is_token]], np.int32))
        length_parts.append(mask.sum(axis=1))
        target_parts.append(kind.build_targets(task, tokenizer, encoded, labels))
        record_counts = count_windows(encoded) if kind.has_windows else 1
        weight_parts.append(np.repeat(examples.weights[rows], record_counts))

    tokens = np.concatenate(token_parts, axis=1)
    lengths = np.concatenate(length_parts)
    soft_labels = np.concatenate(target_parts)
    max_seq_length = records.layout.max_seq_length
    label_dtype = kind.get_label_feature(task, max_seq_length).dtype
    return TransferRecords(
        files=(),
        stamps=(),
        length=max_seq_length,
        places=np.column_stack([lengths.cumsum() - lengths, lengths]),
        labels=harden_labels(task, soft_labels).astype(label_dtype),
        used_ids=np.flatnonzero(np.bincount(tokens[0])),
        soft_labels=soft_labels,
        temperature=examples.temperature,
        teacher_vectors=examples.teacher_vectors,
        weights=np.concatenate(weight_parts),
        tokens=tokens,
    )
