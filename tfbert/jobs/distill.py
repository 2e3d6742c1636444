"""distill: has teachers label texts, and trains a student on their labels."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from tfbert.data.held_out import remove_leaked_rows
from tfbert.data.records.finding import find_records_of_run
from tfbert.data.records.manifest import is_record_set, read_stored_vocabulary
from tfbert.data.records.record_set import RecordSet
from tfbert.data.seen import merge_seen, remember_texts
from tfbert.distillation import student
from tfbert.distillation.teacher import Teacher, label_streams, label_texts
from tfbert.io.console import say
from tfbert.io.remote import takes_urls
from tfbert.jobs.api import takes_keywords
from tfbert.jobs.records_for_training import remake_records
from tfbert.jobs.training_run import (
    find_named_records,
    find_resumption,
    make_other_run_error,
    open_records_for_model,
    train_and_report,
)
from tfbert.models.model import Model
from tfbert.models.run.lineage import find_seen_texts
from tfbert.runtime.errors import TfbertError
from tfbert.settings.distill import DEFAULT_DISTILL_MINUTES, DistillSettings
from tfbert.settings.model import VocabularySettings
from tfbert.training.distribute import joined_cluster
from tfbert.training.finetuning import set_up_finetuning
from tfbert.training.first_weights import assign_hub_head
from tfbert.training.recipe import finetuning_plan

_TEACHERS_SHARE, _COMPARING_SECONDS = 0.55, 15  # of a student's time


@takes_keywords(DistillSettings)
@takes_urls("output_dir")
def distill(settings: DistillSettings) -> Path:
    """Has the teacher label texts, trains the student on them, and returns the student's run.

    distill(teacher="runs/large", model="tiny", minutes=10)
    """
    if settings.teacher_layers is None and not settings.init_checkpoint:
        settings = replace(settings, model=settings.model or "tiny")
    minutes = settings.minutes or DEFAULT_DISTILL_MINUTES
    with joined_cluster() as cluster:
        resumption = find_resumption(settings, cluster, settings.teachers)
        unfinished, conventions = resumption.settings, resumption.conventions
        if unfinished and ("teacher" not in unfinished or unfinished["minutes"] != minutes):
            raise make_other_run_error(settings, "without a teacher, or with other --minutes")
        how = settings.teacher_precision, settings.xla is not False
        teachers = [Teacher(name, *how) for name in settings.teachers]
        start, began = student.first_model(settings), time.monotonic()
        earlier = merge_seen(map(find_seen_texts, (start, *(t.model for t in teachers))))
        records = _student_records(settings, teachers, start)
        records = remove_leaked_rows(records, earlier, keeps_duplicates=False)
        start = assign_hub_head(start, records.tasks)
        streams = label_streams(settings, teachers, records)
        defaults = conventions.defaults, student.defaults_for(start, records)
        plan = finetuning_plan(settings, start, records, *defaults)

        end = began + 60 * minutes - plan.work.other_seconds - _COMPARING_SECONDS
        left = max(end - time.monotonic(), 1)
        most = settings.teacher_texts or (unfinished or {}).get("teacher_texts")
        count, spent = label_texts(streams, most, _TEACHERS_SHARE * left, cluster)
        taught = [remember_texts(each.task, "train", each.labelled()[0]) for each in streams]
        records = replace(records, seen=merge_seen([records.seen, *taught]))
        temperature = plan.teacher_temperature
        transfer = student.transfer_set(records, streams, temperature, settings.label_weight)
        # Labels that were stored count as time spent, so a second student trains as the first did.
        left = min(max(left - spent, (1 - _TEACHERS_SHARE) * left), end - time.monotonic())
        plan = student.on_transfer_set(plan, start, transfer, left, unfinished, cluster)
        decided = settings.get_json_substitutes() | {"minutes": minutes, "teacher_texts": count}
        setup = replace(
            set_up_finetuning(plan, start, records, cluster),
            conventions=conventions,
            transfer_set=transfer,
            extra_settings=decided,
            extra_fingerprints={"teachers_or_texts": " ".join(s.folder.name for s in streams)},
        )
        return train_and_report(setup, partial(student.train_student, streams=streams))


def _student_records(settings: DistillSettings, teachers: list[Teacher], start: Model) -> RecordSet:
    """The labelled rows, in the student's tokens."""
    shared = {name: getattr(settings, name) for name in ("hub", "vocab_file", "do_lower_case")}
    named, runs = VocabularySettings(model=start.name, **shared), [t.model for t in teachers]
    if not (path := find_named_records(settings, start.name, runs)):
        found = (
            find_records_of_run(run.settings, run.fingerprints)
            for run in (m.run for m in runs)
            if run
        )
        if not (path := next(filter(None, found), None)):
            raise TfbertError(
                f"The records of {teachers[0].name} are not at hand. Give the labelled rows with "
                "--data or --records."
            )
        say(f"Using {path}, the teacher's own records.")
    if is_record_set(path) and read_stored_vocabulary(path) != start.vocabulary:
        path = remake_records(path, named)
    return open_records_for_model(settings, path, start, named)
