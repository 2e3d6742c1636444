"""report.html: one file that needs no network and runs no script."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from tfbert.outputs import whole_file
from tfbert.report import plots
from tfbert.report.findings import METRIC_NAMES, Findings, verdict
from tfbert.report.mistakes import mistakes, per_class
from tfbert.report.summary import kept_weights
from tfbert.runs.folder import REPORT_FILE, Run
from tfbert.scoring.intervals import RESAMPLES
from tfbert.scoring.metrics import decide
from tfbert.training.loop import Outcome

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("tfbert.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def write_report(
    run: Run,
    description: str,
    devices: str,
    outcome: Outcome,
    findings: Sequence[Findings],
    metrics: Mapping[str, Any],
) -> None:
    combined = {"overall": "Overall score"} if len(findings) > 1 else {}
    if terms := _terms(outcome):
        combined |= {"loss": "The loss that is minimised"}
    fields = {
        "metrics": metrics,
        "sections": [_section(each, outcome) for each in findings],
        "combined_curves": combined
        and plots.curves(outcome.history, combined, outcome.kept.step, terms),
    }
    write_page("finetuning", run, description, devices, outcome, fields)


def write_page(
    template: str,
    run: Run,
    description: str,
    devices: str,
    outcome: Outcome,
    fields: dict[str, Any],
) -> None:
    """Fills a template with its own `fields`, and with what every run's page has."""
    training = {
        "learning_rate": "Learning rate",
        "gradient_norm": "Gradient norm, before clipping",
        "examples_per_second": "Examples a second",
    }
    shared = {
        "run": run,
        "description": description,
        "devices": devices,
        "kept": kept_weights(outcome.kept),
        "metric_names": METRIC_NAMES,
        "resamples": f"{RESAMPLES:,}",
        "training_curves": plots.curves(outcome.history, training, outcome.kept.step),
    }
    write_html(run.folder / REPORT_FILE, template, shared | fields)


def write_html(path: Path, template: str, fields: Mapping[str, Any]) -> None:
    page = _TEMPLATES.get_template(f"{template}.html.jinja").render(fields)
    with whole_file(path) as partial:
        partial.write_text(page, encoding="utf-8")


def _terms(outcome: Outcome) -> dict[str, str]:
    """The parts of the loss that the run has, by the ends of their tags."""
    logged = {tag.split("/")[-1] for point in outcome.history for tag in point.values}
    titles = {"loss_weight": "Learned weight, 1 / (2 s²)", "smart": "SMART's term, unweighted"}
    return {name: title for name, title in titles.items() if name in logged}


def _section(findings: Findings, outcome: Outcome) -> dict[str, Any]:
    task, scored = findings.task, findings.headline
    shown = ("accuracy", "macro_f1") if task.classes else ("pearson", "rmse")
    titles = {f"{task.name}/loss": "loss"} | {f"{task.name}/{m}": METRIC_NAMES[m] for m in shown}
    section = {
        "task": task,
        "findings": findings,
        "verdict": verdict(findings),
        "curves": plots.curves(outcome.history, titles, outcome.kept.step),
        "histogram": plots.label_histogram(task, findings.labels),
    }
    if scored is None:
        return section
    predictions = decide(task, scored.outputs)
    if task.classes:
        errors, classes = plots.confusion(task, scored.labels, predictions), per_class(task, scored)
    else:
        errors, classes = plots.predicted_against_true(scored.labels, predictions), []
    return section | {"errors": errors, "classes": classes, "mistakes": mistakes(task, scored)}
