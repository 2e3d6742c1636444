"""A grid of runs. Here its file, and the flags that change it, become its cells."""

import itertools
import re
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from tfbert.io.console import warn
from tfbert.io.json_and_toml import read_toml
from tfbert.io.remote import localize_relative
from tfbert.io.urls import as_url
from tfbert.runtime.errors import TfbertError, listing, redact_urls
from tfbert.settings.grid import CELL_FIELDS, PRETRAINING_STEP_FLAGS, GridSettings
from tfbert.settings.table import TABLE_FLAGS

Values = dict[str, Any]  # by setting
_PARTS = {"description": str, "base": dict, "axes": dict, "cells": list, "pretraining": dict}
_CELL_NAMES = {*CELL_FIELDS, "pretraining"}
# Two ways to say one thing. A later layer's takes the place of an earlier one's.
_RIVALS = ({"num_train_epochs", "num_train_steps"}, {"warmup_proportion", "num_warmup_steps"})
_PATHS = (*TABLE_FLAGS, "dataset", "model", "vocab_file")


class _Option(NamedTuple):
    """One choice of an axis, or one of the listed cells."""

    choices: dict[str, str]
    values: Values


@dataclass(frozen=True)
class Cell:
    name: str
    choices: dict[str, str]  # by axis
    values: Values
    pretraining: Values | None


@dataclass(frozen=True)
class Grid:
    name: str
    description: str
    cells: list[Cell]


def read_grid(settings: GridSettings) -> Grid:
    path = Path(settings.file)
    top = read_toml(path)
    _check_names(top, _PARTS, str(path))
    for key, value in top.items():
        if not isinstance(value, _PARTS[key]):
            shape = {str: "a string", dict: f"a table, headed [{key}]", list: "headed [[cells]]"}
            raise TfbertError(f"{path}: `{key}` must be {shape[_PARTS[key]]}.")
    top = _beside(path.parent, _replaced(top, settings.replace or {}, path))
    axes = _axes(top.get("axes", {}), settings.axis or {}, path)

    _check_names(top.get("base", {}), _CELL_NAMES, f"{path}, [base]")
    _check_names(dict.fromkeys(settings.unset or ()), top.get("base", {}), "--unset")
    _check_names(flags := settings.base or {}, CELL_FIELDS, "The base settings")
    base = {k: v for k, v in top.get("base", {}).items() if k not in (settings.unset or ())}
    base, steps = _layered(base, flags), _pretraining_steps(top, settings, path)

    listed = _listed(top.get("cells", [{}]), base, path)
    _check_apart({"[[cells]]": listed} | axes, path)

    cells = []
    for parts in itertools.product(listed, *axes.values()):
        choices = {axis: name for part in parts for axis, name in part.choices.items()}
        values, name = _layered(base, *(part.values for part in parts)), _name(choices) or path.stem
        if not isinstance(step := values.pop("pretraining", "none"), str) or step not in steps:
            raise TfbertError(f"{path}: `pretraining` is {step!r}. Use one of: {listing(steps)}.")
        cells.append(Cell(name, choices, values, steps[step]))
    cells = _chosen(cells, settings.skip or (), path)
    for name, value in flags.items():
        if others := [cell.name for cell in cells if cell.values.get(name) != value]:
            warn(f"--{name} leaves {listing(others)} with their own. See --replace and --axis.")
    return Grid(path.stem, top.get("description", ""), cells)


def _axes(given: Values, flags: Mapping[str, str], path: Path) -> dict[str, list[_Option]]:
    """A list is short for the values of the setting that the axis is named after."""
    given = dict(given)
    for axis, words in flags.items():
        if isinstance(named := given.get(axis), dict):
            _check_names(dict.fromkeys(words.split(",")), named, f"--axis {axis}")
            given[axis] = {word: named[word] for word in words.split(",")}
        else:
            given[axis] = list(map(_value, words.split(",")))
    axes = {}
    for axis, choices in given.items():
        place = f"{path}, axis `{axis}`"
        if not choices or not isinstance(choices, list | dict):
            raise TfbertError(f"{place} must be a list of values, or a table of named choices.")
        named = choices if isinstance(choices, dict) else {_label(v): {axis: v} for v in choices}
        if len(named) < len(choices):
            raise TfbertError(f"{place} has a value twice, or two with one name. Name its choices.")
        for values in named.values():
            _check_names(values, _CELL_NAMES, place)
        axes[axis] = [_Option({axis: name}, values) for name, values in named.items()]
    return axes


def _listed(cells: list[Values], base: Values, path: Path) -> list[_Option]:
    """Each setting that some cell sets counts as an axis."""
    for number, cell in enumerate(cells, 1):
        _check_names(cell, _CELL_NAMES, f"{path}, cell {number}")
    names = dict.fromkeys(name for cell in cells for name in cell)
    defaults = {name: each.default for name, each in CELL_FIELDS.items()}
    base = defaults | {"pretraining": "none"} | base
    return [_Option({name: _label((base | cell)[name]) for name in names}, cell) for cell in cells]


