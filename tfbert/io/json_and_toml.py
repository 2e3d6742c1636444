"""Reads JSON and TOML files, with errors that name the file, and writes JSON files."""

import json
import tomllib
from pathlib import Path
from typing import Any

from tfbert.io.console import restore_urls
from tfbert.io.output_file import atomic_file
from tfbert.runtime.errors import TfbertError, first_line
from tfbert.runtime.limits import TOO_DEEP, find_too_deep_line


def write_json(path: Path, value: Any) -> None:
    """Writes a JSON file atomically. The path of a URL's local copy is stored as that URL."""
    with atomic_file(path) as partial:
        text = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False)
        partial.write_text(restore_urls(text) + "\n", encoding="utf-8")


def format_strict_json(value: Any) -> str:
    """Returns JSON in ASCII that any parser reads: with null for NaN and for the infinities."""
    finite = json.loads(json.dumps(value), parse_constant=lambda name: None)
    return restore_urls(json.dumps(finite, indent=2, allow_nan=False))


def read_json(path: Path) -> dict[str, Any]:
    """Returns the object that a JSON file holds, and refuses any other content."""
    try:
        value = json.loads(path.read_bytes())
    except RecursionError:
        raise TfbertError(f"{path} {TOO_DEEP}. Restore it or make it again.") from None
    except ValueError as error:
        raise TfbertError(
            f"{path} is not valid JSON ({first_line(error)}). Restore it or make it again."
        ) from error
    if not isinstance(value, dict):
        raise TfbertError(f"{path} should hold a JSON object. Restore it or make it again.")
    return value


def read_toml(path: Path, advice: str = "Correct it.") -> dict[str, Any]:
    """Returns the contents of a TOML file. If it is not valid, the error ends with `advice`."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        too_deep_line = find_too_deep_line(text)
        if too_deep_line:
            raise TfbertError(f"{path}, line {too_deep_line} {TOO_DEEP}. {advice}")
        return tomllib.loads(text)
    except ValueError as error:
        raise TfbertError(f"{path} is not valid TOML: {first_line(error)}. {advice}") from error
