"""How a setting is declared and checked, and the settings that several jobs share."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Protocol, get_args, get_origin, runtime_checkable

from tfbert.errors import TfbertError, listing
from tfbert.settings.choices import Hub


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
    raise TfbertError(f"--{name} is {value!r:.60}, and must be {' or '.join(wanted)}.")


@dataclass(frozen=True, kw_only=True)
class Settings:
    overwrite: bool = flag(False, "Replace an earlier result in the same place.")

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            if value is None and NoneType in get_args(each.type):
                continue
            if not (allowed := choices(each.type)):
                object.__setattr__(self, each.name, value := _typed(each.name, value, each.type))
            elif value not in allowed:
                raise TfbertError(f"--{each.name} is {value!r}. Use one of: {listing(allowed)}.")
            bounds = each.metadata["bounds"].items()
            if not all(math.isfinite(value) and _BOUNDS[b](value, limit) for b, limit in bounds):
                rule = " and ".join(f"{b.replace('_', ' ')} {limit}" for b, limit in bounds)
                raise TfbertError(f"--{each.name} is {value}, and must be {rule}.")

    def _is_set(self, name: str) -> bool:
        value = getattr(self, name)
        return isinstance(value, DataFrame) or value != getattr(type(self), name, MISSING)

    def _needs(self, name: str, other: str, *values: object) -> None:
        """Refuses a setting that would have no effect."""
        if self._is_set(name) and getattr(self, other) not in values:
            wanted = " or ".join(str(value).lower() for value in values)
            raise TfbertError(
                f"--{name} needs --{other} {wanted}. Change the one or drop the other."
            )


@dataclass(frozen=True, kw_only=True)
class TableSettings(Settings):
    text: str | tuple[str, ...] | None = flag(
        None, "The text column, or two for pairs. Default: the task's, or else `text`."
    )
    encoding: str = flag("utf-8", "The table's text encoding.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if (count := len(columns(self.text))) > 2:
            raise TfbertError(
                f"--text names {count} columns. Give one, or two for pairs. "
                "Put a name that has spaces in quotes."
            )


@dataclass(frozen=True, kw_only=True)
class VocabularySettings(Settings):
    model: str | Path | None = flag(None, "The model whose vocabulary to use. Default: tiny.")
    hub: Hub = flag("huggingface", "Where tiny, mini, small, medium and base come from.")
    vocab_file: str | Path | None = flag(None, "A vocab.txt. Default: the model's.")
    do_lower_case: bool | None = flag(
        None, "Lower-case the text and drop its accents. Default: as the vocabulary needs."
    )


@dataclass(frozen=True, kw_only=True)
class ModelSettings(VocabularySettings):
    model: str | Path | None = flag(
        None,
        "tiny, mini, small, medium or base; a Hugging Face name, TF Hub handle or KerasHub preset; "
        "or the folder of any of those, of a Google checkpoint, or of a run.",
    )
    init_checkpoint: str | Path | None = flag(
        None, "A Google checkpoint, such as DIR/bert_model.ckpt, in place of --model."
    )
    bert_config_file: str | Path | None = flag(
        None, "The config of a Google checkpoint. Default: the bert_config.json beside it."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.model is None) == (self.init_checkpoint is None) and not self._from_scratch():
            raise TfbertError(
                "Name the model to start from, with either --model (such as --model tiny) "
                "or --init_checkpoint."
            )

    def _from_scratch(self) -> bool:
        return False


# These are no methods, because all that a settings object shows is public.


def given(settings: Settings) -> dict[str, Any]:
    """The settings that are not at their defaults."""
    return {f.name: getattr(settings, f.name) for f in fields(settings) if settings._is_set(f.name)}


def columns(text: str | Sequence[str] | None) -> tuple[str, ...]:
    return (text,) if isinstance(text, str) else tuple(text or ())


def from_scratch(settings: ModelSettings) -> bool:
    return settings._from_scratch()
