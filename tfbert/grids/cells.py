"""A grid and its cells. A cell is one combination of settings, named after its choices."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfbert.runtime.errors import redact_urls

Values = dict[str, Any]  # by the name of a setting

# A bare number or truth value says too little in a cell's name, so its axis is named too.
_VAGUE_CHOICE = re.compile(r"[\d.e+-]+|true|false|none|default")


@dataclass(frozen=True)
class Cell:
    """One combination of settings, which is trained once for each seed."""

    name: str
    choices: dict[str, str]  # by axis
    values: Values
    pretraining: Values | None  # the settings of a pretraining step that comes first


@dataclass(frozen=True)
class Grid:
    """What a grid's file describes, after the flags have changed it."""

    name: str
    description: str
    cells: list[Cell]


def name_choice(value: Any) -> str:
    """Returns the short name by which a setting's value appears as a choice."""
    if isinstance(value, dict):
        return ",".join(f"{key}={name_choice(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ",".join(map(name_choice, value))
    if value is None:
        return "default"
    if isinstance(value, bool):
        return str(value).lower()
    # Of a path or a hub's handle, take the last part that is not just a version number.
    without_version = re.sub(r"/\d*/?$", "", redact_urls(str(value)))
    return without_version.rpartition("/")[2]


def name_cell(choices: Mapping[str, str]) -> str:
    """Returns a name that suits a folder, such as "head,learning_rate=0.0001"."""
    parts = []
    for axis, choice in choices.items():
        parts.append(f"{axis}={choice}" if _VAGUE_CHOICE.fullmatch(choice) else choice)
    return re.sub(r"[^\w.=+,-]+", "-", ",".join(parts)).strip(".")
