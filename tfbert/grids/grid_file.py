"""Reads a grid's TOML file, applies the flags that change it, and crosses its axes into cells."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from tfbert.grids.axes import Option, build_axes, build_listed_cells, check_axes_disjoint
from tfbert.grids.cells import Cell, Grid, Values, name_cell
from tfbert.grids.values import (
    CELL_SETTINGS,
    NO_PRETRAINING,
    check_names,
    check_table,
    merge_values,
    omit_values,
    parse_flag_value,
)
from tfbert.io.console import warn
from tfbert.io.json_and_toml import read_toml
from tfbert.io.patterns import is_found
from tfbert.io.remote import localize_relative
from tfbert.io.urls import as_url
from tfbert.runtime.errors import TfbertError, listing
from tfbert.settings.grid import CELL_FIELDS, PRETRAINING_STEP_FLAGS, GridSettings
from tfbert.settings.table import TABLE_FLAGS

# Each part of the file, with its type, and how a message describes that.
_PARTS: dict[str, tuple[type, str]] = {
    "description": (str, "a string"),
    "base": (dict, "a table, headed [base]"),
    "axes": (dict, "a table, headed [axes]"),
    "cells": (list, "headed [[cells]]"),
    "pretraining": (dict, "a table, headed [pretraining]"),
}
_PATH_SETTINGS = (*TABLE_FLAGS, "dataset", "model", "vocab_file")
_MAX_CELLS_LISTED = 30


def read_grid(settings: GridSettings) -> Grid:
    """Returns the grid that the file and the flags describe. It checks names, but not values."""
    path = Path(settings.file)
    parts = _read_parts(path)
    parts = _apply_replacements(parts, settings.replace or {}, path)
    parts = _resolve_paths(parts, path.parent)

    axes = build_axes(parts.get("axes", {}), settings.axis or {}, path)
    base = _build_base(parts.get("base", {}), settings, path)
    pretraining_steps = _build_pretraining_steps(parts.get("pretraining", {}), settings, path)
    listed_cells = build_listed_cells(parts.get("cells", [{}]), base, path)
    check_axes_disjoint({"[[cells]]": listed_cells} | axes, path)

    cells = [
        _build_cell(options, base, pretraining_steps, path)
        for options in itertools.product(listed_cells, *axes.values())
    ]
    cells = _skip_cells(cells, settings.skip or (), path)
    _check_names_differ(cells, path)
    _warn_of_overridden_flags(cells, settings.base or {})
    return Grid(name=path.stem, description=parts.get("description", ""), cells=cells)


def _read_parts(path: Path) -> Values:
    parts = read_toml(path)
    check_table(parts, _PARTS, str(path))
    for name, part in parts.items():
        expected_type, description = _PARTS[name]
        if not isinstance(part, expected_type):
            raise TfbertError(f"{path}: `{name}` must be {description}.")
    return parts


def _apply_replacements(parts: Values, replacements: Mapping[str, str], path: Path) -> Values:
    """Applies --replace to every value in the file, however deeply it is nested."""
    unused_words = set(replacements)

    def replace_within(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: replace_within(item) for key, item in value.items()}
        if isinstance(value, list):
            return [replace_within(item) for item in value]
        for old_word, new_word in replacements.items():
            old_value = parse_flag_value(old_word)
            if old_value == value and type(old_value) is type(value):  # 1 is not 1.0 or true
                unused_words.discard(old_word)
                return parse_flag_value(new_word)
        return value

    replaced_parts = replace_within(parts)
    if unused_words:
        word = min(unused_words)
        raise TfbertError(f"--replace: {path} has no value {word}. Check its spelling.")
    return replaced_parts


def _resolve_paths(value: Any, folder: Path, setting: str = "") -> Any:
    """Starts every path from the file's folder. A name that is not found there stays as it is."""
    if isinstance(value, dict):
        return {key: _resolve_paths(item, folder, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_resolve_paths(item, folder, setting) for item in value]
    if setting not in _PATH_SETTINGS or not isinstance(value, str) or as_url(value):
        return value
    path = localize_relative(folder, value)
    # A folder beside the file may be named like a built-in data set.
    exists = path.is_file() if setting == "dataset" else is_found(path)
    return str(path) if exists else value


def _build_base(file_base: Values, settings: GridSettings, path: Path) -> Values:
    """Returns [base] without the settings of --unset, and with those that flags give."""
    unset = settings.unset or ()
    flags = settings.base or {}
    check_table(file_base, CELL_SETTINGS, f"{path}, [base]")
    check_names(unset, file_base, "--unset")
    check_table(flags, CELL_FIELDS, "The base settings")
    return merge_values(omit_values(file_base, unset), flags)


def _build_pretraining_steps(
    file_steps: Values, settings: GridSettings, path: Path
) -> dict[str, Values | None]:
    """Returns the settings of each [pretraining.NAME] by its name, with --pretraining applied."""
    flags = {name: parse_flag_value(word) for name, word in (settings.pretraining or {}).items()}
    check_names(flags, PRETRAINING_STEP_FLAGS, "--pretraining")
    if flags and not file_steps:
        raise TfbertError(f"{path} has no pretraining step, so drop --pretraining.")
    steps: dict[str, Values | None] = {NO_PRETRAINING: None}
    for name, values in file_steps.items():
        check_table(values, PRETRAINING_STEP_FLAGS, f"{path}, [pretraining.{name}]")
        steps[name] = merge_values(values, flags)
    return steps


def _build_cell(
    options: Sequence[Option],
    base: Values,
    pretraining_steps: Mapping[str, Values | None],
    path: Path,
) -> Cell:
    choices: dict[str, str] = {}
    for option in options:
        choices.update(option.choices)
    values = merge_values(base, *(option.values for option in options))
    step_name = values.pop("pretraining", NO_PRETRAINING)
    if not isinstance(step_name, str) or step_name not in pretraining_steps:
        raise TfbertError(
            f"{path}: `pretraining` is {step_name!r}. Use one of: {listing(pretraining_steps)}."
        )
    return Cell(
        name=name_cell(choices) or path.stem,
        choices=choices,
        values=values,
        pretraining=pretraining_steps[step_name],
    )


def _skip_cells(cells: list[Cell], patterns: Collection[str], path: Path) -> list[Cell]:
    """Returns the cells that no pattern of --skip matches."""
    kept_cells = cells
    for pattern in patterns:
        if not any(_matches(cell, pattern) for cell in cells):
            names = listing([cell.name for cell in cells], _MAX_CELLS_LISTED)
            raise TfbertError(f"--skip {pattern} matches none of the cells: {names}.")
        kept_cells = [cell for cell in kept_cells if not _matches(cell, pattern)]
    if not kept_cells:
        raise TfbertError(f"{path} has no cell left to run. Add one, or skip fewer.")
    return kept_cells


def _matches(cell: Cell, pattern: str) -> bool:
    return any(fnmatchcase(name, pattern) for name in (cell.name, *cell.choices.values()))


def _check_names_differ(cells: list[Cell], path: Path) -> None:
    """A cell's name is that of its folder, and some file systems ignore case."""
    for first, second in itertools.combinations(cells, 2):
        if first.name.casefold() == second.name.casefold():
            raise TfbertError(f"{path} gives the cell {first.name} twice. Change or remove one.")


def _warn_of_overridden_flags(cells: list[Cell], flags: Values) -> None:
    for name, value in flags.items():
        unaffected = [cell.name for cell in cells if cell.values.get(name) != value]
        if unaffected:
            warn(
                f"--{name} leaves {listing(unaffected)} with their own value. "
                "See --replace and --axis."
            )
