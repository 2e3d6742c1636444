"""report: how good a run is beside the baselines, from its folder. Training ends with it too."""

import os
import shlex
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import joblib
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from tfbert.data.examples import texts_of
from tfbert.io.console import say, warn
from tfbert.io.files import locked
from tfbert.io.remote import stored_path, takes_urls
from tfbert.kinds import kind_of
from tfbert.kinds.linear import MOST_BASELINE_ROWS
from tfbert.models.results import has_baselines, read_results, save_outputs, wants_baselines
from tfbert.models.run import (
    BASELINES_CACHE_VARIABLE,
    BASELINES_TABLE,
    CROSS_VALIDATION,
    REPORT_FILE,
    Run,
    mark_finished,
    read_run,
)
from tfbert.runtime.cells import Arrays, as_array, as_column
from tfbert.runtime.config import Task, Texts
from tfbert.runtime.errors import TfbertError, reason
from tfbert.runtime.pipeline import B
from tfbert.runtime.tokenizer import clean_texts
from tfbert.settings.data import ReportSettings

if TYPE_CHECKING:  # a report of stored baselines needs no TensorFlow
    from tfbert.data.record_set import RecordSet

_ONE_FIT_AT_A_TIME = threading.Lock()  # each may take a gigabyte


@takes_urls("run")
def report(settings: ReportSettings) -> Path:
    """Prints the run's summary, writes its report.html again, and returns that file.

    report(ReportSettings(run="runs/a"))
    """
    run = read_run(Path(settings.run))
    records = cache(lambda: _own_records(run, settings.records))
    with locked(run.folder):
        if settings.records or (settings.overwrite and run.tasks):
            records()  # they were asked for, so a fault in them is an error
        _make_report(run, records, refit=settings.overwrite, asked=bool(settings.records))
        mark_finished(run)
    return run.folder / REPORT_FILE


class PendingReport:
    """A new run's report. What needs no trained model is done beside the training."""

    def __init__(self, run: Run, records: "RecordSet") -> None:
        self._run, self._records = run, records
        self._baselines: dict[str, Future[pd.DataFrame]] = {}

    def begin(self) -> None:
        splits, wanted = self._records.splits, wants_baselines(self._run)
        for task in self._run.tasks:
            if wanted and any(len(splits[split][task.name]) for split in ("dev", "test")):
                self._baselines[task.name] = in_background(partial(self._fit, task))
        in_background(partial(import_module, "tfbert.reports.page"))

    def finish(self, run: Run) -> None:
        """The model is saved by now, and no failure here may hide that."""
        say(f"Saved the model in {run.folder}. Making its report.")
        try:
            _make_report(run, lambda: self._records, begun=self._baselines)
        except Exception as error:
            warn(
                f"The report failed ({reason(error)}). The model in {run.folder} is whole, and "
                f"ready to use. To try again: {_command(run)}"
            )
        mark_finished(run)

    def _fit(self, task: Task) -> pd.DataFrame:
        with _ONE_FIT_AT_A_TIME, threadpool_limits(1, "blas"):  # the cores are training's
            return fit_baselines(task, self._records, None)


