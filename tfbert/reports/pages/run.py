"""What the page of every run has: the warnings on its data, its curves, flags and provenance."""

from collections.abc import Mapping
from typing import Any

from tfbert.models.run.description import Run
from tfbert.models.run.files import REPORT_FILE
from tfbert.models.run.results import Results
from tfbert.models.run.settings import get_run_settings
from tfbert.pretrained.pruned import describe_pruning
from tfbert.reports import plots
from tfbert.reports.pages.rendering import write_html
from tfbert.reports.summary import describe_kept_weights

_TRAINING_CURVE_TITLES = {
    "learning_rate": "Learning rate",
    "gradient_norm": "Gradient norm, before clipping",
    "examples_per_second": "Throughput, in examples per second",
}


def write_run_page(run: Run, results: Results, template: str, fields: Mapping[str, Any]) -> None:
    """Writes the run's report.html, from a template that extends run.html.jinja."""
    encoder = run.model.encoder
    common_fields = {
        "name": run.folder.resolve().name,
        "description": results.description,
        "pruning": describe_pruning(encoder) if encoder.pruned_sizes else "",
        "warnings": results.warnings,
        "devices": results.devices,
        "kept_weights": describe_kept_weights(results.kept),
        "training_curves": plot_run_curves(results, _TRAINING_CURVE_TITLES),
        "settings": get_run_settings(run),
        "flags": _format_flags(run),
        "run_id": run.id,
        "tfbert_version": run.tfbert_version,
        "provenance": run.provenance,
    }
    write_html(run.folder / REPORT_FILE, template, {**common_fields, **fields})


def plot_run_curves(
    results: Results, titles: Mapping[str, str], term_titles: Mapping[str, str] | None = None
) -> str | None:
    """Returns an image of the curves with these tags. A run without steps has none."""
    has_steps = any(point.step for point in results.history)
    if not titles or not has_steps:
        return None
    return plots.plot_curves(
        results.history, titles, kept_step=results.kept.step, term_titles=term_titles or {}
    )


def _format_flags(run: Run) -> dict[str, str]:
    """Returns the value of every flag that is set, as text."""
    flags = {}
    for name, value in run.settings.items():
        if value is None or name == "reasons":  # the reasons of `--model auto` are no flag
            continue
        if isinstance(value, Mapping):
            flags[name] = " ".join(f"{key}={item}" for key, item in value.items())
        else:
            flags[name] = str(value)
    return flags
