"""distill: from a teacher and some texts to a small model that answers as the teacher does."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfbert.console import counted, say, warn
from tfbert.datasets.seen import all_seen
from tfbert.datasets.unlabelled import unlabelled_texts
from tfbert.errors import TfbertError, reason
from tfbert.jobs.edge import takes_urls
from tfbert.jobs.make_records import records_for, remade
from tfbert.jobs.report import PendingReport
from tfbert.records.manifest import records_of_run
from tfbert.records.record_set import RecordSet, find_record_set, open_record_set, own_vocabulary
from tfbert.records.stored_rows import is_record_set
from tfbert.runs.claim import to_resume
from tfbert.runs.comparison import save_comparison
from tfbert.runs.folder import Run
from tfbert.runs.seen import seen_by, seen_by_start, without_trained
from tfbert.runs.start import Start
from tfbert.settings.checks import DataFrame
from tfbert.settings.common import VocabularySettings, model_flags
from tfbert.settings.distill import MINUTES, DistillSettings, teacher_names
from tfbert.settings.training import on_records, own_flags
from tfbert.tables.options import table_options
from tfbert.training.distillation.comparing import compare
from tfbert.training.distillation.labelling import Lesson, label
from tfbert.training.distillation.sources import real_texts
from tfbert.training.distillation.student import (
    affordable_steps,
    student_start,
    with_batch_sizes,
    with_steps,
    with_student_recipe,
)
from tfbert.training.distillation.teachers import Teacher
from tfbert.training.distillation.transfer import seen_in_lesson, text_counts, transfer_set
from tfbert.training.distribution.cluster import Cluster, joined
from tfbert.training.finetuning import train_and_save
from tfbert.training.lifecycle import running
from tfbert.training.plan import finetuning_plan, pace_of, total_steps
from tfbert.training.recipe import as_begun
from tfbert.training.setup import finetuning_model
from tfbert.training.workload import workload

_TEACHERS_SHARE, _GRACE = 0.55, 0.1  # of the time
_COMPARING_SECONDS, _LEAST_STEPS = 15, 30


@takes_urls("output_dir")
def distill(settings: DistillSettings) -> Path:
    """Has the teacher label texts, trains the student on them, and returns the student's run.

    distill(DistillSettings(teacher="runs/large", model="tiny", minutes=10))
    """
    with joined() as cluster, ExitStack() as stack:
        stored = cluster.broadcast_json(_unfinished(settings) if cluster.is_chief else None)
        teachers = [Teacher(name, settings.teacher_precision) for name in teacher_names(settings)]
        if settings.teacher_layers is None and not settings.init_checkpoint:
            settings = replace(settings, model=settings.model or "tiny")
        start = student_start(settings)

        began, minutes = time.monotonic(), settings.minutes or MINUTES
        earlier = all_seen([seen_by_start(start), *(seen_by(each.run) for each in teachers)])
        records = _records(settings, teachers, start)
        records = without_trained(records, earlier, keeps_copies=records.splits_by_row)
        start, lessons = start.for_tasks(records.tasks), _lessons(settings, teachers, records)
        settings = on_records(_storable(settings), records.path)
        flags = own_flags(settings)
        settings = with_student_recipe(as_begun(settings, stored), start, records)
        model, weights = finetuning_model(settings, start, records)

        end = began + 60 * minutes - workload(records).other_seconds - _COMPARING_SECONDS
        left = max(end - time.monotonic(), 1)
        settings, spent = _label(settings, lessons, stored, _TEACHERS_SHARE * left, cluster)
        records = replace(records, seen=all_seen([records.seen, *map(seen_in_lesson, lessons)]))
        transfer = with_batch_sizes(settings, transfer_set(records, lessons, settings))
        # Labels that were stored count as time spent, so a second student trains as the first did.
        left = min(max(left - spent, (1 - _TEACHERS_SHARE) * left), end - time.monotonic())
        settings, deadline = _planned(settings, start, transfer, left, stored, cluster)
        plan = replace(finetuning_plan(settings, model, transfer), deadline=deadline)

        taught = " ".join(lesson.folder.name for lesson in lessons)
        run = stack.enter_context(
            running(start, records, model, weights, plan, cluster, minutes, taught)
        )
        report = PendingReport(run, records)
        saved = train_and_save(
            run, weights, start, records, plan, cluster, flags, transfer, None, report.begin
        )
        if saved:
            _compare(run := saved, records, lessons)
            report.finish(run)
    return run.folder


def _unfinished(settings: DistillSettings) -> dict[str, Any] | None:
    inputs: list[object] = [*teacher_names(settings), settings.model, settings.records]
    inputs += [settings.data, settings.unlabelled_data]
    stored = to_resume(settings.output_dir, settings.overwrite, inputs)
    if stored and ("teacher" not in stored or stored["minutes"] != (settings.minutes or MINUTES)):
        raise TfbertError(
            f"{settings.output_dir} holds a run without a teacher, or with other --minutes. "
            "Choose another --output_dir, or add --overwrite."
        )
    return stored


def _records(settings: DistillSettings, teachers: Sequence[Teacher], start: Start) -> RecordSet:
    """The labelled rows, in the student's tokens."""
    reading = VocabularySettings(
        model=start.name if settings.teacher_layers else settings.model or settings.init_checkpoint,
        **{name: getattr(settings, name) for name in ("hub", "vocab_file", "do_lower_case")},
    )
    if settings.data is not None or settings.dataset is not None:
        named = replace(settings, model=reading.model, teacher_layers=None, init_checkpoint=None)
        path = records_for(named, [each.run for each in teachers])
    elif settings.records is not None:
        path = find_record_set(settings.records, "finetuning")
    elif own := [p for t in teachers if (p := records_of_run(t.run.settings, t.run.fingerprints))]:
        say(f"Using {(path := own[0])}, the teacher's own records.")
    else:
        raise TfbertError(
            f"The records of {teachers[0].name} are not at hand. Give the labelled rows with "
            "--data or --records."
        )
    if is_record_set(path) and own_vocabulary(path) != start.bert.vocabulary:
        path = remade(path, reading)
    records = open_record_set(path, start.bert.vocabulary, "finetuning", model_flags(reading))
    return records.with_flags(vars(settings))


