"""The real texts that a student may learn from: none is a dev or test text, or a copy of one."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tfbert.console import counted, say
from tfbert.datasets.examples import texts_of
from tfbert.datasets.splits import copy_keys
from tfbert.errors import TfbertError
from tfbert.kinds import kind_of
from tfbert.records.record_set import RecordSet
from tfbert.tasks import Task, Texts
from tfbert.text.cleanup import cleaned

Keys = np.ndarray  # a hash for each row


@dataclass(frozen=True)
class RealTexts:
    """After their clean-up."""

    task: Task
    labelled: Texts
    labels: np.ndarray
    unlabelled: Texts  # none twice, and none that is labelled
    held_out: Keys
    held_out_digest: bytes  # of their `spelling_keys`


def real_texts(records: RecordSet, unlabelled: dict[str, list[list[str]]]) -> list[RealTexts]:
    # The encoder is shared, so no task may learn from what another is scored on.
    scored = [_grouped_texts(records, t, split) for t in records.tasks for split in ("dev", "test")]
    held_out = np.concatenate(list(map(copy_keys, scored)))
    digest = np.unique(np.concatenate(list(map(spelling_keys, scored)))).tobytes()
    return [_of_task(records, t, unlabelled.get(t.name), held_out, digest) for t in records.tasks]


def spelling_keys(texts: Texts) -> Keys:
    """Stricter than `copy_keys`. The teacher's stored labels are found and told apart by these."""
    plain = [
        "\n".join(sorted(" ".join(text.casefold().split()) for text in row))
        for row in zip(*texts, strict=True)
    ]
    return pd.util.hash_array(np.array(plain, object), categorize=False).view(np.int64)


def _grouped_texts(records: RecordSet, task: Task, split: str) -> Texts:
    """What rows that must share a split have in common, such as the passage of some questions."""
    texts = clean_texts(task, texts_of(records.rows(split, task)))
    return texts[kind_of(task).READING.grouped_by or slice(None)]


def clean_texts(task: Task, texts: Texts) -> Texts:
    return [cleaned(column, task.clean) for column in texts]


def is_held_out(texts: Texts, held_out: Keys) -> np.ndarray:
    """Also where only one text of a pair is a whole dev or test text."""
    keys = [copy_keys(texts), *(copy_keys([column]) for column in texts if texts[1:])]
    return np.any([is_among(each, held_out) for each in keys], axis=0)


def is_among(keys: Keys, others: Keys) -> np.ndarray:
    return pd.Index(keys).isin(others)


def taken(texts: Texts, rows: Iterable[int]) -> list[list[str]]:
    chosen = list(rows)
    return [[column[n] for n in chosen] for column in texts]


def _of_task(
    records: RecordSet, task: Task, given: Texts | None, held_out: Keys, digest: bytes
) -> RealTexts:
    texts = clean_texts(task, texts_of(records.rows("train", task)))
    labels, rows = records.labels("train", task), records.train_rows(task, skip_copies=True)
    if windowing := kind_of(task).windowing:
        if not records.has_manifest:
            raise TfbertError(
                f"{records.path} holds no texts for a teacher. Make it with make_records."
            )
        texts, rows = windowing.as_labelled(texts, labels), np.arange(len(labels))
    is_leaked = is_held_out(texts, held_out)
    if is_leaked.all():
        raise TfbertError(f"Every train row of {task.name} is in dev or test too. Split it anew.")
    if is_leaked.any():
        say(f"{task.name}: left out {counted(is_leaked.sum(), 'train row')} of dev or test.")
    rows = rows[~is_leaked[rows]]

    more = clean_texts(task, given or [[] for _ in texts])
    keys, is_held = copy_keys(more), is_held_out(more, held_out)
    is_empty = np.array([not text.strip() for text in more[0]], bool)
    is_copy = pd.Index(keys).duplicated() | is_among(keys, copy_keys(texts))
    kept = np.flatnonzero(~(is_held | is_copy | is_empty))
    if given:
        say(
            f"{task.name}: took {counted(len(kept), 'unlabelled text')}, and left out "
            f"{is_held.sum():,} of dev or test and {len(keys) - len(kept) - is_held.sum():,} that "
            "are empty or copies."
        )
    return RealTexts(task, taken(texts, rows), labels[rows], taken(more, kept), held_out, digest)
