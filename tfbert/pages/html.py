"""Filling a template. Whatever a field holds stays text."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from tfbert.outputs import whole_file
from tfbert.urls import shown

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("tfbert.pages"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def write_html(path: Path, template: str, fields: Mapping[str, Any]) -> None:
    page = _TEMPLATES.get_template(f"{template}.html.jinja").render(fields)
    with whole_file(path) as partial:
        partial.write_text(shown(page), encoding="utf-8")
