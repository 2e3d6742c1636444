"""Renders a template into an HTML file. Whatever a field holds stays text."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from tfbert.io.console import restore_urls
from tfbert.io.output_file import atomic_file
from tfbert.kinds.confidence_intervals import RESAMPLES
from tfbert.kinds.metric_sets import LOWER_IS_BETTER
from tfbert.reports.verdict import Standing


def _choose_tone(standing: Standing | None) -> str:
    """Returns the CSS class that colours a verdict."""
    if standing is Standing.BEATS:
        return "good"
    if standing is Standing.WORSE:
        return "bad"
    return "unclear"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("tfbert.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["tone"] = _choose_tone
_TEMPLATES.filters["with_commas"] = "{:,}".format
_TEMPLATES.globals["resamples"] = RESAMPLES
_TEMPLATES.globals["lower_is_better"] = LOWER_IS_BETTER


def write_html(path: Path, template: str, fields: Mapping[str, Any]) -> None:
    """Fills the template of this name with the fields, and writes the page atomically."""
    page = _TEMPLATES.get_template(f"{template}.html.jinja").render(fields)
    with atomic_file(path) as partial:
        partial.write_text(restore_urls(page), encoding="utf-8")
