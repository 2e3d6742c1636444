"""report: how good a run is, from its folder. Training ends with it too."""

import shlex
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from tfbert.buckets.copies import recalled
from tfbert.console import say, warn
from tfbert.errors import TfbertError, reason
from tfbert.jobs.edge import takes_urls
from tfbert.outputs import locked
from tfbert.reports.baselines import fit_baselines, has_baselines, save_baselines, wants_baselines
from tfbert.runs.folder import CROSS_VALIDATION, REPORT_FILE, Run, mark_finished, read_run
from tfbert.runs.results import read_results
from tfbert.settings.using import ReportSettings
from tfbert.tasks import Task
from tfbert.threads import in_background

if TYPE_CHECKING:
    from tfbert.records.record_set import RecordSet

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
        in_background(partial(import_module, "tfbert.reports.finetuning"))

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
    from tfbert.reports import finetuning, pretraining  # the first step need not wait for these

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
                save_baselines(run, task, table)
            except Exception as error:  # BERT's own scores are still worth a report
                warn(
                    f"The baselines of {task.name} could not be fitted ({reason(error)}). The "
                    f"model is not affected. To try again: {_command(run)}"
                )
    (finetuning if run.tasks else pretraining).write_report(run, results)
    for message in results.warnings:
        say(f"Mind the data. {message}")
    say(f"Report: {run.folder / REPORT_FILE}")


def _as_scored(
    records: "RecordSet", task: Task, outputs: Mapping[str, pd.DataFrame]
) -> "RecordSet":
    """Without the rows that the run left out of its scores."""
    for split in ("dev", "test"):
        scored = outputs[split]["row"] if split in outputs else ()
        rows = records.rows(split, task)["row"]
        records = records.only(split, task, np.flatnonzero(rows.isin(scored)))
    return records


def _own_records(run: Run, given: str | Path | None) -> "RecordSet":
    # Only a fit of the baselines waits for TensorFlow.
    from tfbert.records.record_set import Purpose, find_record_set, open_record_set

    purpose: Purpose = "finetuning" if run.tasks else "pretraining"
    path = find_record_set(given or recalled(run.settings["records"]), purpose)
    records = open_record_set(path, run.vocabulary, purpose)
    if records.fingerprint != run.fingerprints["records"]:
        raise TfbertError(
            f"{run.folder} was not trained on {path}. Give --records its own records."
        )
    return records


def _command(run: Run) -> str:
    return shlex.join(["report", "--run", str(run.folder)])
