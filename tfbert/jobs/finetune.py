"""finetune: opens a model and the records, makes a plan, trains, and reports."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tfbert.auto.choice import Choice, get_minutes
from tfbert.auto.records import CandidateRecords, open_records_for_auto
from tfbert.data.held_out import remove_leaked_rows
from tfbert.data.records.finding import find_record_set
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
from tfbert.models.load import open_model
from tfbert.models.run.lineage import find_seen_texts
from tfbert.settings.finetune import FinetuneSettings
from tfbert.settings.model import AUTO
from tfbert.training.finetuning import finetune_model, set_up_finetuning
from tfbert.training.first_weights import assign_hub_head
from tfbert.training.provenance import describe_provenance
from tfbert.training.recipe.finetuning import plan_finetuning
from tfbert.training.tf_config import join_cluster


@takes_keywords(FinetuneSettings)
@takes_urls("output_dir")
@keeps_receipt
def finetune(settings: FinetuneSettings) -> Path:
    """Fine-tunes a model, scores it, writes its report, and returns the run's folder.

    `data` may be a file or a DataFrame. An unfinished run in `output_dir` is resumed.

    Example:
        >>> finetune(model="tiny", data="reviews.csv", text="body", label="stars")
    """
    return run_finetuning(settings, path=None)


def run_finetuning(settings: FinetuneSettings, path: Path | None, with_report: bool = True) -> Path:
    """Does the work of `finetune`, and returns the run's folder.

    A caller that has written the records of --data itself, as an estimator has, gives their `path`.
    """
    began = time.monotonic()
    with join_cluster() as cluster:
        # Resume: an unfinished run in --output_dir goes on, under the rules that it began with.
        resumption = find_resumption(settings, cluster)
        _check_same_budget(settings, resumption)
        conventions = resumption.conventions

        # Records: the caller's, those that the flags name, or else the newest.
        named = NamedRecords(path) if path else find_named_records(settings)
        if named is None:
            named = NamedRecords(find_record_set(None, "finetuning"))
        remake = partial(remake_records, beside=path is not None)

        # Model: the one that --model names, or the one that `auto` chooses. For either, a time
        # budget chooses the length, the linear probe and the steps.
        choose = partial(_choose_for_budget, cluster=cluster, resumed_settings=resumption.settings)
        choice = None
        if settings.model == AUTO:
            candidate_records = open_records_for_auto(settings, named.path, remake)
            choice = choose(settings, None, candidate_records, began=began)
            seen_texts = find_seen_texts(choice.start)
        else:
            loading_began = time.monotonic()
            start = open_model(settings).load()
            began += time.monotonic() - loading_began  # --minutes does not count downloads
            records = open_records_for_model(settings, named.path, start, model_flags=settings)
            seen_texts = find_seen_texts(start)
            start = assign_hub_head(start, records.tasks if conventions.takes_hub_head else ())
            if settings.minutes:
                candidate_records = CandidateRecords(settings, records, remake)
                choice = choose(settings, start, candidate_records, began=began)
        if choice:
            start = choice.start
            records = choice.records

        # Google's script scores every row of a dev file, and so do the figures that it published.
        keeps_duplicates = settings.recipe_name == "google"
        records = remove_leaked_rows(records, seen_texts, keeps_duplicates)

        # Plan: every open setting gets its value, which may be that of a task's key.
        preset = choice.preset if choice else {}
        plan = plan_finetuning(settings, start, records, preset, conventions.defaults)
        records = records.with_flags(plan.collect_flags())

        # Set up: the heads, the first weights and the loss.
        setup = set_up_finetuning(plan, start, records, cluster)
        data = named.data or records.data
        provenance = describe_provenance("finetune", settings, records=named.path, data=data)
        setup = replace(setup, conventions=conventions, provenance=provenance)
        if choice:
            setup = choice.apply_to(setup)

        # Train, save and report.
        train = partial(finetune_model, train_vectors=choice.train_vectors if choice else None)
        return train_and_report(setup, train, with_report=with_report)


def _choose_for_budget(*arguments: Any, **keywords: Any) -> Choice:
    from tfbert.auto.sharing import choose_once  # its timings load TensorFlow

    return choose_once(*arguments, **keywords)


def _check_same_budget(settings: FinetuneSettings, resumption: Resumption) -> None:
    """Refuses an unfinished run that was planned for other minutes than this command's, or none."""
    if resumption.settings is None:
        return
    has_budget = settings.model == AUTO or settings.minutes is not None
    minutes = get_minutes(settings) if has_budget else None
    if resumption.minutes == minutes:
        return
    if resumption.minutes is None:
        raise make_other_run_error(settings, "that began without --minutes or --model auto")
    raise make_other_run_error(
        settings, f"with other --minutes, which resumes only with --minutes {resumption.minutes:g}"
    )
