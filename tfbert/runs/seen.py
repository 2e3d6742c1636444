"""Which texts a run and its ancestors have seen, and keeping those out of a later run's scores."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from pyarrow import ArrowException
from pyarrow.parquet import ParquetFile

from tfbert.buckets.copies import recalled
from tfbert.configs.export_names import EXPORT_FILE
from tfbert.console import warn
from tfbert.datasets.examples import texts_of
from tfbert.datasets.seen import ROLES, SeenTexts, all_seen, seen_in
from tfbert.errors import TfbertError, listing, redacted
from tfbert.outputs import whole_file
from tfbert.pretrained.sources import is_size
from tfbert.records.manifest import records_of_run
from tfbert.runs.folder import SEEN_FILE, Run
from tfbert.runs.start import Start, as_run
from tfbert.tasks import SPLITS, TEXT_COLUMNS, Task

if TYPE_CHECKING:  # `evaluate` of an export needs no TensorFlow
    from tfbert.records.record_set import RecordSet

_VERSION = 1
_ROWS_AT_ONCE = 8192


def save_seen(run: Run, seen: SeenTexts) -> None:
    parts = [pd.DataFrame({"key": seen.keys.get(role, ()), "role": role}) for role in ROLES]
    frame = pd.concat(part.astype({"key": np.int64}) for part in parts)
    frame.attrs = {"format_version": _VERSION, "unknown": list(seen.unknown)}
    with whole_file(run.folder / SEEN_FILE) as partial:
        frame.to_parquet(partial, index=False, write_page_checksum=True)


def seen_by(run: Run, visited: frozenset[Path] = frozenset()) -> SeenTexts:
    """An export and a hub's model keep no hashes. Nor does an older run, but its records tell."""
    if run.is_export or run.source:
        return SeenTexts(unknown=(run.name,) if run.tasks else ())
    if (run.folder / SEEN_FILE).is_file():
        return _read(run.folder / SEEN_FILE)
    if (folder := run.folder.resolve()) in visited:
        return SeenTexts()
    return all_seen([*_of_its_records(run), *_of_its_ancestors(run, visited | {folder})])


def seen_by_start(start: Start) -> SeenTexts:
    """Before `for_tasks`, which may drop a hub's head but not what its encoder has learned."""
    if start.run:
        return seen_by(start.run)
    return SeenTexts(unknown=(start.name,) if Path(start.name, EXPORT_FILE).is_file() else ())


def cannot_be_told(seen: SeenTexts) -> str:
    return (
        f"It cannot be told which texts {listing(seen.unknown)} trained on. If any of them are "
        "scored here, the score is too high."
    )


def without_trained(records: "RecordSet", earlier: SeenTexts, keeps_copies: bool) -> "RecordSet":
    """The records without the dev and test rows that an earlier model has trained on.

    Copies of the task's own train rows go too, unless the run `keeps_copies`.
    """
    own, notes = [], []
    for task in records.tasks:
        own.append(train := all_seen(_of_records(records, task, "train")))
        for split in ("dev", "test"):
            texts = texts_of(records.rows(split, task))
            is_earlier = earlier.is_trained(task, texts)
            is_copy = train.is_trained(task, texts) & ~is_earlier & (not keeps_copies)
            causes = ("an earlier model trained on", is_earlier), ("train holds too", is_copy)
            notes += [
                f"{task.name}: the scores leave out {rows.sum():,} of the {len(rows):,} {split} "
                f"rows, whose texts {cause}."
                for cause, rows in causes
                if rows.any()
            ]
            records = records.only(split, task, np.flatnonzero(~is_earlier & ~is_copy))
            own.append(seen_in(split, texts))
    if earlier.unknown and (records.has("dev") or records.has("test")):
        notes.append(cannot_be_told(earlier))
    for note in notes:
        warn(note)
    seen, warnings = all_seen([earlier, *own]), (*records.warnings, *notes)
    return replace(records, seen_before=earlier, seen=seen, warnings=warnings)


def _read(path: Path) -> SeenTexts:
    try:
        frame = pd.read_parquet(path, page_checksum_verification=True)
        version, unknown = frame.attrs["format_version"], tuple(frame.attrs["unknown"])
    except (ArrowException, OSError, KeyError) as error:
        raise TfbertError(f"{path} is cut short or damaged. Copy the run again.") from error
    if version > _VERSION:
        raise TfbertError(f"{path} has format version {version}. Upgrade tfbert.")
    return SeenTexts({r: frame["key"][frame["role"] == r].to_numpy() for r in ROLES}, unknown)


def _of_records(records: "RecordSet", task: Task, split: str) -> Iterable[SeenTexts]:
    if records.has_manifest:
        return _of_file(records.path, task, split)
    return [seen_in(split, texts_of(records.rows(split, task)))]


def _of_file(records: Path, task: Task, split: str) -> Iterator[SeenTexts]:
    with ParquetFile(records / task.name / f"{split}.parquet") as file:
        for batch in file.iter_batches(_ROWS_AT_ONCE, columns=TEXT_COLUMNS[: len(task.text)]):
            yield seen_in(split, [column.to_pylist() for column in batch.columns])


def _of_its_records(run: Run) -> list[SeenTexts]:
    """Pretraining reads no labels, so its texts give no answer away."""
    unknown = SeenTexts(unknown=(run.name,))
    if not run.tasks:
        return []
    if not (path := records_of_run(run.settings, run.fingerprints)):
        return [unknown]
    try:
        found = [each for t in run.tasks for split in SPLITS for each in _of_file(path, t, split)]
    except (ArrowException, OSError):
        return [unknown]
    return [*found, unknown] if run.settings.get("unlabelled_data") else found


def _of_its_ancestors(run: Run, visited: frozenset[Path]) -> Iterator[SeenTexts]:
    model, teachers = run.settings.get("model"), run.settings.get("teacher") or ()
    for name in filter(None, (model, *teachers)):
        if earlier := as_run(place := recalled(name)):
            yield seen_by(earlier, visited)
        elif name in teachers or not (is_size(name) or run.model_commit or Path(place).exists()):
            yield SeenTexts(unknown=(redacted(name),))
