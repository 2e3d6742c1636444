"""The axes of a grid's file, and its listed cells, as the options that are crossed into cells."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tfbert.grids.cells import Values, name_choice
from tfbert.grids.values import (
    CELL_SETTINGS,
    NO_PRETRAINING,
    check_names,
    check_table,
    parse_flag_value,
)
from tfbert.runtime.errors import TfbertError
from tfbert.settings.grid import CELL_FIELDS


class Option(NamedTuple):
    """One choice of an axis, or one of the listed cells."""

    choices: dict[str, str]  # by axis
    values: Values


def build_axes(
    file_axes: Values, axis_flags: Mapping[str, str], path: Path
) -> dict[str, list[Option]]:
    """Returns the options of each axis of [axes], after --axis has changed or added some."""
    definitions = dict(file_axes)
    for axis, flag_value in axis_flags.items():
        words = flag_value.split(",")
        named_choices = definitions.get(axis)
        if isinstance(named_choices, dict):
            check_names(words, named_choices, f"--axis {axis}")
            definitions[axis] = {word: named_choices[word] for word in words}
        else:
            definitions[axis] = [parse_flag_value(word) for word in words]
    return {axis: _build_axis(axis, definition, path) for axis, definition in definitions.items()}


def _build_axis(axis: str, definition: Any, path: Path) -> list[Option]:
    place = f"{path}, axis `{axis}`"
    if not definition or not isinstance(definition, list | dict):
        raise TfbertError(f"{place} must be a list of values, or a table of named choices.")
    if isinstance(definition, dict):
        named_choices = definition
    else:  # the values of the setting that the axis is named after
        named_choices = {name_choice(value): {axis: value} for value in definition}
    if len(named_choices) < len(definition):
        raise TfbertError(f"{place} has a value twice, or two with one name. Name its choices.")
    for values in named_choices.values():
        check_table(values, CELL_SETTINGS, place)
    return [Option({axis: name}, values) for name, values in named_choices.items()]


def build_listed_cells(cells: list[Values], base: Values, path: Path) -> list[Option]:
    """Returns an option for each of [[cells]]. A setting that any of them has counts as an axis."""
    for number, cell in enumerate(cells, start=1):
        check_table(cell, CELL_SETTINGS, f"{path}, cell {number}")
    axes = list(dict.fromkeys(name for cell in cells for name in cell))
    defaults: Values = {name: field.default for name, field in CELL_FIELDS.items()}
    defaults["pretraining"] = NO_PRETRAINING
    options = []
    for cell in cells:
        values = defaults | base | cell
        options.append(Option({axis: name_choice(values[axis]) for axis in axes}, cell))
    return options


def check_axes_disjoint(axes: Mapping[str, list[Option]], path: Path) -> None:
    """Refuses two axes that both set one setting, since one would silently override the other."""
    settings_by_axis = {}
    for axis, options in axes.items():
        settings_by_axis[axis] = {name for option in options for name in option.values}
    for first, second in itertools.combinations(axes, 2):
        common = settings_by_axis[first] & settings_by_axis[second]
        if common:
            raise TfbertError(
                f"{path}: `{first}` and `{second}` both set `{min(common)}`. "
                "Keep one, or see --replace."
            )
