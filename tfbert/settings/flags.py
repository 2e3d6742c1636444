"""How a flag is declared, how its value is checked, and how it is written in a command."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import Field, field
from difflib import get_close_matches
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from types import NoneType, UnionType
from typing import (
    Any,
    Literal,
    NamedTuple,
    Protocol,
    Union,
    get_args,
    get_origin,
    runtime_checkable,
)

from tfbert.runtime.errors import TfbertError, listing

DATAFRAME_NAME = "DataFrame"  # stands where a file would have its name


@runtime_checkable
class DataFrame(Protocol):
    """A pandas DataFrame, recognised by one method so that the settings need not import pandas."""

    def itertuples(self, index: bool = ..., name: Any = ...) -> Any: ...


class _TypeRule(NamedTuple):
    accepts: Any  # the second argument of `isinstance`
    description: str  # for a message


_RULES_BY_TYPE: dict[type, _TypeRule] = {
    bool: _TypeRule(bool, "true or false"),
    int: _TypeRule(Integral, "a whole number"),
    float: _TypeRule(Real, "a number"),
    str: _TypeRule(str, "a string"),
    Path: _TypeRule(PathLike, "a path"),
    tuple: _TypeRule(list | tuple, "a list"),
    dict: _TypeRule(Mapping, "a table"),
    DataFrame: _TypeRule(DataFrame, "a pandas DataFrame"),
}
_COMPARISONS = {
    "at_least": operator.ge,
    "above": operator.gt,
    "at_most": operator.le,
    "below": operator.lt,
}


def flag(default: Any, help: str, **bounds: float) -> Any:
    """Declares a field of a settings class, which the command line offers as a flag.

    A `default` of `dataclasses.MISSING` makes the flag required. The bounds of a number are
    `at_least`, `above`, `at_most` and `below`.
    """
    return field(default=default, metadata={"help": help, "bounds": bounds})


def get_choices(annotation: Any) -> tuple[str, ...]:
    """Returns the values that a `Literal` or an optional `Literal` allows, and otherwise none."""
    for member in _split_union(annotation):
        if get_origin(member) is Literal:
            return get_args(member)
    return ()


def accepts_type(annotation: Any, wanted: Any) -> bool:
    """Returns whether an annotation allows a type. `tuple` matches a tuple of anything."""
    return any(wanted in (member, get_origin(member)) for member in _split_union(annotation))


def check_value(name: str, value: Any, declared: Field[Any]) -> Any:
    """Checks a value against a flag's type, choices and bounds, and returns it as that type.

    `name` is what a message calls the value: a flag, or a key of a task file.
    """
    if value is None and accepts_type(declared.type, NoneType):
        return None

    choices = get_choices(declared.type)
    if choices:
        if value not in choices:
            raise TfbertError(f"{name} is {value!r}. Use one of: {listing(choices)}.")
        return value

    converted = _convert(name, value, declared.type)
    bounds = declared.metadata["bounds"]
    if bounds and not _is_within(converted, bounds):
        rules = [f"{bound.replace('_', ' ')} {limit}" for bound, limit in bounds.items()]
        raise TfbertError(f"{name} is {value}, and must be {' and '.join(rules)}.")
    return converted


def format_flags(values: Mapping[str, Any]) -> list[str]:
    """Returns settings as the arguments of a command, such as `--seeds=3` or `--text a b`."""
    arguments = []
    for name, value in values.items():
        if isinstance(value, dict):
            arguments.append(f"--{name}")
            arguments.extend(f"{key}={item}" for key, item in value.items())
        elif isinstance(value, tuple) and any(str(item).startswith("-") for item in value):
            # As a word of its own, such an item would be taken for a flag.
            arguments.extend(f"--{name}={item}" for item in value)
        elif isinstance(value, tuple):
            arguments.append(f"--{name}")
            arguments.extend(str(item) for item in value)
        else:
            arguments.append(f"--{name}={value}")
    return arguments


def find_nearest_name(wrong: str, names: Sequence[str]) -> str | None:
    """Returns the flag or keyword that a wrong one abbreviates or resembles, if there is any."""
    if wrong.strip("-"):  # bare dashes are the start of every flag
        for name in names:
            if name.startswith(wrong):
                return name
    similar = get_close_matches(wrong, names, n=1)
    return similar[0] if similar else None


def _split_union(annotation: Any) -> tuple[Any, ...]:
    # `int | None` is a UnionType, but `Literal["a"] | None` is a typing.Union.
    if get_origin(annotation) in (UnionType, Union):
        return get_args(annotation)
    return (annotation,)


def _is_within(number: float, bounds: Mapping[str, float]) -> bool:
    if not math.isfinite(number):
        return False
    return all(_COMPARISONS[bound](number, limit) for bound, limit in bounds.items())


def _convert(name: str, value: Any, annotation: Any) -> Any:
    """Returns a value as the first declared type that fits: 2 becomes 2.0, and a list a tuple."""
    if annotation is Any:
        return value

    descriptions = []
    for member in _split_union(annotation):
        plain_type = get_origin(member) or member
        rule = _RULES_BY_TYPE.get(plain_type)
        if rule is None:
            continue
        descriptions.append(rule.description)
        # Python counts True as a whole number, but here it is a mistake.
        is_stray_boolean = isinstance(value, bool) and plain_type is not bool
        if is_stray_boolean or not isinstance(value, rule.accepts):
            continue

        if plain_type is DataFrame:
            return value
        if plain_type is dict:
            _, item_type = get_args(member)
            return {key: _convert(name, item, item_type) for key, item in value.items()}
        if plain_type is tuple:
            item_type, _ = get_args(member)
            return tuple(_convert(name, item, item_type) for item in value)
        return plain_type(value)

    raise TfbertError(f"{name} is {value!r:.60}, and must be {' or '.join(descriptions)}.")
