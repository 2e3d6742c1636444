"""How a flag, or a key of a task file, is declared and checked."""

import math
import operator
from collections.abc import Mapping
from dataclasses import Field, field
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Protocol, get_args, get_origin, runtime_checkable

from tfbert.errors import TfbertError, listing


@runtime_checkable
class DataFrame(Protocol):
    """pandas' own, known by a method so that settings need not import pandas."""

    def itertuples(self, index: bool = ..., name: Any = ...) -> Any: ...


_BOUNDS = {
    "at_least": operator.ge,
    "above": operator.gt,
    "at_most": operator.le,
    "below": operator.lt,
}
_TYPES: dict[type, tuple[Any, str]] = {  # what passes for each, and its name in a message
    bool: (bool, "true or false"),
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    str: (str, "a string"),
    Path: (PathLike, "a path"),
    tuple: (list | tuple, "a list"),
    dict: (Mapping, "a table"),
    DataFrame: (DataFrame, "a pandas DataFrame"),
}


def flag(default: Any, help: str, **bounds: float) -> Any:
    return field(default=default, metadata={"help": help, "bounds": bounds})


def choices(annotation: Any) -> tuple[str, ...]:
    """The values that a `Literal`, or an optional one, allows."""
    literals = [t for t in (annotation, *get_args(annotation)) if get_origin(t) is Literal]
    return get_args(literals[0]) if literals else ()


def checked(name: str, value: Any, declared: Field[Any]) -> Any:
    """The value as its declared type. `name` is what a message calls it."""
    if value is None and NoneType in get_args(declared.type):
        return None
    if not (allowed := choices(declared.type)):
        typed = _typed(name, value, declared.type)
    elif (typed := value) not in allowed:
        raise TfbertError(f"{name} is {value!r}. Use one of: {listing(allowed)}.")
    bounds = declared.metadata["bounds"].items()
    if not all(math.isfinite(typed) and _BOUNDS[b](typed, limit) for b, limit in bounds):
        rule = " and ".join(f"{b.replace('_', ' ')} {limit}" for b, limit in bounds)
        raise TfbertError(f"{name} is {value}, and must be {rule}.")
    return typed


def _typed(name: str, value: Any, annotation: Any) -> Any:
    """The value as the plain type that is declared: 2 for a float is 2.0, and a list a tuple."""
    options = get_args(annotation) if isinstance(annotation, UnionType) else [annotation]
    for option in options:
        kind, inner = get_origin(option) or option, get_args(option)
        if kind is Any or (kind is DataFrame and isinstance(value, DataFrame)):
            return value
        if kind not in _TYPES or (isinstance(value, bool) and kind is not bool):
            continue
        if isinstance(value, _TYPES[kind][0]):
            if kind is dict:
                return {key: _typed(name, each, inner[1]) for key, each in value.items()}
            return tuple(_typed(name, v, inner[0]) for v in value) if inner else kind(value)
    wanted = dict.fromkeys(_TYPES[k][1] for o in options if (k := get_origin(o) or o) in _TYPES)
    raise TfbertError(f"{name} is {value!r:.60}, and must be {' or '.join(wanted)}.")
