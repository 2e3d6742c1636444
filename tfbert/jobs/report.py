"""report: how good a run is, from its folder. Training ends with it too."""

import shlex
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from tfbert.console import say, warn
from tfbert.errors import TfbertError, reason
from tfbert.outputs import locked
from tfbert.reports import finetuning, pretraining
from tfbert.reports.baselines import fit_baselines, has_baselines, wants_baselines
from tfbert.runs.folder import CROSS_VALIDATION, REPORT_FILE, Run, mark_finished, read_run
from tfbert.runs.results import read_results
from tfbert.settings.using import ReportSettings

if TYPE_CHECKING:
    from tfbert.records.record_set import RecordSet


def report(settings: ReportSettings) -> Path:
    """Prints the run's summary, writes its report.html again, and returns that file."""
    run = read_run(Path(settings.run))
    records = cache(lambda: _own_records(run, settings.records))
    with locked(run.folder):
        if settings.records or (settings.overwrite and run.tasks):
            records()  # they were asked for, so a fault in them is an error
        _make_report(run, records, refit=settings.overwrite, asked=bool(settings.records))
        mark_finished(run)
    return run.folder / REPORT_FILE


def report_after_training(run: Run, records: "RecordSet") -> None:
    """The model is saved by now, and no failure here may hide that."""
    say(f"Saved the model in {run.folder}. Making its report.")
    try:
        _make_report(run, lambda: records)
    except Exception as error:
        warn(
            f"The report failed ({reason(error)}). The model in {run.folder} is whole, and "
            f"ready to use. To try again: {_command(run)}"
        )
    mark_finished(run)


def _make_report(
    run: Run, records: Callable[[], "RecordSet"], refit: bool = False, asked: bool = False
) -> None:
    results = read_results(run)
    for task in run.tasks:
        is_scored = results.outputs[task.name].keys() - {"train"}
        is_wanted = asked or wants_baselines(run)
        if is_scored and (refit or (is_wanted and not has_baselines(run, task))):
            try:
                fit_baselines(
                    run, task, records(), results.outputs[task.name].get(CROSS_VALIDATION)
                )
            except Exception as error:  # BERT's own scores are still worth a report
                warn(
                    f"The baselines of {task.name} could not be fitted ({reason(error)}). The "
                    f"model is not affected. To try again: {_command(run)}"
                )
    (finetuning if run.tasks else pretraining).write_report(run, results)
    for message in results.warnings:
        say(f"Mind the data. {message}")
    say(f"Report: {run.folder / REPORT_FILE}")


def _own_records(run: Run, given: str | Path | None) -> "RecordSet":
    # Only a fit of the baselines waits for TensorFlow.
    from tfbert.records.record_set import Purpose, find_record_set, open_record_set

    purpose: Purpose = "finetuning" if run.tasks else "pretraining"
    path = find_record_set(given or run.settings["records"], purpose)
    records = open_record_set(path, run.vocabulary, purpose)
    if records.fingerprint != run.fingerprints["records"]:
        raise TfbertError(
            f"{run.folder} was not trained on {path}. Give --records its own records."
        )
    return records


def _command(run: Run) -> str:
    return shlex.join(["report", "--run", str(run.folder)])
