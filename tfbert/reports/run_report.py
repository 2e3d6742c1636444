"""Makes a run's whole report from its folder: the terminal's summary, details.json and the page."""

from tfbert.io.console import say
from tfbert.io.json_and_toml import read_json
from tfbert.models.run.comparison import read_comparison
from tfbert.models.run.description import Run
from tfbert.models.run.files import METRICS_FILE, REPORT_FILE
from tfbert.models.run.results import Results
from tfbert.reports.advice import advise, suggest_pruning
from tfbert.reports.details import write_details
from tfbert.reports.findings import assess_run
from tfbert.reports.pages.finetuning import write_finetuning_page
from tfbert.reports.pages.pretraining import write_pretraining_page
from tfbert.reports.pretraining import assess_pretraining, format_pretraining_summary
from tfbert.reports.student import format_student_summary
from tfbert.reports.summary import format_summary


def write_run_report(run: Run, results: Results) -> None:
    """Prints the run's summary and writes its page, in that order, as drawing may fail."""
    if run.tasks:
        _report_finetuning(run, results)
    else:
        _report_pretraining(run, results)
    for message in results.warnings:
        say(f"About the data: {message}")
    say(f"Report: {run.folder / REPORT_FILE}")


def _report_finetuning(run: Run, results: Results) -> None:
    metrics = read_json(run.folder / METRICS_FILE)
    findings = assess_run(run, results)
    comparison = read_comparison(run)
    advice = advise(run, results, findings, comparison)

    student_summary = ""
    if comparison:
        student_summary = format_student_summary(comparison, findings, run.speedup)
    summary = format_summary(
        findings,
        metrics=metrics,
        kept=results.kept,
        student_summary=student_summary,
        advice=advice + suggest_pruning(run, findings),
    )
    say(summary)

    write_details(run, results, findings, summary)
    write_finetuning_page(
        run, results, findings, metrics=metrics, advice=advice, comparison=comparison
    )


def _report_pretraining(run: Run, results: Results) -> None:
    split_scores = assess_pretraining(results.outputs)
    say(format_pretraining_summary(split_scores, results.kept))
    write_pretraining_page(run, results, split_scores)
