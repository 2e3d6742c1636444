"""Writes and reads the versioned JSON files that describe an output, such as run.json.

An older file is migrated to today's version as it is read, so no other code sees an older one.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from tfbert.io.damaged import altered_file_error
from tfbert.io.json_and_toml import read_json, write_json
from tfbert.io.migrations import FORMAT_VERSIONS, migrate
from tfbert.runtime.errors import TfbertError

T = TypeVar("T")
_KeyPath = tuple[str | int, ...]  # the keys and indices that lead to a value in a JSON file


def write_versioned(
    path: Path, format_name: str, values: dict[str, Any], version: int | None = None
) -> None:
    """Writes values after a header with the format's name and version, by default the latest."""
    header = {
        "format": f"tfbert {format_name}",
        "format_version": version or FORMAT_VERSIONS[format_name],
    }
    write_json(path, header | values)


def read_versioned(path: Path, format_name: str, shape: type[T]) -> T:
    """Reads a file of any known version as the dataclass `shape`.

    Every field must be in the file, even one that has a default.
    """
    values = read_json(path)
    version = _check_header(path, format_name, values)
    # A file that is too damaged to migrate fails the validation, which names the key at fault.
    with suppress(KeyError, TypeError, AttributeError):
        migrate(format_name, values, version, folder=path.parent)
    return _validate(path, values, shape)


def _check_header(path: Path, format_name: str, values: dict[str, Any]) -> int:
    """Refuses a file of another format or a later version, and returns the version."""
    stored_format = values.get("format", "missing")
    if stored_format != f"tfbert {format_name}":
        raise TfbertError(
            f"{path} does not describe a tfbert {format_name}: its `format` is {stored_format}. "
            "Check the folder's name."
        )
    version = values.get("format_version")
    if type(version) is not int:  # isinstance would accept True
        raise altered_file_error(path, "it lacks a whole number under the key `format_version`")
    latest_version = FORMAT_VERSIONS[format_name]
    if version > latest_version:
        raise TfbertError(
            f"{path} has format version {version}, and this tfbert reads up to {latest_version}. "
            "Upgrade tfbert."
        )
    return version


def _validate(path: Path, values: dict[str, Any], shape: type[T]) -> T:
    from pydantic import ValidationError  # slow to import

    adapter = _build_adapter(cast(Any, shape))
    try:
        instance = adapter.validate_json(json.dumps(values), strict=True)
    except ValidationError as error:
        fault = error.errors()[0]
        # In a union such as `int | float`, pydantic adds the member that failed to the location.
        key = _format_key_path(part for part in fault["loc"] if part != "int")
        if fault["type"].startswith("missing"):
            raise altered_file_error(path, f"it lacks the key `{key}`") from None
        raise altered_file_error(path, f"`{key}` cannot be {fault['input']!r:.40}") from None
    missing_key = next(_find_defaulted_fields(instance, values, key_path=()), None)
    if missing_key is not None:
        raise altered_file_error(path, f"it lacks the key `{_format_key_path(missing_key)}`")
    return instance


@cache
def _build_adapter(shape: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(shape)


def _find_defaulted_fields(parsed: Any, stored: Any, key_path: _KeyPath) -> Iterator[_KeyPath]:
    """Yields each field, at any depth, that was not stored and so took its default."""
    if is_dataclass(parsed):
        parsed = vars(parsed)
    if isinstance(parsed, dict):
        for key, value in parsed.items():
            if key in stored:
                yield from _find_defaulted_fields(value, stored[key], (*key_path, key))
            else:
                yield (*key_path, key)
    elif isinstance(parsed, tuple | list) and isinstance(stored, list):
        for index, (item, stored_item) in enumerate(zip(parsed, stored, strict=True)):
            yield from _find_defaulted_fields(item, stored_item, (*key_path, index))


def _format_key_path(key_path: Iterable[str | int]) -> str:
    """Returns a text such as `tasks[0].name`."""
    steps = [f"[{key}]" if isinstance(key, int) else f".{key}" for key in key_path]
    return "".join(steps).lstrip(".")
