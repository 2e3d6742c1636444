"""report: how good a run is beside the baselines, from its folder. Training ends with it too."""

import shlex
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from tfbert.data.records.purpose import Purpose
from tfbert.io.console import say, warn
from tfbert.io.locks import lock_output
from tfbert.io.remote import localize_stored_path, takes_urls
from tfbert.jobs.api import takes_keywords
from tfbert.kinds import kind_of
from tfbert.models.run.description import Run, read_run
from tfbert.models.run.files import REPORT_FILE, mark_finished
from tfbert.models.run.results import (
    Baselines,
    Results,
    read_baselines,
    read_results,
    save_baselines,
    wants_baselines,
)
from tfbert.models.run.settings import get_run_settings
from tfbert.reports.baseline_fitting import (
    fit_baselines,
    fit_baselines_for_tables,
    needs_baselines,
)
from tfbert.runtime.errors import TfbertError, describe_error
from tfbert.runtime.task import Task
from tfbert.runtime.threads import run_in_background
from tfbert.settings.report import ReportSettings

if TYPE_CHECKING:  # a report of stored baselines needs no TensorFlow
    from tfbert.data.records.record_set import RecordSet


@takes_keywords(ReportSettings)
@takes_urls("run")
def report(settings: ReportSettings) -> Path:
    """Prints a run's summary, rebuilds its report.html, and returns that file's path.

    Any baselines that the run lacks are fitted first.

    Example:
        >>> report(run="runs/a")
    """
    run = read_run(Path(settings.run))
    open_records = cache(partial(_open_records_of_run, run, settings.records))
    with lock_output(run.folder):
        if settings.records or (settings.overwrite and run.tasks):
            open_records()  # they were asked for, so a fault in them is an error and no warning
        results = read_results(run)

        def fit(task: Task) -> Baselines:
            return fit_baselines_for_tables(task, open_records(), results.outputs[task.name])

        if settings.overwrite:
            _store_baselines(run, results, run.tasks, fit)
        elif settings.records or wants_baselines(run):
            _store_baselines(run, results, _list_tasks_without_baselines(run), fit)
        _write_report(run, results)
        mark_finished(run.folder)
    return run.folder / REPORT_FILE


class PendingReport:
    """A new run's report. What needs no trained model is done beside the training."""

    def __init__(self, run: Run, records: "RecordSet") -> None:
        self._run = run
        self._records = records
        self._baseline_fits: dict[str, Future[Baselines]] = {}  # by task

    def begin(self) -> None:
        """Starts to fit the baselines and to import Matplotlib, on other threads."""
        for task in self._run.tasks:
            if self._can_fit_early(task):
                fit = partial(fit_baselines, task, self._records)
                self._baseline_fits[task.name] = run_in_background(fit)
        run_in_background(partial(import_module, "tfbert.reports.run_report"))

    def finish(self, run: Run) -> None:
        """Makes the report of the saved run. A failure is a warning, since the model is whole."""
        say(f"Saved the model in {run.folder}. Making its report.")
        try:
            results = read_results(run)
            if wants_baselines(run):
                fit = partial(self._finish_baselines, results)
                _store_baselines(run, results, _list_tasks_without_baselines(run), fit)
            _write_report(run, results)
        except Exception as error:
            warn(
                f"The report failed ({describe_error(error)}). The model in {run.folder} is whole, "
                f"and ready to use. To try again: {_format_report_command(run)}"
            )
        mark_finished(run.folder)

    def _can_fit_early(self, task: Task) -> bool:
        """Returns whether it is clear before training that the task needs baselines."""
        if not wants_baselines(self._run):
            return False
        has_ngram_model = get_run_settings(self._run).ngrams and kind_of(task).is_sequence_level
        is_scored = self._records.has_labels(task) and bool(self._records.scored_splits(task))
        return is_scored and not has_ngram_model

    def _finish_baselines(self, results: Results, task: Task) -> Baselines:
        if task.name in self._baseline_fits:
            return self._baseline_fits[task.name].result()
        return fit_baselines_for_tables(task, self._records, results.outputs[task.name])


def _list_tasks_without_baselines(run: Run) -> list[Task]:
    return [task for task in run.tasks if read_baselines(run, task) is None]


def _store_baselines(
    run: Run, results: Results, tasks: Iterable[Task], fit: Callable[[Task], Baselines]
) -> None:
    """Fits and saves the baselines of those of the tasks that need any."""
    for task in tasks:
        if not needs_baselines(task, results):
            continue
        try:
            save_baselines(run, task, fit(task))
        except Exception as error:  # BERT's own scores are still worth a report
            warn(
                f"The baselines of the {task.title} could not be fitted ({describe_error(error)}). "
                f"The model is not affected. To try again: {_format_report_command(run)}"
            )


def _write_report(run: Run, results: Results) -> None:
    # This imports Matplotlib, which the first training step need not wait for.
    from tfbert.reports.run_report import write_run_report

    write_run_report(run, results)


def _open_records_of_run(run: Run, given_path: str | Path | None) -> "RecordSet":
    """Opens the record set that the run trained on: at this path, or else where it was then."""
    # Only a fit of the baselines needs these.
    from tfbert.data.records.finding import find_record_set
    from tfbert.data.records.opening import open_record_set

    purpose: Purpose = "finetuning" if run.tasks else "pretraining"
    location = given_path or localize_stored_path(get_run_settings(run).records)
    path = find_record_set(location, purpose)
    records = open_record_set(path, run.vocabulary, purpose)
    if records.fingerprint != run.fingerprints["records"]:
        raise TfbertError(
            f"{run.folder} was not trained on {path}. Give --records the run's own record set."
        )
    return records


def _format_report_command(run: Run) -> str:
    return shlex.join(["report", "--run", str(run.folder)])
