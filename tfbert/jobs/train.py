"""finetune, pretrain and distill. Each opens a model and records, makes a plan, and trains."""

import shlex
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tfbert.data.held_out import remove_leaked_rows
from tfbert.data.manifest import records_of_run
from tfbert.data.record_set import RecordSet, find_record_set, open_record_set, stored_vocabulary
from tfbert.data.record_writer import is_record_set, train_samples
from tfbert.data.seen import SeenTexts, all_seen, seen_in
from tfbert.io.console import say, warn
from tfbert.io.remote import takes_urls
from tfbert.jobs.make_records import records_for, remade
from tfbert.jobs.report import PendingReport
from tfbert.models.load import Model, open_model
from tfbert.models.run import Conventions, Run, seen_by, unfinished_run
from tfbert.pretrained import needs_multilingual
from tfbert.runtime.errors import TfbertError
from tfbert.settings import AUTO, TABLE_FLAGS, VocabularySettings
from tfbert.settings.training import (
    DISTILL_MINUTES,
    DistillSettings,
    FinetuneSettings,
    PretrainSettings,
)
from tfbert.training import auto, student
from tfbert.training.distribute import Cluster, joined_cluster
from tfbert.training.first_weights import with_hub_head_for
from tfbert.training.recipe import finetuning_plan, pretraining_plan
from tfbert.training.teacher import Teacher, label_streams, label_texts
from tfbert.training.trainer import Finetuner, Pretrainer, Trainer

_TEACHERS_SHARE, _COMPARING_SECONDS = 0.55, 15  # of a student's time


@takes_urls("output_dir")
def finetune(settings: FinetuneSettings) -> Path:
    """Trains, scores and reports on a model, and returns the run's folder.

    finetune(FinetuneSettings(model="tiny", data="reviews.csv", text="body", label="stars"))
    """
    return finetune_on(settings, None)


def finetune_on(settings: FinetuneSettings, path: Path | None, with_report: bool = True) -> Path:
    """`path` has the records of --data, if they are made already."""
    began, decided, is_own = time.monotonic(), {}, path is not None
    with joined_cluster() as cluster:
        unfinished, conventions = _unfinished(settings, cluster)
        path = path or _records_path(settings) or find_record_set(None, "finetuning")
        # Google's script scores every row of a dev file, and so do the figures that it published.
        keeps_copies = settings.recipe_name == "google"
        if settings.model == AUTO:
            minutes = settings.minutes or auto.MINUTES
            if unfinished and unfinished.get("minutes") != minutes:
                raise _another_run(settings, "with another --model or other --minutes")
            records, is_multilingual = _records_for_auto(settings, path)
            suited = _suiting(settings, records, is_own)
            choosing = partial(auto.choose, settings, records, suited, began, is_multilingual)
            choice = auto.shared_choice(choosing, unfinished, cluster)
            records = suited(choice.start, choice.length)
            records = remove_leaked_rows(records, SeenTexts(), keeps_copies)
            decided = {"model": choice.start.name, "minutes": minutes, "reasons": choice.reasons}
        else:
            choice = auto.Choice(open_model(settings).load())
            records = _open_records(settings, path, choice.start, settings)
            records = remove_leaked_rows(records, seen_by(choice.start.run), keeps_copies)
        start = with_hub_head_for(choice.start, records.tasks if conventions.takes_hub_head else ())
        plan = finetuning_plan(settings, start, records, choice.flags, conventions.defaults)
        records = records.with_flags(plan.flags())  # the recipe may have set a task's key
        plan = plan.within(choice.budget) if choice.budget and plan.num_train_steps else plan
        trainer = Finetuner(plan, start, records, cluster, conventions, decided, probe=choice.probe)
        return _train(trainer, with_report)


@takes_urls("output_dir")
def pretrain(settings: PretrainSettings) -> Path:
    """Trains, scores and reports on a model, and returns the run's folder.

    pretrain(PretrainSettings(model="tiny", records="records/reviews-pretraining"))
    """
    with joined_cluster() as cluster:
        path = find_record_set(settings.records, "pretraining")
        start = open_model(settings).load()
        records = open_record_set(path, start.run.vocabulary, "pretraining", settings.model_flags())
        records = replace(records, seen=seen_by(start.run))
        plan = pretraining_plan(settings, start, records)
        folder = _train(Pretrainer(plan, start, records, cluster))
    if cluster.is_chief:
        say(f"Next: finetune --model {shlex.quote(str(folder))}")
    return folder


@takes_urls("output_dir")
def distill(settings: DistillSettings) -> Path:
    """Has the teacher label texts, trains the student on them, and returns the student's run.

    distill(DistillSettings(teacher="runs/large", model="tiny", minutes=10))
    """
    if settings.teacher_layers is None and not settings.init_checkpoint:
        settings = replace(settings, model=settings.model or "tiny")
    minutes = settings.minutes or DISTILL_MINUTES
    with joined_cluster() as cluster:
        unfinished, conventions = _unfinished(settings, cluster, *settings.teachers)
        if unfinished and ("teacher" not in unfinished or unfinished["minutes"] != minutes):
            raise _another_run(settings, "without a teacher, or with other --minutes")
        how = settings.teacher_precision, settings.xla is not False
        teachers = [Teacher(name, *how) for name in settings.teachers]
        start, began = student.first_model(settings), time.monotonic()
        earlier = all_seen(seen_by(run) for run in (start.run, *(t.run for t in teachers)))
        records = _student_records(settings, teachers, start)
        records = remove_leaked_rows(records, earlier, keeps_duplicates=False)
        start = with_hub_head_for(start, records.tasks)
        streams = label_streams(settings, teachers, records)
        defaults = conventions.defaults, student.defaults_for(start, records)
        plan = finetuning_plan(settings, start, records, *defaults)

        end = began + 60 * minutes - plan.work.other_seconds - _COMPARING_SECONDS
        left = max(end - time.monotonic(), 1)
        most = settings.teacher_texts or (unfinished or {}).get("teacher_texts")
        count, spent = label_texts(streams, most, _TEACHERS_SHARE * left, cluster)
        taught = [seen_in(each.task, "train", each.labelled()[0]) for each in streams]
        records = replace(records, seen=all_seen([records.seen, *taught]))
        temperature = plan.teacher_temperature
        transfer = student.transfer_set(records, streams, temperature, settings.label_weight)
        # Labels that were stored count as time spent, so a second student trains as the first did.
        left = min(max(left - spent, (1 - _TEACHERS_SHARE) * left), end - time.monotonic())
        plan = student.on_transfer_set(plan, start, transfer, left, unfinished, cluster)
        decided = settings.storable() | {"minutes": minutes, "teacher_texts": count}
        shared = plan, start, records, cluster, conventions, decided
        return _train(student.Distiller(*shared, streams=streams, transfer=transfer))


