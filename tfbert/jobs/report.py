"""report: how good a run is beside the baselines, from its folder. Training ends with it too."""

import shlex
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tfbert.data.records.purpose import Purpose
from tfbert.data.records.row_files import get_texts
from tfbert.io.console import say, warn
from tfbert.io.locks import lock_output
from tfbert.io.remote import localize_stored_path, takes_urls
from tfbert.jobs.api import takes_keywords
from tfbert.kinds import kind_of
from tfbert.models.run.description import Run, read_run
from tfbert.models.run.files import (
    CROSS_VALIDATION,
    NGRAMS_COLUMN,
    REPORT_FILE,
    mark_finished,
)
from tfbert.models.run.results import (
    Baselines,
    read_baselines,
    read_results,
    save_baselines,
    wants_baselines,
)
from tfbert.reports.baselines import BaselineData, predict_learned_baselines
from tfbert.runtime.arrays import array_to_column, column_to_array
from tfbert.runtime.cleaning import clean_texts
from tfbert.runtime.errors import TfbertError, describe_error
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts
from tfbert.runtime.threads import run_in_background
from tfbert.runtime.tokenizer import Tokenizer, build_tokenizer
from tfbert.settings.report import ReportSettings

if TYPE_CHECKING:  # a report of stored baselines needs no TensorFlow
    from tfbert.data.records.record_set import RecordSet


@takes_keywords(ReportSettings)
@takes_urls("run")
def report(settings: ReportSettings) -> Path:
    """Prints the run's summary, writes its report.html again, and returns that file.

    report(run="runs/a")
    """
    run = read_run(Path(settings.run))
    records = cache(lambda: _own_records(run, settings.records))
    with lock_output(run.folder):
        if settings.records or (settings.overwrite and run.tasks):
            records()  # they were asked for, so a fault in them is an error
        _make_report(run, records, refit=settings.overwrite, asked=bool(settings.records))
        mark_finished(run.folder)
    return run.folder / REPORT_FILE


class PendingReport:
    """A new run's report. What needs no trained model is done beside the training."""

    def __init__(self, run: Run, records: "RecordSet") -> None:
        self._run, self._records = run, records
        self._baselines: dict[str, Future[Baselines]] = {}

    def begin(self) -> None:
        run, records = self._run, self._records
        for task in run.tasks if wants_baselines(run) else ():
            has_own = run.settings["ngrams"] and kind_of(task).is_sequence_level
            if records.has_labels(task) and records.scored_splits(task) and not has_own:
                self._baselines[task.name] = run_in_background(
                    partial(fit_baselines, task, records)
                )
        run_in_background(partial(import_module, "tfbert.reports.page"))

    def finish(self, run: Run) -> None:
        """The model is saved by now, and no failure here may hide that."""
        say(f"Saved the model in {run.folder}. Making its report.")
        try:
            _make_report(run, lambda: self._records, begun=self._baselines)
        except Exception as error:
            warn(
                f"The report failed ({describe_error(error)}). "
                f"The model in {run.folder} is whole, and "
                f"ready to use. To try again: {_command(run)}"
            )
        mark_finished(run.folder)


def _make_report(
    run: Run,
    records: Callable[[], "RecordSet"],
    refit: bool = False,
    asked: bool = False,
    begun: Mapping[str, Future[Baselines]] | None = None,
) -> None:
    from tfbert.reports import page  # the first step need not wait for it

    results = read_results(run)
    for task in run.tasks:
        outputs = results.outputs[task.name]
        is_due = refit or ((asked or wants_baselines(run)) and read_baselines(run, task) is None)
        scored = [rows for split, rows in outputs.items() if split != "train"]
        scored = [] if results.summaries[task.name].overview else scored  # no labels to fit any to
        if is_due and any(NGRAMS_COLUMN not in rows for rows in scored):
            try:
                if begun and task.name in begun:
                    table = begun[task.name].result()
                else:
                    own = _as_scored(records(), task, outputs)
                    table = fit_baselines(task, own, outputs.get(CROSS_VALIDATION))
                save_baselines(run, task, table)
            except Exception as error:  # BERT's own scores are still worth a report
                warn(
                    f"The baselines of the {task.title} could not be fitted "
                    f"({describe_error(error)}). The "
                    f"model is not affected. To try again: {_command(run)}"
                )
    (page.write_finetuning_report if run.tasks else page.write_pretraining_report)(run, results)
    for message in results.warnings:
        say(f"Mind the data. {message}")
    say(f"Report: {run.folder / REPORT_FILE}")


