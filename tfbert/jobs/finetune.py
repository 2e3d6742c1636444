"""finetune: opens a model and the records, makes a plan, trains, and reports."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from tfbert.auto import choice as auto
from tfbert.data.held_out import remove_leaked_rows
from tfbert.data.records.finding import find_record_set
from tfbert.data.records.manifest import is_record_set, read_stored_vocabulary
from tfbert.data.records.opening import open_record_set
from tfbert.data.records.record_set import RecordSet
from tfbert.data.records.stored_rows import sample_train_texts
from tfbert.data.seen import SeenTexts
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
from tfbert.models.load import open_model
from tfbert.models.model import Model
from tfbert.models.run.lineage import find_seen_texts
from tfbert.pretrained.language import needs_multilingual
from tfbert.settings.finetune import FinetuneSettings
from tfbert.settings.model import AUTO, VocabularySettings
from tfbert.training.distribute import joined_cluster
from tfbert.training.finetuning import finetune_model, set_up_finetuning
from tfbert.training.first_weights import assign_hub_head
from tfbert.training.recipe import finetuning_plan


@takes_keywords(FinetuneSettings)
@takes_urls("output_dir")
def finetune(settings: FinetuneSettings) -> Path:
    """Fine-tunes a model, scores it, writes its report, and returns the run's folder.

    finetune(model="tiny", data="reviews.csv", text="body", label="stars")
    """
    return finetune_on(settings, None)


def finetune_on(settings: FinetuneSettings, path: Path | None, with_report: bool = True) -> Path:
    """`path` has the records of --data, if they are made already."""
    began, decided, is_own = time.monotonic(), {}, path is not None
    with joined_cluster() as cluster:
        resumption = find_resumption(settings, cluster)
        unfinished, conventions = resumption.settings, resumption.conventions
        path = path or find_named_records(settings) or find_record_set(None, "finetuning")
        # Google's script scores every row of a dev file, and so do the figures that it published.
        keeps_copies = settings.recipe_name == "google"
        if settings.model == AUTO:
            minutes = settings.minutes or auto.MINUTES
            if unfinished and unfinished.get("minutes") != minutes:
                raise make_other_run_error(settings, "with another --model or other --minutes")
            records, is_multilingual = _records_for_auto(settings, path)
            suited = _suiting(settings, records, is_own)
            choosing = partial(auto.choose, settings, records, suited, began, is_multilingual)
            choice = auto.shared_choice(choosing, unfinished, cluster)
            records = suited(choice.start, choice.length)
            records = remove_leaked_rows(records, SeenTexts(), keeps_copies)
            decided = {"model": choice.start.name, "minutes": minutes, "reasons": choice.reasons}
        else:
            choice = auto.Choice(open_model(settings).load())
            records = open_records_for_model(settings, path, choice.start, settings)
            records = remove_leaked_rows(records, find_seen_texts(choice.start), keeps_copies)
        start = assign_hub_head(choice.start, records.tasks if conventions.takes_hub_head else ())
        plan = finetuning_plan(settings, start, records, choice.flags, conventions.defaults)
        records = records.with_flags(plan.flags())  # the recipe may have set a task's key
        plan = plan.within(choice.budget) if choice.budget and plan.num_train_steps else plan
        setup = set_up_finetuning(plan, start, records, cluster)
        setup = replace(setup, conventions=conventions, extra_settings=decided)
        train = partial(finetune_model, train_vectors=choice.probe)
        return train_and_report(setup, train, with_report=with_report)


def _records_for_auto(settings: FinetuneSettings, path: Path) -> tuple[RecordSet, bool]:
    """Records for the encoders that suit the texts, and whether those are multilingual."""
    vocabulary, model, is_multilingual = open_model(settings).vocabulary, auto.FALLBACK.name, False
    if is_record_set(path):
        records = open_record_set(path, read_stored_vocabulary(path))
        if is_multilingual := needs_multilingual(sample_train_texts(path, 1000), vocabulary):
            say("Many of the texts do not look English, so the encoder is a multilingual one.")
            vocabulary = open_model(model := auto.MULTILINGUAL.name).vocabulary
        if records.vocabulary == vocabulary:
            return records.with_flags(vars(settings)), is_multilingual
        path = remake_records(path, VocabularySettings(model=model))
    return open_record_set(path, vocabulary).with_flags(vars(settings)), is_multilingual


def _suiting(
    settings: FinetuneSettings, records: RecordSet, beside: bool
) -> Callable[[Model, int], RecordSet]:
    """A function to the same rows, as records for a model and a length. It makes each only once."""
    made = {(records.vocabulary, records.layout.max_seq_length): records}

    def suited(start: Model, length: int) -> RecordSet:
        if (key := (start.vocabulary, length)) not in made:
            path = remake_records(
                records.path, VocabularySettings(model=start.name), length, beside
            )
            made[key] = open_record_set(path, key[0]).with_flags(vars(settings))
        return made[key]

    return suited
