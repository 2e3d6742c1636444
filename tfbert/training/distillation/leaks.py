"""Whether a teacher has trained on the rows that its student is scored on."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from tfbert.buckets.copies import recalled
from tfbert.datasets.examples import texts_of
from tfbert.records.manifest import records_of_run
from tfbert.records.record_set import RecordSet
from tfbert.runs.folder import Run
from tfbert.runs.start import as_run
from tfbert.training.distillation.sources import Keys, clean_texts, is_among, keys_of, split_keys
from tfbert.training.distillation.teachers import Teacher


def leaks(teacher: Teacher, records: RecordSet) -> list[str]:
    """Sentences for the user."""
    runs = list(_with_forebears(teacher.run, set()))
    known = [
        (run, path) for run in runs if (path := records_of_run(run.settings, run.fingerprints))
    ]
    keys = np.concatenate(
        [np.zeros(0, np.int64), *(k for pair in known for k in _trained_on(*pair))]
    )
    found = []
    for task in records.tasks:
        for split in ("dev", "test"):
            if (is_seen := is_among(split_keys(records, task, [split]), keys)).any():
                found.append(
                    f"{teacher.name} trained on {is_seen.sum():,} of the {len(is_seen):,} {split} "
                    f"rows of {task.name}, which flatters its score and the student's."
                )
    if len(known) < len(runs) and (records.has("dev") or records.has("test")):
        found.append(
            f"The rows that {teacher.name} trained on are not at hand, so it may have seen the dev "
            "or test rows. That would flatter its score and the student's."
        )
    return found


def _with_forebears(run: Run, seen: set[Path]) -> Iterator[Run]:
    """The run, any fine-tuned one that it started from, and its own teachers."""
    if run.tasks and run.folder.resolve() not in seen:
        seen.add(run.folder.resolve())
        yield run
        for name in (run.settings.get("model") or "", *(run.settings.get("teacher") or ())):
            if name and (earlier := as_run(recalled(name))):
                yield from _with_forebears(earlier, seen)


def _trained_on(run: Run, records: Path) -> Iterator[Keys]:
    for task in run.tasks:
        texts = texts_of(pd.read_parquet(records / task.name / "train.parquet"))
        yield from (keys_of(task, each) for each in (texts, clean_texts(task, texts)))
