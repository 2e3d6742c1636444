"""Checks, parses and merges the tables of settings that a grid is made of."""

import tomllib
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import Any

from tfbert.grids.cells import Values
from tfbert.runtime.errors import TfbertError, listing
from tfbert.settings.grid import CELL_FIELDS

CELL_SETTINGS = {*CELL_FIELDS, "pretraining"}
NO_PRETRAINING = "none"  # the value of `pretraining` in a cell without such a step

# Each set has two ways to say one thing, so either one overrides both.
_ALTERNATIVES = ({"num_train_epochs", "num_train_steps"}, {"warmup_proportion", "num_warmup_steps"})
_MAX_NAMES_LISTED = 60


def merge_values(*layers: Values) -> Values:
    """Returns the settings of all layers, of which a later one overrides an earlier one."""
    values: Values = {}
    for layer in layers:
        for alternatives in _ALTERNATIVES:
            if not alternatives.isdisjoint(layer):
                values = omit_values(values, alternatives)
        values = values | layer
    return values


def select_values(values: Values, names: Collection[str]) -> Values:
    """Returns only the settings of these names."""
    return {name: value for name, value in values.items() if name in names}


def omit_values(values: Values, names: Collection[str]) -> Values:
    """Returns all settings but those of these names."""
    return {name: value for name, value in values.items() if name not in names}


def parse_flag_value(word: str) -> Any:
    """Returns what a word of a flag would mean in TOML, except that a string needs no quotes."""
    try:
        return tomllib.loads(f"value = {word}")["value"]
    except ValueError:
        return word


def check_table(table: Any, known: Collection[str], place: str) -> None:
    """Refuses anything but a table with known names. The error starts with `place`."""
    if not isinstance(table, dict):
        raise TfbertError(f"{place}: {table!r} must be a table of settings, like {{head = 'mlp'}}.")
    check_names(table, known, place)


def check_names(names: Iterable[str], known: Collection[str], place: str) -> None:
    """Refuses the first unknown name, and suggests a known one. The error starts with `place`."""
    for name in names:
        if name in known:
            continue
        close_names = get_close_matches(name, list(known), n=1)
        if close_names:
            advice = f"Is it `{close_names[0]}`?"
        else:
            advice = f"Use one of: {listing(sorted(known), _MAX_NAMES_LISTED)}."
        raise TfbertError(f"{place}: `{name}` is unknown here. {advice}")