def _lessons(
    settings: DistillSettings, teachers: Sequence[Teacher], records: RecordSet
) -> list[Lesson]:
    for teacher in teachers:
        teacher.take_on(records.tasks)
    taught = [task for task in records.tasks if any(each.teaches(task) for each in teachers)]
    for task in (task for task in records.tasks if task not in taught):
        say(f"No teacher has the task {task.name}, so it is learned from its labels alone.")
    unlabelled = {}
    if settings.unlabelled_data is not None:
        tasks = [task.reading(settings.text) for task in taught] if len(taught) == 1 else taught
        unlabelled = unlabelled_texts(
            settings.unlabelled_data, tasks, table_options(vars(settings))
        )
    return [
        Lesson(each, teachers, settings.random_seed) for each in real_texts(records, unlabelled)
    ]


def _storable(settings: DistillSettings) -> DistillSettings:
    data = (
        "DataFrame" if isinstance(settings.unlabelled_data, DataFrame) else settings.unlabelled_data
    )
    return replace(settings, teacher=tuple(map(str, teacher_names(settings))), unlabelled_data=data)


def _label(
    settings: DistillSettings,
    lessons: Sequence[Lesson],
    stored: Mapping[str, Any] | None,
    seconds: float,
    cluster: Cluster,
) -> tuple[DistillSettings, float]:
    """The settings with the count of texts, and what those have cost. The chief goes first."""
    spent = 0.0
    most = settings.teacher_texts or (stored or {}).get("teacher_texts")
    if cluster.is_chief:
        spent = label(lessons, most, seconds)
    most = cluster.broadcast_json(sum(lesson.drawn for lesson in lessons))
    label(lessons, most, seconds)
    for lesson in (each for each in lessons if each.teachers):
        counts = text_counts(lesson)
        say(f"{lesson.task.name}: {counts}. The teacher's labels are kept in {lesson.folder}.")
        if unread := len(lesson.real.unlabelled[0]) - counts.unlabelled:
            warn(
                f"The teacher did not get to {counted(unread, 'unlabelled text')}. Raise --minutes."
            )
    return replace(settings, teacher_texts=most), spent


def _planned(
    settings: DistillSettings,
    start: Start,
    transfer: RecordSet,
    seconds: float,
    stored: Mapping[str, Any] | None,
    cluster: Cluster,
) -> tuple[DistillSettings, float]:
    """The settings with the run's length, and a deadline for a machine that has become slower."""
    pace, deadline = pace_of(settings, transfer), math.inf
    if settings.num_train_steps is not None or settings.num_train_epochs is not None:
        steps = total_steps(settings, pace)
    elif stored:
        steps = stored["num_train_steps"]
    else:
        end = time.monotonic() + seconds + _GRACE * 60 * (settings.minutes or MINUTES)
        own = affordable_steps(settings, start, transfer, seconds) if cluster.is_chief else 0
        if (steps := cluster.broadcast_json(own)) < _LEAST_STEPS:
            warn(f"--minutes is too short for this student. It takes {_LEAST_STEPS} steps anyway.")
            steps = _LEAST_STEPS
        elif cluster.size == 1:  # several workers' clocks differ
            deadline = end
    return with_steps(settings, steps), deadline


def _compare(run: Run, records: RecordSet, lessons: Sequence[Lesson]) -> None:
    """The model is saved by now, and no failure here may hide that."""
    try:
        save_comparison(run, compare(run, records, lessons))
    except Exception as error:
        warn(f"The student could not be compared with its teacher ({reason(error)}). It is whole.")
