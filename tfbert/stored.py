"""The JSON files that describe an output. Each has a format version, and is checked when read."""

from dataclasses import fields, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from tfbert.errors import TfbertError
from tfbert.files import read_json, write_json

T = TypeVar("T")


class _FaultError(Exception):
    pass


def write_versioned(path: Path, what: str, version: int, values: dict[str, Any]) -> None:
    write_json(path, {"format": f"tfbert {what}", "format_version": version, **values})


def read_versioned(path: Path, what: str, newest: int, shape: type[T]) -> T:
    """The file as the dataclass `shape`.

    Every field must be there, unless its metadata says `since` a later version than the file's.
    """
    values = read_json(path)
    if values.get("format") != f"tfbert {what}":
        raise TfbertError(
            f"{path} does not describe a tfbert {what}: its `format` is "
            f"{values.get('format', 'missing')}. Check the folder's name."
        )
    try:
        if (version := _field(values, "format_version", int, "", newest)) > newest:
            raise TfbertError(
                f"{path} has format version {version}, and this tfbert reads up to {newest}. "
                "Upgrade tfbert."
            )
        return _typed(values, shape, "", version)
    except _FaultError as error:
        raise altered(path, str(error)) from None


def altered(path: Path, fault: str) -> TfbertError:
    return TfbertError(f"{path} was altered or damaged: {fault}. Restore it or make it again.")


def require_keys(path: Path, name: str, values: dict[str, Any], keys: tuple[str, ...]) -> None:
    if missing := [key for key in keys if key not in values]:
        raise altered(path, f"it lacks the key `{name}.{missing[0]}`")


def _field(values: dict[str, Any], name: str, shape: Any, place: str, version: int) -> Any:
    key = f"{place}.{name}".lstrip(".")
    if name not in values:
        raise _FaultError(f"it lacks the key `{key}`")
    return _typed(values[name], shape, key, version)


def _typed(value: Any, shape: Any, key: str, version: int) -> Any:
    origin, inner = get_origin(shape), get_args(shape)
    if origin in (Union, UnionType):
        [only] = set(inner) - {NoneType}
        return None if value is None else _typed(value, only, key, version)
    if origin in (tuple, list) and isinstance(value, list):
        return origin(_typed(v, inner[0], f"{key}[{n}]", version) for n, v in enumerate(value))
    if origin is dict and isinstance(value, dict):
        return {name: _field(value, name, inner[1], key, version) for name in value}
    if (is_dataclass(shape) or hasattr(shape, "_fields")) and isinstance(value, dict):
        declared = fields(shape) if is_dataclass(shape) else ()
        later = {each.name for each in declared if each.metadata.get("since", 1) > version}
        hints = {name: hint for name, hint in get_type_hints(shape).items() if name not in later}
        return shape(**{n: _field(value, n, hint, key, version) for n, hint in hints.items()})
    is_plain = type(value) is shape or (shape is float and type(value) is int)
    if shape is Any or is_plain or (origin is Literal and value in inner):
        return value
    raise _FaultError(f"`{key}` cannot be {value!r:.40}")
