"""The transfer set: all that the student trains on, in its own tokens."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from tfbert.datasets.seen import SeenTexts, seen_in
from tfbert.kinds import kind_of
from tfbert.kinds.interface import SoftLabels, Windowing
from tfbert.records.reader import Records
from tfbert.records.record_set import RecordSet
from tfbert.runs.comparison import TextCounts
from tfbert.settings.distill import DistillSettings
from tfbert.tables.arrays import objects
from tfbert.tables.table import CHUNK_ROWS
from tfbert.tasks import Texts
from tfbert.text.features import Features, featurize
from tfbert.text.subwords import plain_tokenizer
from tfbert.text.windows import all_features, windows_of
from tfbert.training.distillation.labelling import Lesson
from tfbert.training.distillation.sources import is_among, spelling_keys, taken


@dataclass(frozen=True)
class TransferRecords(Records):
    """In memory, without their padding. `places` has each one's start and length among `tokens`."""

    tokens: np.ndarray = field(kw_only=True)  # (2, tokens): ids and segment ids

    def read(self, indices: np.ndarray) -> Features:
        starts, lengths = self.places[indices].T[:, :, None]
        mask = (np.arange(self.length) < lengths).astype(np.int32)
        ids, segments = self.tokens[:, (starts + np.arange(self.length)) * mask] * mask
        return Features(ids, mask, segments)


def transfer_set(
    records: RecordSet, lessons: Sequence[Lesson], settings: DistillSettings
) -> RecordSet:
    train: dict[str, Records] = {}
    for lesson in lessons:
        kind, (texts, labels) = kind_of(lesson.task), _labelled_by_teachers(lesson)
        if kind.windowing:
            train[lesson.task.name] = _in_windows(records, lesson, kind.windowing, texts, labels)
        elif soft := kind.SOFT_LABELS:
            temperature = 1.0
            if soft.softened and len(labels):
                labels = soft.softened(labels, temperature := settings.teacher_temperature or 1)
            own = _soft(records, lesson, soft, texts, labels, settings.label_weight)
            train[lesson.task.name] = replace(own, temperature=temperature)
    return replace(records, splits=records.splits | {"train": train})


def text_counts(lesson: Lesson) -> TextCounts:
    keys, real = spelling_keys(_labelled_by_teachers(lesson)[0]), lesson.real
    own, unlabelled = (
        int(is_among(keys, spelling_keys(t)).sum()) for t in (real.labelled, real.unlabelled)
    )
    return TextCounts(len(real.labels), unlabelled, len(keys) - own - unlabelled)


def seen_in_lesson(lesson: Lesson) -> SeenTexts:
    return seen_in("train", _labelled_by_teachers(lesson)[0])


def _labelled_by_teachers(lesson: Lesson) -> tuple[Texts, np.ndarray]:
    shards = [each for each in lesson.shards if len(each.labels)]
    texts = _joined([[] for _ in lesson.real.labelled], *(each.texts for each in shards))
    return texts, np.concatenate([each.labels for each in shards]) if shards else np.zeros(0)


def _soft(
    records: RecordSet,
    lesson: Lesson,
    soft: SoftLabels,
    texts: Texts,
    found: np.ndarray,
    weight: float,
) -> TransferRecords:
    """A labelled row that the teachers had no time for has its own label alone."""
    real, keys = lesson.real, spelling_keys(texts)
    own = soft.of_labels(real.task, real.labels).astype(np.float32)
    found = found.reshape(-1, *own.shape[1:])
    places = pd.Index(keys).get_indexer(own_keys := spelling_keys(real.labelled))
    own[places >= 0] = weight * own[places >= 0] + (1 - weight) * found[places[places >= 0]]
    others = np.flatnonzero(~is_among(keys, own_keys))
    texts = _joined(real.labelled, taken(texts, others))
    labels = np.r_[own, found[others]].astype(np.float32)
    tokenizer = plain_tokenizer(records.vocabulary)
    features = (featurize(tokenizer, some, records.layout)[0] for _, some in _chunks(texts))
    hard = soft.hardened(labels).astype(real.labels.dtype)
    return replace(
        _unpadded(features, records.layout.max_seq_length), labels=hard, soft_labels=labels
    )


def _in_windows(
    records: RecordSet, lesson: Lesson, windowing: Windowing, texts: Texts, found: np.ndarray
) -> TransferRecords:
    task, length = lesson.task, records.layout.max_seq_length
    labels = objects([*lesson.real.labels, *map(json.loads, found)])
    tokenizer, targets = plain_tokenizer(records.vocabulary), list[np.ndarray]()

    def features() -> Iterator[Features]:
        for rows, some in _chunks(_joined(lesson.real.labelled, texts)):
            some = windowing.as_labelled(some, labels[rows])
            windows = windows_of(task, tokenizer, some, length)
            for each in zip(some[-1], windows, labels[rows], strict=True):
                targets.append(windowing.targets(task, tokenizer, *each))
            yield all_features(windows)

    unpadded = _unpadded(features(), length)
    dtype = kind_of(task).label_feature(task, length).dtype
    return replace(unpadded, labels=np.concatenate(targets).astype(dtype))


def _unpadded(parts: Iterable[Features], length: int) -> TransferRecords:
    """Without labels as yet."""
    pairs = [
        (np.array([ids[mask > 0], segments[mask > 0]], np.int32), mask.sum(1))
        for ids, mask, segments in parts
    ]
    tokens, lengths = map(np.hstack, zip(*pairs, strict=True))
    places = np.c_[lengths.cumsum() - lengths, lengths]
    used = np.flatnonzero(np.bincount(tokens[0]))
    return TransferRecords((), (), length, places, np.zeros(0), used_ids=used, tokens=tokens)


def _joined(*parts: Texts) -> Texts:
    return [[text for own in columns for text in own] for columns in zip(*parts, strict=True)]


def _chunks(texts: Texts) -> Iterator[tuple[slice, Texts]]:
    for start in range(0, len(texts[0]), CHUNK_ROWS):
        yield (rows := slice(start, start + CHUNK_ROWS)), [column[rows] for column in texts]
