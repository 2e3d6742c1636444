"""The record sets that a training job makes for itself, when it is given no suitable one."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from tfbert.data.records.finding import find_earlier_copy
from tfbert.data.records.manifest import read_manifest
from tfbert.io.console import say
from tfbert.io.output_folder import find_unused_folder
from tfbert.io.provenance import DataFile
from tfbert.jobs.make_records import write_record_set
from tfbert.models.model import Model
from tfbert.models.run.description import find_run
from tfbert.settings.finetune import FinetuneSettings
from tfbert.settings.make_records import MakeRecordsSettings
from tfbert.settings.model import VocabularySettings
from tfbert.settings.windows import RECORD_WINDOW_FLAGS


@dataclass(frozen=True)
class NamedRecords:
    """The record set that a job's flags name, or that the job has found."""

    path: Path
    # The tables that the job has just read. An earlier copy of the records may be from other bytes
    # with the same rows, or from a release that kept no checksums.
    data: tuple[DataFile, ...] = ()


def make_records_for_training(
    settings: FinetuneSettings, model: str | Path | None, teachers: Sequence[Model]
) -> NamedRecords:
    """Returns the record set for `finetune --data`. It reuses an earlier one that is the same."""
    record_settings = derive_record_settings(settings, model)
    cross_validates = _will_cross_validate(settings, record_settings.model)
    folder = write_record_set(record_settings, cross_validates=cross_validates, teachers=teachers)
    data = read_manifest(folder).data
    return NamedRecords(_prefer_earlier_copy(folder), data)


def derive_record_settings(
    settings: FinetuneSettings, model: str | Path | None = None
) -> MakeRecordsSettings:
    """Returns the settings of make_records that a training job's flags imply.

    `model` takes the place of the one that the flags name.
    """
    names = {field.name for field in fields(VocabularySettings)}
    names |= {"max_seq_length", *RECORD_WINDOW_FLAGS, "version_2_with_negative", "random_seed"}
    names.discard("overwrite")  # that one is about the run's folder
    flags = {name: value for name, value in settings.given().items() if name in names}
    flags["model"] = model or settings.model or settings.init_checkpoint
    return MakeRecordsSettings(**flags, **settings.data_flags())


def remake_records(
    records: Path, settings: VocabularySettings, length: int | None = None, beside: bool = False
) -> Path:
    """Writes a record set's rows and splits again, for this model's tokenizer and any new length.

    The new record set goes into records/, or with `beside` into the old one's parent folder.
    """
    difference = "tokenizer" if length is None else "tokenizer or length"
    say(f"{records} was made for another {difference}. Making it again, with the same splits.")
    output_dir = find_unused_folder(records.parent, records.name) if beside else None
    flags: dict[str, Any] = {"data": records, "max_seq_length": length, "output_dir": output_dir}
    folder = write_record_set(MakeRecordsSettings(**settings.given() | flags))
    return folder if beside else _prefer_earlier_copy(folder)


def _prefer_earlier_copy(folder: Path) -> Path:
    """Returns the new record set or, in its place, an earlier one with the same contents.

    An unfinished run resumes only on its own record set, which may have an older format version.
    """
    earlier_copy = find_earlier_copy(folder)
    if earlier_copy is not None:
        shutil.rmtree(folder)
        folder = earlier_copy
    say(f"The records are in {folder}.")
    return folder


def _will_cross_validate(settings: FinetuneSettings, model: str | Path | None) -> bool:
    """Tells whether the run fits a new linear probe, which can be scored without dev or test."""
    if settings.head_fit_rows is None:
        fits_probe = settings.recipe_name != "google"
    else:
        fits_probe = settings.head_fit_rows > 0
    earlier_run = find_run(model)
    has_trained_heads = earlier_run is not None and bool(earlier_run.tasks)
    return fits_probe and settings.head in (None, "linear") and not has_trained_heads
