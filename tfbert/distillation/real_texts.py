"""The real texts that a student may learn from. None is a dev or test text, or duplicates one."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tfbert.data.duplicates import hash_texts, select_main_texts
from tfbert.data.records.record_set import RecordSet
from tfbert.data.records.row_files import get_texts
from tfbert.io.console import say
from tfbert.kinds import kind_of
from tfbert.runtime.cleaning import clean_texts
from tfbert.runtime.errors import TfbertError, counted
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts, select_texts


@dataclass(frozen=True)
class HeldOutTexts:
    """The dev and test texts of all tasks.

    The encoder is shared, so no task may learn from a text that another is scored on.
    """

    hashes: np.ndarray  # by `hash_texts`
    digest: bytes  # what the name of a folder of stored labels takes from them

    def mark(self, texts: Texts) -> np.ndarray:
        """Returns a mask of the rows that are held out, or of which one column is."""
        is_held_out = np.isin(hash_texts(texts), self.hashes)
        if len(texts) > 1:
            for column in texts:
                is_held_out |= np.isin(hash_texts([column]), self.hashes)
        return is_held_out


@dataclass(frozen=True, kw_only=True)
class RealTexts:
    """One task's labelled and unlabelled texts, after their clean-up."""

    task: Task
    labelled: Texts
    labels: np.ndarray
    weights: np.ndarray  # of the labelled rows, with a mean of about 1
    unlabelled: Texts  # without duplicates of each other or of a labelled text
    held_out: HeldOutTexts


def hash_spellings(texts: Texts) -> np.ndarray:
    """Returns a 64-bit hash of each row, which ignores only case, spacing and the columns' order.

    It is stricter than `hash_texts`, which finds duplicates. The folders of stored labels are named
    with it, so it must never change.
    """
    spellings = []
    for row in zip(*texts, strict=True):
        normalized = [" ".join(text.casefold().split()) for text in row]
        spellings.append("\n".join(sorted(normalized)))
    return pd.util.hash_array(np.array(spellings, object), categorize=False).view(np.int64)


def collect_real_texts(records: RecordSet, unlabelled: Mapping[str, Texts]) -> list[RealTexts]:
    """Returns the real texts of each task of the records. `unlabelled` is by task name."""
    held_out = _collect_held_out_texts(records)
    return [
        _collect_task_texts(records, task, unlabelled.get(task.name), held_out)
        for task in records.tasks
    ]


def _collect_held_out_texts(records: RecordSet) -> HeldOutTexts:
    hashes = []
    spelling_hashes = []
    for task in records.tasks:
        for split in ("dev", "test"):
            texts = _read_scored_texts(records, task, split)
            hashes.append(hash_texts(texts))
            spelling_hashes.append(hash_spellings(texts))
    digest = np.unique(np.concatenate(spelling_hashes)).tobytes()
    return HeldOutTexts(np.concatenate(hashes), digest)


def _read_scored_texts(records: RecordSet, task: Task, split: str) -> Texts:
    """Returns the texts of dev or test that no student may learn from."""
    texts = _read_grouping_texts(records, task, split)
    if split not in task.later_splits:
        return texts
    # Under a split by time, a text that recurs in a later row is still one of train's.
    train_hashes = hash_texts(_read_grouping_texts(records, task, "train"))
    is_in_train = np.isin(hash_texts(texts), train_hashes)
    return select_texts(texts, np.flatnonzero(~is_in_train))


def _read_grouping_texts(records: RecordSet, task: Task, split: str) -> Texts:
    """Returns the columns that keep rows in one split, such as the passage of some questions."""
    texts = clean_texts(task, get_texts(records.rows(split, task)))
    columns = kind_of(task).reading.grouped_by or slice(None)
    return select_main_texts(task, texts)[columns]


def _collect_task_texts(
    records: RecordSet, task: Task, unlabelled: Texts | None, held_out: HeldOutTexts
) -> RealTexts:
    texts = clean_texts(task, get_texts(records.rows("train", task)))
    labels = records.labels("train", task)
    rows = records.train_rows(task, deduplicate=True)
    if not len(labels):
        raise TfbertError(f"{records.path} holds no texts for a teacher. Use make_records.")
    texts = kind_of(task).align_texts(texts, labels)
    rows = rows[rows < len(labels)]  # where a row has several records, `train_rows` counts those

    is_leaked = held_out.mark(texts)
    if is_leaked.all():
        raise TfbertError(f"Every train row of the {task.title} is in dev or test. Split it anew.")
    if is_leaked.any():
        say(task.about(f"left out {counted(is_leaked.sum(), 'train row')} of dev or test."))
    rows = rows[~is_leaked[rows]]

    kept_unlabelled: Texts = [[] for _ in texts]
    if unlabelled:
        kept_unlabelled = _filter_unlabelled(task, unlabelled, labelled=texts, held_out=held_out)
    return RealTexts(
        task=task,
        labelled=select_texts(texts, rows),
        labels=labels[rows],
        weights=records.example_weights("train", task)[rows],
        unlabelled=kept_unlabelled,
        held_out=held_out,
    )


def _filter_unlabelled(
    task: Task, unlabelled: Texts, *, labelled: Texts, held_out: HeldOutTexts
) -> Texts:
    """Cleans the texts, and drops those that are held out, empty or duplicates."""
    texts = clean_texts(task, unlabelled)
    hashes = hash_texts(texts)
    is_held_out = held_out.mark(texts)
    is_empty = np.array([not text.strip() for text in texts[0]], bool)
    is_duplicate = pd.Index(hashes).duplicated() | np.isin(hashes, hash_texts(labelled))
    kept_rows = np.flatnonzero(~(is_held_out | is_duplicate | is_empty))

    held_out_count = is_held_out.sum()
    useless_count = len(hashes) - len(kept_rows) - held_out_count
    message = (
        f"took {counted(len(kept_rows), 'unlabelled text')}, and left out {held_out_count:,} of "
        f"dev or test and {useless_count:,} that are empty or duplicates."
    )
    say(task.about(message))
    return select_texts(texts, kept_rows)