def _train(trainer: Trainer, with_report: bool = True) -> Path:
    with trainer.locked() as run:
        report = PendingReport(run, trainer.records)
        saved = trainer.train(run, report.begin if with_report else lambda: None)
        if saved and with_report:
            report.finish(saved)
    return (saved or run).folder


def _unfinished(
    settings: FinetuneSettings, cluster: Cluster, *more_inputs: object
) -> tuple[dict[str, Any] | None, Conventions]:
    """The settings and conventions of any run to resume. Only the chief reads its folder."""
    inputs, stored = [settings.model, settings.records, *more_inputs], None
    inputs += [getattr(settings, name) for name in TABLE_FLAGS]
    if cluster.is_chief:
        stored = unfinished_run(settings.output_dir, settings.overwrite, inputs)
    shared = cluster.broadcast_json(stored and [stored.settings, vars(stored.conventions)])
    return (shared[0], Conventions(**shared[1])) if shared else (None, Conventions())


def _another_run(settings: FinetuneSettings, which: str) -> TfbertError:
    return TfbertError(
        f"{settings.output_dir} holds a run {which}. "
        "Choose another --output_dir, or add --overwrite."
    )


def _records_path(
    settings: FinetuneSettings, model: str | Path | None = None, teachers: Sequence[Run] = ()
) -> Path | None:
    """Those that the flags name. A table's are made for `model`, or else for --model."""
    if settings.has_table:
        return records_for(settings, model, teachers)
    return None if settings.records is None else find_record_set(settings.records, "finetuning")


def _open_records(
    settings: FinetuneSettings, path: Path, start: Model, named: VocabularySettings
) -> RecordSet:
    records = open_record_set(path, start.run.vocabulary, "finetuning", named.model_flags())
    if not settings.has_table:
        _warn_of_other_clean_up(records, start.run)
    return records.with_flags(vars(settings))


def _warn_of_other_clean_up(records: RecordSet, earlier: Run) -> None:
    """Records that were made without the run in --model could not inherit its clean-up."""
    cleaned_before = {task.name: task.clean for task in earlier.tasks if task.clean != "none"}
    for task in records.tasks:
        clean = cleaned_before.get(task.name, task.clean)
        if clean != task.clean:
            difference = f"{earlier.name} had --clean {clean}, and these records do not."
            warn(task.about(f"the run {difference} Give that flag to make_records to keep it."))


def _records_for_auto(settings: FinetuneSettings, path: Path) -> tuple[RecordSet, bool]:
    """Records for the encoders that suit the texts, and whether those are multilingual."""
    vocabulary, model, is_multilingual = open_model(settings).vocabulary, auto.FALLBACK.name, False
    if is_record_set(path):
        records = open_record_set(path, stored_vocabulary(path))
        if is_multilingual := needs_multilingual(train_samples(path, 1000), vocabulary):
            say("Many of the texts do not look English, so the encoder is a multilingual one.")
            vocabulary = open_model(model := auto.MULTILINGUAL.name).vocabulary
        if records.vocabulary == vocabulary:
            return records.with_flags(vars(settings)), is_multilingual
        path = remade(path, VocabularySettings(model=model))
    return open_record_set(path, vocabulary).with_flags(vars(settings)), is_multilingual


def _suiting(
    settings: FinetuneSettings, records: RecordSet, beside: bool
) -> Callable[[Model, int], RecordSet]:
    """A function to the same rows, as records for a model and a length. It makes each only once."""
    made = {(records.vocabulary, records.layout.max_seq_length): records}

    def suited(start: Model, length: int) -> RecordSet:
        if (key := (start.run.vocabulary, length)) not in made:
            path = remade(records.path, VocabularySettings(model=start.name), length, beside)
            made[key] = open_record_set(path, key[0]).with_flags(vars(settings))
        return made[key]

    return suited


def _student_records(settings: DistillSettings, teachers: list[Teacher], start: Model) -> RecordSet:
    """The labelled rows, in the student's tokens."""
    shared = {name: getattr(settings, name) for name in ("hub", "vocab_file", "do_lower_case")}
    named, runs = VocabularySettings(model=start.name, **shared), [t.run for t in teachers]
    if not (path := _records_path(settings, start.name, runs)):
        found = (records_of_run(run.settings, run.fingerprints) for run in runs)
        if not (path := next(filter(None, found), None)):
            raise TfbertError(
                f"The records of {teachers[0].name} are not at hand. Give the labelled rows with "
                "--data or --records."
            )
        say(f"Using {path}, the teacher's own records.")
    if is_record_set(path) and stored_vocabulary(path) != start.run.vocabulary:
        path = remade(path, named)
    return _open_records(settings, path, start, named)