def _as_scored(records: "RecordSet", task: Task, outputs: Mapping[str, Any]) -> "RecordSet":
    """Without the rows that the run left out of its scores."""
    for split in ("dev", "test"):
        scored = outputs[split]["row"] if split in outputs else ()
        rows = records.rows(split, task)["row"]
        records = records.only(split, task, np.flatnonzero(rows.isin(scored)))
    return records


def _own_records(run: Run, given: str | Path | None) -> "RecordSet":
    # Only a fit of the baselines waits for TensorFlow.
    from tfbert.data.records.finding import find_record_set
    from tfbert.data.records.opening import open_record_set

    purpose: Purpose = "finetuning" if run.tasks else "pretraining"
    path = find_record_set(given or localize_stored_path(run.settings["records"]), purpose)
    records = open_record_set(path, run.vocabulary, purpose)
    if records.fingerprint != run.fingerprints["records"]:
        raise TfbertError(f"{run.folder} was not trained on {path}. Give --records its own.")
    return records


def _command(run: Run) -> str:
    return shlex.join(["report", "--run", str(run.folder)])


# --- The baselines of a task without n-grams. A run keeps their answers, and not the train texts.


def fit_baselines(
    task: Task, records: "RecordSet", folded: pd.DataFrame | None = None
) -> Baselines:
    """`folded` are the rows of the run's cross-validation, if it has one."""
    labels, tokenizer = records.labels("train", task), build_tokenizer(records.vocabulary)
    predicted, withheld = partial(_predicted, task, tokenizer), 0
    if folded is None:
        sample, withheld = records.train_sample(task)
        splits = records.scored_splits(task)
        unseen = pd.concat(records.rows(split, task) for split in splits)
        train, dev = records.rows("train", task, sample), records.labels("dev", task)
        truth = np.concatenate([records.labels(split, task) for split in splits])
        texts = _baseline_texts(task, train, labels[sample]), _baseline_texts(task, unseen, truth)
        frame = predicted(texts[0], labels[sample], texts[1], dev).set_axis(unseen.index)
    else:
        parts = []
        for _, held in folded.groupby("fold"):
            rest = folded.drop(held.index)
            known, truth = column_to_array(rest["label"]), column_to_array(held["label"])
            # BERT's thresholds come from the held-out rows too.
            texts = _baseline_texts(task, rest, known), _baseline_texts(task, held, truth)
            found = predicted(texts[0], known, texts[1], truth)
            parts.append(found.set_axis(held.index))
        # A baseline that could not be fitted in some fold is left out.
        frame = pd.concat(parts, join="inner").sort_index()
    return Baselines(frame, len(labels) - withheld)


def _baseline_texts(task: Task, rows: pd.DataFrame, labels: np.ndarray) -> Texts:
    return kind_of(task).align_texts(clean_texts(task, get_texts(rows)), labels)


def _predicted(
    task: Task,
    tokenizer: Tokenizer,
    train: Texts,
    labels: np.ndarray,
    unseen: Texts,
    dev: np.ndarray,
) -> pd.DataFrame:
    task = replace(task, thresholds=(), null_score_diff_threshold=None)  # which are BERT's
    found = {}
    if (labels != labels[0]).any():
        found = predict_learned_baselines(task, tokenizer, BaselineData(train, labels, unseen, dev))
    return pd.DataFrame(
        {k: array_to_column(each) for k, each in found.items()}, range(len(unseen[0]))
    )