def _make_report(
    run: Run,
    records: Callable[[], "RecordSet"],
    refit: bool = False,
    asked: bool = False,
    begun: Mapping[str, Future[pd.DataFrame]] | None = None,
) -> None:
    from tfbert.reports import page  # the first step need not wait for it

    results = read_results(run)
    for task in run.tasks:
        outputs, is_wanted = results.outputs[task.name], asked or wants_baselines(run)
        if outputs.keys() - {"train"} and (refit or (is_wanted and not has_baselines(run, task))):
            try:
                if begun and task.name in begun:
                    table = begun[task.name].result()
                else:
                    table = fit_baselines(
                        task, _as_scored(records(), task, outputs), outputs.get(CROSS_VALIDATION)
                    )
                save_outputs(run, task.name, BASELINES_TABLE, table)
            except Exception as error:  # BERT's own scores are still worth a report
                warn(
                    f"The baselines of {task.name} could not be fitted ({reason(error)}). The "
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
    from tfbert.data.manifest import Purpose
    from tfbert.data.record_set import find_record_set, open_record_set

    purpose: Purpose = "finetuning" if run.tasks else "pretraining"
    path = find_record_set(given or stored_path(run.settings["records"]), purpose)
    records = open_record_set(path, run.vocabulary, purpose)
    if records.fingerprint != run.fingerprints["records"]:
        raise TfbertError(f"{run.folder} was not trained on {path}. Give --records its own.")
    return records


def _command(run: Run) -> str:
    return shlex.join(["report", "--run", str(run.folder)])


def in_background(function: Callable[[], B]) -> Future[B]:
    """Unlike an executor's thread, this one does not hold up a process that is told to end."""
    future: Future[B] = Future()

    def work() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


# --- The baselines that learn from the train texts. A run keeps their answers, and not those texts.


def fit_baselines(task: Task, records: "RecordSet", folded: pd.DataFrame | None) -> pd.DataFrame:
    """`folded` are the rows of the run's cross-validation, if it has one."""
    labels = records.labels("train", task)
    if folded is None:
        sample = train_sample(task, labels)
        splits = [split for split in ("dev", "test") if len(records.splits[split][task.name])]
        unseen = pd.concat(records.rows(split, task) for split in splits)
        train, dev = records.rows("train", task, sample), records.labels("dev", task)
        truth = np.concatenate([records.labels(split, task) for split in splits])
        texts = _baseline_texts(task, train, labels[sample]), _baseline_texts(task, unseen, truth)
        frame = _predicted(task, texts[0], labels[sample], texts[1], dev).set_axis(unseen.index)
    else:
        parts = []
        for _, held in folded.groupby("fold"):
            rest = folded.drop(held.index)
            known, truth = as_array(rest["label"]), as_array(held["label"])
            # BERT's thresholds come from the held-out rows too.
            texts = _baseline_texts(task, rest, known), _baseline_texts(task, held, truth)
            found = _predicted(task, texts[0], known, texts[1], truth)
            parts.append(found.set_axis(held.index))
        # A baseline that could not be fitted in some fold is left out.
        frame = pd.concat(parts, join="inner").sort_index()
    frame.attrs["train_rows"] = len(sample if folded is None else labels)
    return frame


def _baseline_texts(task: Task, rows: pd.DataFrame, labels: np.ndarray) -> Texts:
    return kind_of(task).as_labelled(clean_texts(task, texts_of(rows)), labels)


def _predicted(
    task: Task, train: Texts, labels: np.ndarray, unseen: Texts, dev: np.ndarray
) -> pd.DataFrame:
    # Without BERT's thresholds, so that a grid's runs share one fit.
    task = replace(task, thresholds=(), null_score_diff_threshold=None)
    can_learn = (labels != labels[0]).any()
    found = _learned_baselines(task, train, labels, unseen, dev) if can_learn else {}
    return pd.DataFrame({k: as_column(each) for k, each in found.items()}, range(len(unseen[0])))


def train_sample(task: Task, labels: np.ndarray) -> np.ndarray:
    """Which train rows the baselines learn from: all or, of too many, some with every class."""
    firsts = np.unique(kind_of(task).class_ids(labels), return_index=True)[1]
    order = pd.unique(np.r_[firsts, np.random.default_rng(0).permutation(len(labels))])
    return np.sort(order[:MOST_BASELINE_ROWS])


@joblib.Memory(os.environ.get(BASELINES_CACHE_VARIABLE), verbose=0).cache
def _learned_baselines(
    task: Task, train: Texts, labels: np.ndarray, unseen: Texts, dev: np.ndarray
) -> Arrays:
    return kind_of(task).learned_baselines(task, train, labels, unseen, dev)
