"""finetune: from a table or a record set, and a pretrained BERT, to a run folder."""

import time
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tfbert.console import say
from tfbert.datasets.seen import SeenTexts
from tfbert.errors import TfbertError
from tfbert.jobs.edge import takes_urls
from tfbert.jobs.make_records import records_for, remade
from tfbert.jobs.report import PendingReport
from tfbert.records.record_set import RecordSet, find_record_set, open_record_set, own_vocabulary
from tfbert.records.stored_rows import is_record_set, train_samples
from tfbert.runs.claim import to_resume
from tfbert.runs.seen import seen_by_start, without_trained
from tfbert.runs.start import load_start, start_vocabulary
from tfbert.settings.common import (
    AUTO,
    VocabularySettings,
    model_flags,
)
from tfbert.settings.training import FinetuneSettings, on_records, own_flags, recipe_of
from tfbert.text.languages import needs_multilingual
from tfbert.training import auto
from tfbert.training.distribution.cluster import Cluster, joined
from tfbert.training.finetuning import train_and_save
from tfbert.training.lifecycle import running
from tfbert.training.plan import finetuning_plan
from tfbert.training.recipe import with_recipe
from tfbert.training.setup import finetuning_model


@takes_urls("output_dir")
def finetune(settings: FinetuneSettings) -> Path:
    """Trains, scores and reports on a model, and returns the run's folder.

    finetune(FinetuneSettings(model="tiny", data="reviews.csv", text="body", label="stars"))
    """
    return train_run(settings, with_report=True)


def train_run(settings: FinetuneSettings, with_report: bool) -> Path:
    began, minutes = time.monotonic(), None
    with joined() as cluster, ExitStack() as stack:
        folder, inputs = settings.output_dir, [settings.model, settings.records, settings.data]
        stored = to_resume(folder, settings.overwrite, inputs) if cluster.is_chief else None
        stored, path = cluster.broadcast_json(stored), _records_path(settings)
        settings = on_records(settings, path)
        flags = own_flags(settings)
        if settings.model == AUTO:
            minutes = settings.minutes or auto.MINUTES
            records, is_multilingual = _records_for_auto(settings, path)
            records = _scored(records, SeenTexts(), settings)
            choice = _chosen(settings, records, stored, cluster, began, is_multilingual)
        else:
            choice = auto.Choice(settings, load_start(settings))
            vocabulary = choice.start.bert.vocabulary
            records = open_record_set(path, vocabulary, "finetuning", model_flags(settings))
            records = records.with_flags(vars(settings))
            records = _scored(records, seen_by_start(choice.start), settings)
        is_of_release_1 = stored and not stored.get("recipe")  # which took no head from a hub
        start = choice.start.for_tasks(() if is_of_release_1 else records.tasks)
        settings = with_recipe(choice.settings, start, records, stored)
        records = records.with_flags(vars(settings))  # the recipe may have set one
        model, weights = finetuning_model(settings, start, records)
        plan = replace(finetuning_plan(settings, model, records), deadline=choice.deadline)
        run = stack.enter_context(running(start, records, model, weights, plan, cluster, minutes))

        report = PendingReport(run, records)
        begin = report.begin if with_report else lambda: None
        saved = train_and_save(
            run, weights, start, records, plan, cluster, flags, None, choice.encoder, begin
        )
        if saved and with_report:
            report.finish(run := saved)
    return run.folder


def _scored(records: RecordSet, earlier: SeenTexts, settings: FinetuneSettings) -> RecordSet:
    """Google's script scores every row of a dev file, and so do the figures that it published."""
    keeps_copies = records.splits_by_row or recipe_of(settings) == "google"
    return without_trained(records, earlier, keeps_copies)


def _records_path(settings: FinetuneSettings) -> Path:
    if settings.data is None and settings.dataset is None:
        return find_record_set(settings.records, "finetuning")
    return records_for(settings)


def _records_for_auto(settings: FinetuneSettings, path: Path) -> tuple[RecordSet, bool]:
    """Records for the encoders that suit the texts, and whether those are multilingual."""
    vocabulary, model, is_multilingual = start_vocabulary(settings), auto.FALLBACK.name, False
    if is_record_set(path):
        own = open_record_set(path, own_vocabulary(path))
        if is_multilingual := needs_multilingual(train_samples(path, 1000), vocabulary):
            say("Many of the texts do not look English, so the encoder is a multilingual one.")
            model = auto.MULTILINGUAL.name
            vocabulary = start_vocabulary(VocabularySettings(model=model))
        if own.vocabulary == vocabulary:
            return own.with_flags(vars(settings)), is_multilingual
        path = remade(path, VocabularySettings(model=model))
    return open_record_set(path, vocabulary).with_flags(vars(settings)), is_multilingual


def _chosen(
    settings: FinetuneSettings,
    records: RecordSet,
    stored: dict[str, Any] | None,
    cluster: Cluster,
    began: float,
    is_multilingual: bool,
) -> auto.Choice:
    """The chief's choice or, for a run that resumes, the one that it made."""
    if stored and stored.get("minutes") != (settings.minutes or auto.MINUTES):
        raise TfbertError(
            f"{settings.output_dir} holds a run with another --model or other --minutes. "
            "Choose another --output_dir, or add --overwrite."
        )
    choice = None
    if not stored:
        choice = (
            auto.choose(settings, records, began, is_multilingual) if cluster.is_chief else None
        )
        own = choice and {
            k: v for k, v in asdict(choice.settings).items() if not isinstance(v, Path)
        }
        stored = cluster.broadcast_json(own)
    if choice and cluster.size == 1:
        return choice
    # Workers' clocks differ, so among several the plan alone holds.
    planned = auto.as_planned(settings, stored or {})
    return auto.Choice(planned, load_start(planned))
