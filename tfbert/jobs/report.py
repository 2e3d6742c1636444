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

from tfbert.data.examples import texts_of
from tfbert.data.manifest import Purpose
from tfbert.io.console import say, warn
from tfbert.io.files import locked
from tfbert.io.remote import stored_path, takes_urls
from tfbert.kinds import kind_of
from tfbert.models.results import has_baselines, read_results, save_outputs, wants_baselines
from tfbert.models.run import (
    BASELINES_TABLE,
    CROSS_VALIDATION,
    NGRAMS_COLUMN,
    REPORT_FILE,
    SUSPECTS,
    Run,
    mark_finished,
    read_run,
)
from tfbert.runtime.cells import as_array, as_column
from tfbert.runtime.config import Task, Texts
from tfbert.runtime.errors import TfbertError, reason
from tfbert.runtime.pipeline import in_background
from tfbert.runtime.tokenizer import Tokenizer, clean_texts, tokenizer_for
from tfbert.settings.data import ReportSettings

if TYPE_CHECKING:  # a report of stored baselines needs no TensorFlow
    from tfbert.data.record_set import RecordSet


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
        run, records = self._run, self._records
        for task in run.tasks if wants_baselines(run) else ():
            has_own = run.settings["ngrams"] and kind_of(task).answers_once
            if records.has_labels(task) and records.scored_splits(task) and not has_own:
                self._baselines[task.name] = in_background(partial(fit_baselines, task, records))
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
        outputs = results.outputs[task.name]
        is_due = refit or ((asked or wants_baselines(run)) and not has_baselines(run, task))
        scored = [rows for split, rows in outputs.items() if split not in ("train", SUSPECTS)]
        scored = [] if "overview" in outputs["train"].attrs else scored  # no labels to fit any to
        if is_due and any(NGRAMS_COLUMN not in rows for rows in scored):
            try:
                if begun and task.name in begun:
                    table = begun[task.name].result()
                else:
                    own = _as_scored(records(), task, outputs)
                    table = fit_baselines(task, own, outputs.get(CROSS_VALIDATION))
                save_outputs(run, task.name, BASELINES_TABLE, table)
            except Exception as error:  # BERT's own scores are still worth a report
                warn(
                    f"The baselines of the {task.title} could not be fitted ({reason(error)}). The "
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
    from tfbert.data.record_set import find_record_set, open_record_set

    purpose: Purpose = "finetuning" if run.tasks else "pretraining"
    path = find_record_set(given or stored_path(run.settings["records"]), purpose)
    records = open_record_set(path, run.vocabulary, purpose)
    if records.fingerprint != run.fingerprints["records"]:
        raise TfbertError(f"{run.folder} was not trained on {path}. Give --records its own.")
    return records


def _command(run: Run) -> str:
    return shlex.join(["report", "--run", str(run.folder)])


# --- The baselines of a task without n-grams. A run keeps their answers, and not the train texts.


def fit_baselines(
    task: Task, records: "RecordSet", folded: pd.DataFrame | None = None
) -> pd.DataFrame:
    """`folded` are the rows of the run's cross-validation, if it has one."""
    labels, tokenizer = records.labels("train", task), tokenizer_for(records.vocabulary)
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
            known, truth = as_array(rest["label"]), as_array(held["label"])
            # BERT's thresholds come from the held-out rows too.
            texts = _baseline_texts(task, rest, known), _baseline_texts(task, held, truth)
            found = predicted(texts[0], known, texts[1], truth)
            parts.append(found.set_axis(held.index))
        # A baseline that could not be fitted in some fold is left out.
        frame = pd.concat(parts, join="inner").sort_index()
    frame.attrs["train_rows"] = len(labels) - withheld
    return frame


def _baseline_texts(task: Task, rows: pd.DataFrame, labels: np.ndarray) -> Texts:
    return kind_of(task).as_labelled(clean_texts(task, texts_of(rows)), labels)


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
        found = kind_of(task).learned_baselines(task, tokenizer, train, labels, unseen, dev)
    return pd.DataFrame({k: as_column(each) for k, each in found.items()}, range(len(unseen[0])))
