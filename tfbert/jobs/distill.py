"""distill: has teachers label texts, and trains a student on their labels."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from tfbert.data.checksums import describe_unlabelled_data
from tfbert.data.held_out import remove_leaked_rows
from tfbert.data.records.finding import find_records_of_run
from tfbert.data.records.manifest import is_record_set, read_stored_vocabulary
from tfbert.data.records.record_set import RecordSet
from tfbert.data.seen import merge_seen, remember_texts
from tfbert.distillation.comparison import write_comparison
from tfbert.distillation.label_stream import LabelStream
from tfbert.distillation.labelling import label_texts, open_label_streams
from tfbert.distillation.pruned_student import set_up_pruned_student
from tfbert.distillation.pruning.sample import choose_sample_tokens
from tfbert.distillation.pruning.teacher_pruning import PruningRequest
from tfbert.distillation.student import adopt_task_name, load_student, with_default_student
from tfbert.distillation.student_plan import (
    choose_batch_sizes,
    choose_length,
    choose_student_defaults,
)
from tfbert.distillation.teacher import Teacher
from tfbert.distillation.time_budget import start_time_budget
from tfbert.distillation.transfer_set import build_transfer_set
from tfbert.io.console import say
from tfbert.io.remote import takes_urls
from tfbert.jobs.api import takes_keywords
from tfbert.jobs.records_for_training import NamedRecords, remake_records
from tfbert.jobs.training_run import (
    Resumption,
    find_named_records,
    find_resumption,
    make_other_run_error,
    open_records_for_model,
    train_and_report,
)
from tfbert.jobs.up_to_date import keeps_receipt
from tfbert.models.model import Model
from tfbert.models.run.lineage import find_seen_texts
from tfbert.runtime.errors import TfbertError
from tfbert.settings.distill import DEFAULT_DISTILL_MINUTES, DistillSettings
from tfbert.settings.model import VocabularySettings
from tfbert.training.cluster import Cluster
from tfbert.training.finetuning import finetune_model, set_up_finetuning
from tfbert.training.first_weights import assign_hub_head
from tfbert.training.provenance import describe_provenance
from tfbert.training.recipe.finetuning import plan_finetuning
from tfbert.training.tf_config import join_cluster


@takes_keywords(DistillSettings)
@takes_urls("output_dir")
@keeps_receipt
def distill(settings: DistillSettings) -> Path:
    """Trains a student on a teacher's soft labels, and returns the student's run folder.

    With `speedup`, the student is the teacher itself after structured pruning.

    Example:
        >>> distill(teacher="runs/large", speedup=6, minutes=5)
    """
    with join_cluster() as cluster:
        return _distill(with_default_student(settings), cluster)


def _distill(settings: DistillSettings, cluster: Cluster) -> Path:
    minutes = settings.minutes or DEFAULT_DISTILL_MINUTES
    resumption = find_resumption(settings, cluster, settings.teachers)
    _check_resumable(settings, resumption, minutes)

    # Load the models. The clock starts after that, since --minutes does not count downloads.
    teachers = _load_teachers(settings)
    student = load_student(settings, teachers[0].model)
    began = time.monotonic()

    # Open the texts, and plan all that does not depend on the teachers' labels.
    records = _open_student_records(settings, student, [teacher.model for teacher in teachers])
    student = assign_hub_head(student, records.tasks)
    streams = open_label_streams(settings, teachers, records)
    student = _name_head_after_task(settings, student, teachers[0], records)
    defaults = choose_student_defaults(settings, student, records)
    plan = plan_finetuning(settings, student, records, resumption.conventions.defaults, defaults)
    pruning = None
    if settings.speedup:
        pruning = PruningRequest(settings.speedup, choose_sample_tokens(student.encoder, minutes))
    budget = start_time_budget(plan, minutes=minutes, began=began, prunes=bool(pruning))

    # Have the teachers label texts. A run that resumes takes as many as it had before.
    text_count = settings.teacher_texts
    if text_count is None and resumption.settings:
        text_count = resumption.settings.get("teacher_texts")
    labelling = label_texts(
        streams, cluster, text_count=text_count, seconds=budget.labelling_seconds
    )
    records = _remember_teacher_texts(records, streams)

    # Make the transfer set, and give the student its heads and its loss.
    transfer_set = build_transfer_set(
        records, streams, temperature=plan.teacher_temperature, label_weight=settings.label_weight
    )
    plan = choose_batch_sizes(plan, transfer_set, is_pruned=bool(pruning))
    decided_settings = {"minutes": minutes, "teacher_texts": labelling.text_count}
    label_folders = " ".join(stream.folder.name for stream in streams)
    data = [*records.data, *describe_unlabelled_data(settings)]
    setup = replace(
        set_up_finetuning(plan, student, records, cluster),
        conventions=resumption.conventions,
        provenance=describe_provenance("distill", settings, records=records.path, data=data),
        transfer_set=transfer_set,
        extra_settings=settings.get_json_substitutes() | decided_settings,
        extra_fingerprints={"teachers_or_texts": label_folders},
    )

    # With --speedup, the student is still the whole teacher, and is now pruned.
    pruning_began = time.monotonic()
    if pruning:
        resumes = resumption.settings is not None
        setup = set_up_pruned_student(setup, pruning, teachers[0], streams, resumes=resumes)
    pruned_seconds = time.monotonic() - pruning_began

    # Fit the steps into the time that is left.
    plan = choose_length(
        setup.plan,
        setup.model,
        transfer_set,
        seconds=budget.compute_training_seconds(labelling.seconds, pruned_seconds),
        resumed_settings=resumption.settings,
        cluster=cluster,
    )

    # Fine-tune on the transfer set, compare the student with its teachers, and write the report.
    compare = partial(write_comparison, records=records, streams=streams)
    return train_and_report(replace(setup, plan=plan), finetune_model, before_report=compare)


def _load_teachers(settings: DistillSettings) -> list[Teacher]:
    """Loads the teachers. With --speedup, the first also gives vectors for the student to learn."""
    return [
        Teacher(
            name,
            precision=settings.teacher_precision,
            xla=settings.allows_xla,
            gives_vectors=index == 0 and bool(settings.speedup),
        )
        for index, name in enumerate(settings.teachers)
    ]


def _name_head_after_task(
    settings: DistillSettings, student: Model, teacher: Teacher, records: RecordSet
) -> Model:
    """Keeps the head of a student that is made from a teacher whose only task has another name."""
    if not settings.starts_from_teacher or len(student.tasks) != 1:
        return student
    [task] = [task for task in records.tasks if teacher.teaches(task)]
    return adopt_task_name(student, task.name)


def _check_resumable(settings: DistillSettings, resumption: Resumption, minutes: float) -> None:
    """Refuses, before any labelling, an unfinished run that another command began."""
    if resumption.settings and not (resumption.is_student and resumption.minutes == minutes):
        raise make_other_run_error(settings, "without a teacher, or with other --minutes")
    if resumption.settings and resumption.settings.get("speedup") != settings.speedup:
        raise make_other_run_error(settings, "with another --speedup")


def _open_student_records(
    settings: DistillSettings, student: Model, teachers: Sequence[Model]
) -> RecordSet:
    """Returns the labelled rows in the student's tokens.

    Dev and test lose the rows that a teacher, or the student's own start, was trained on.
    """
    seen_texts = merge_seen(find_seen_texts(model) for model in (student, *teachers))
    student_flags = VocabularySettings(
        model=student.name,
        hub=settings.hub,
        vocab_file=settings.vocab_file,
        do_lower_case=settings.do_lower_case,
    )
    named = find_named_records(settings, student.name, teachers)
    if named is None:
        named = NamedRecords(_find_teacher_records(teachers))
    path = named.path
    if is_record_set(path) and read_stored_vocabulary(path) != student.vocabulary:
        path = remake_records(path, student_flags)
    records = open_records_for_model(settings, path, student, student_flags)
    records = replace(records, data=named.data or records.data)
    return remove_leaked_rows(records, seen_texts, keeps_duplicates=False)


def _find_teacher_records(teachers: Sequence[Model]) -> Path:
    """Returns the record set of the first teacher that still has the one it was trained on."""
    for teacher in teachers:
        if teacher.run is None:
            continue
        path = find_records_of_run(teacher.run.settings, teacher.run.fingerprints)
        if path:
            say(f"Using {path}, the teacher's own records.")
            return path
    raise TfbertError(
        f"The records of {teachers[0].display_name} cannot be found. Give the labelled rows with "
        "--data or --records."
    )


def _remember_teacher_texts(records: RecordSet, streams: Sequence[LabelStream]) -> RecordSet:
    """Counts the teachers' texts as trained on, so that no later score of the student has them."""
    taught = [remember_texts(stream.task, "train", stream.gather_texts()) for stream in streams]
    return replace(records, seen=merge_seen([records.seen, *taught]))
