"""Removes leakage from dev and test: a row that the model has met would inflate its score."""

from dataclasses import replace

import numpy as np

from tfbert.data.records.record_set import RecordSet
from tfbert.data.records.row_files import get_texts
from tfbert.data.seen import (
    SeenTexts,
    describe_unknown_texts,
    merge_seen,
    remember_stored_texts,
    remember_texts,
)
from tfbert.io.console import warn
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts


def remove_leaked_rows(records: RecordSet, earlier: SeenTexts, keeps_duplicates: bool) -> RecordSet:
    """Takes the dev and test rows that would inflate a score out of the records, and counts them.

    `earlier` holds the texts of the models that the run starts from or learns from. With
    `keeps_duplicates`, only the rows that those have trained on are taken out.
    """
    if records.splits_by_row:
        keeps_duplicates = True
    seen = [earlier]
    notes = []
    for task in records.tasks:
        task_seen = _hash_train_texts(records, task)
        for split in ("dev", "test"):
            texts = get_texts(records.rows(split, task))
            is_kept = np.ones(len(texts[0]), bool)
            leaks = _find_leaks(
                task,
                split,
                texts,
                task_seen=task_seen,
                earlier=earlier,
                keeps_duplicates=keeps_duplicates,
            )
            for cause, is_leaked in leaks.items():
                count = np.count_nonzero(is_leaked & is_kept)
                if count:
                    rows = f"{count:,} of the {len(is_kept):,} {split} rows"
                    notes.append(task.about(f"the scores leave out {rows}, whose texts {cause}."))
                is_kept &= ~is_leaked
            records = records.narrow_split(split, task, np.flatnonzero(is_kept))
            task_seen = merge_seen([task_seen, remember_texts(task, split, texts)])
        seen.append(task_seen)

    if earlier.unknown and (records.has("dev") or records.has("test")):
        notes.append(describe_unknown_texts(earlier))
    for note in notes:
        warn(note)
    warnings = (*records.warnings, *notes)
    return replace(records, seen_before=earlier, seen=merge_seen(seen), warnings=warnings)


def _find_leaks(
    task: Task,
    split: str,
    texts: Texts,
    task_seen: SeenTexts,
    earlier: SeenTexts,
    keeps_duplicates: bool,
) -> dict[str, np.ndarray]:
    """Marks the rows of a split that must not be scored, under each cause in words.

    `task_seen` holds the task's texts in the splits before this one.
    """
    task_split = task_seen.splits_of(task, texts)
    earlier_split = earlier.splits_of(task, texts)
    was_trained_on = earlier_split == "train"

    if split in task.later_splits:
        # Later rows repeat earlier texts in use too, so they are scored. But where train lacks the
        # text, an earlier model may have trained on this very row.
        leaks = {"an earlier model trained on": was_trained_on & (task_split != "train")}
        if split == "test" and "dev" not in task.later_splits:  # a dev file may hold these rows
            leaks["dev holds too"] = task_split == "dev"
        return leaks

    leaks = {"an earlier model trained on": was_trained_on}
    if keeps_duplicates:
        return leaks
    leaks["train holds too"] = task_split == "train"
    if split == "test":
        leaks["dev holds too"] = task_split == "dev"
        leaks["were in an earlier model's dev split"] = earlier_split == "dev"
    return leaks


def _hash_train_texts(records: RecordSet, task: Task) -> SeenTexts:
    if records.has_manifest:
        return merge_seen(remember_stored_texts(records.path, task, "train"))
    return remember_texts(task, "train", get_texts(records.rows("train", task)))
