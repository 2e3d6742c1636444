"""Which dev and test rows may be scored. A row that the model has met would flatter its score."""

from dataclasses import replace

import numpy as np

from tfbert.data.examples import texts_of
from tfbert.data.record_set import RecordSet
from tfbert.data.seen import SeenTexts, all_seen, cannot_be_told, seen_in, seen_in_records
from tfbert.io.console import warn
from tfbert.runtime.config import Task, Texts


def remove_leaked_rows(records: RecordSet, earlier: SeenTexts, keeps_duplicates: bool) -> RecordSet:
    """Takes the dev and test rows that would flatter a score out of the records, and counts them.

    `earlier` holds the texts of the models that the run starts from or learns from. With
    `keeps_duplicates`, only the rows that those have trained on are taken out.
    """
    keeps_duplicates = keeps_duplicates or records.splits_by_row
    seen = [earlier]
    notes = []
    for task in records.tasks:
        own = _hash_train_texts(records, task)
        for split in ("dev", "test"):
            texts = texts_of(records.rows(split, task))
            is_kept = np.ones(len(texts[0]), bool)
            leaks = _find_leaks(task, split, texts, own, earlier, keeps_duplicates)
            for cause, is_leaked in leaks.items():
                count = np.count_nonzero(is_leaked & is_kept)
                if count:
                    rows = f"{count:,} of the {len(is_kept):,} {split} rows"
                    notes.append(task.about(f"the scores leave out {rows}, whose texts {cause}."))
                is_kept &= ~is_leaked
            records = records.only(split, task, np.flatnonzero(is_kept))
            own = all_seen([own, seen_in(task, split, texts)])
        seen.append(own)

    if earlier.unknown and (records.has("dev") or records.has("test")):
        notes.append(cannot_be_told(earlier))
    for note in notes:
        warn(note)
    warnings = (*records.warnings, *notes)
    return replace(records, seen_before=earlier, seen=all_seen(seen), warnings=warnings)


def _find_leaks(
    task: Task,
    split: str,
    texts: Texts,
    own: SeenTexts,
    earlier: SeenTexts,
    keeps_duplicates: bool,
) -> dict[str, np.ndarray]:
    """Marks the rows of a split that must not be scored, under each cause in words.

    `own` holds the task's texts in the splits before this one.
    """
    own_split = own.splits_of(task, texts)
    earlier_split = earlier.splits_of(task, texts)
    was_trained_on = earlier_split == "train"

    if split in task.later_splits:
        # Later rows repeat earlier texts in use too, so they are scored. But where train lacks the
        # text, an earlier model may have trained on this very row.
        leaks = {"an earlier model trained on": was_trained_on & (own_split != "train")}
        if split == "test" and "dev" not in task.later_splits:  # a dev file may hold these rows
            leaks["dev holds too"] = own_split == "dev"
        return leaks

    leaks = {"an earlier model trained on": was_trained_on}
    if keeps_duplicates:
        return leaks
    leaks["train holds too"] = own_split == "train"
    if split == "test":
        leaks["dev holds too"] = own_split == "dev"
        leaks["were in an earlier model's dev split"] = earlier_split == "dev"
    return leaks


def _hash_train_texts(records: RecordSet, task: Task) -> SeenTexts:
    if records.has_manifest:
        return all_seen(seen_in_records(records.path, task, "train"))
    return seen_in(task, "train", texts_of(records.rows("train", task)))
