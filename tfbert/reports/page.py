"""What the report.html of every run has."""

from typing import Any

from tfbert.pages.html import write_html
from tfbert.reports import plots
from tfbert.reports.summary import kept_weights
from tfbert.runs.folder import REPORT_FILE, Run
from tfbert.runs.results import Results
from tfbert.scoring.intervals import RESAMPLES

_TRAINING_CURVES = {
    "learning_rate": "Learning rate",
    "gradient_norm": "Gradient norm, before clipping",
    "examples_per_second": "Examples a second",
}


def write_page(template: str, run: Run, results: Results, fields: dict[str, Any]) -> None:
    shared = {
        "run": run,
        "name": run.folder.resolve().name,
        "description": results.description,
        "warnings": results.warnings,
        "devices": results.devices,
        "kept": kept_weights(results.kept),
        "resamples": f"{RESAMPLES:,}",
        "training_curves": any(point.step for point in results.history)
        and plots.curves(results.history, _TRAINING_CURVES, results.kept.step),
    }
    write_html(run.folder / REPORT_FILE, template, shared | fields)