def _check_apart(axes: Mapping[str, list[_Option]], path: Path) -> None:
    names = {axis: {k for each in options for k in each.values} for axis, options in axes.items()}
    for a, b in itertools.combinations(names, 2):
        if both := names[a] & names[b]:
            raise TfbertError(
                f"{path}: `{a}` and `{b}` both set `{min(both)}`. Keep one, or see --replace."
            )


def _pretraining_steps(top: Values, settings: GridSettings, path: Path) -> dict[str, Values | None]:
    flags = {name: _value(word) for name, word in (settings.pretraining or {}).items()}
    _check_names(flags, PRETRAINING_STEP_FLAGS, "--pretraining")
    if flags and not top.get("pretraining"):
        raise TfbertError(f"{path} has no pretraining step, so drop --pretraining.")
    steps: dict[str, Values | None] = {"none": None}
    for name, values in top.get("pretraining", {}).items():
        _check_names(values, PRETRAINING_STEP_FLAGS, f"{path}, [pretraining.{name}]")
        steps[name] = _layered(values, flags)
    return steps


def _chosen(cells: list[Cell], skip: Collection[str], path: Path) -> list[Cell]:
    def matches(cell: Cell, pattern: str) -> bool:
        return any(fnmatchcase(word, pattern) for word in (cell.name, *cell.choices.values()))

    names = [cell.name for cell in cells]
    if unmatched := [each for each in skip if not any(matches(cell, each) for cell in cells)]:
        raise TfbertError(f"--skip {unmatched[0]} matches none of the cells: {listing(names, 30)}.")
    kept = [cell for cell in cells if not any(matches(cell, pattern) for pattern in skip)]
    if not kept:
        raise TfbertError(f"{path} has no cell left to run. Add one, or skip fewer.")
    for one, other in itertools.combinations(kept, 2):
        if one.name.casefold() == other.name.casefold():
            raise TfbertError(f"{path} gives the cell {one.name} twice. Change or remove one.")
    return kept


def _replaced(top: Values, words: Mapping[str, str], path: Path) -> Values:
    swaps, unused = [(old, _value(old), _value(new)) for old, new in words.items()], set(words)

    def visit(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: visit(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(visit, value))
        for word, old, new in swaps:
            if old == value and type(old) is type(value):
                unused.discard(word)
                return new
        return value

    result = visit(top)
    if unused:
        raise TfbertError(f"--replace: {path} has no value {min(unused)}. Check its spelling.")
    return result


def _beside(folder: Path, value: Any, name: str = "") -> Any:
    """A path in the file starts from the file's folder."""
    if isinstance(value, dict):
        return {key: _beside(folder, each, key) for key, each in value.items()}
    if isinstance(value, list):
        return [_beside(folder, each, name) for each in value]
    if name not in _PATHS or not isinstance(value, str) or as_url(value):
        return value
    path = localize_relative(folder, value)
    # A folder beside the file may be named like a built-in data set.
    return str(path) if (path.is_file() if name == "dataset" else path.exists()) else value


def _layered(*layers: Values) -> Values:
    values: Values = {}
    for layer in layers:
        displaced = set().union(*(names for names in _RIVALS if names & layer.keys()))
        values = {k: v for k, v in values.items() if k not in displaced} | layer
    return values


def _check_names(table: Any, known: Collection[str], place: str) -> None:
    if not isinstance(table, dict):
        raise TfbertError(f"{place}: {table!r} must be a table of settings, like {{head = 'mlp'}}.")
    for name in (name for name in table if name not in known):
        near = get_close_matches(name, list(known), 1)
        cure = f"Is it `{near[0]}`?" if near else f"Use one of: {listing(sorted(known), 60)}."
        raise TfbertError(f"{place}: `{name}` is unknown here. {cure}")


def _value(word: str) -> Any:
    """What a word of a flag would be in TOML, where a string needs no quotes."""
    try:
        return tomllib.loads(f"value = {word}")["value"]
    except ValueError:
        return word


def _label(value: Any) -> str:
    if isinstance(value, dict):
        return ",".join(f"{key}={_label(each)}" for key, each in value.items())
    if isinstance(value, list | tuple):
        return ",".join(map(_label, value))
    if value is None:
        return "default"
    if isinstance(value, bool):
        return str(value).lower()
    # Of a path or a handle, the last part that is no mere version.
    return re.sub(r"/\d*/?$", "", redact_urls(str(value))).rpartition("/")[2]


def _name(choices: Mapping[str, str]) -> str:
    # A bare number or truth value says too little.
    vague = r"[\d.e+-]+|true|false|none|default"
    parts = (f"{axis}={c}" if re.fullmatch(vague, c) else c for axis, c in choices.items())
    return re.sub(r"[^\w.=+,-]+", "-", ",".join(parts)).strip(".")
