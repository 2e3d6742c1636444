"""Names, patterns and checksums of files, and reading and writing JSON and TOML."""

import glob
import hashlib
import json
import re
import tomllib
from pathlib import Path
from typing import Any

from tfbert.errors import TfbertError, first_line
from tfbert.limits import TOO_DEEP, too_deep_at
from tfbert.outputs import whole_file
from tfbert.urls import shown


def slug(name: str) -> str:
    """A name that is safe for a folder."""
    return re.sub(r"[^\w-]+", "_", name).strip("_-")


def checkpoint_prefix(name: str) -> str:
    """What the names of a TensorFlow checkpoint's files begin with, given that or one of them."""
    return re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", name)


def matching(given: Path, flag: str) -> list[Path]:
    """A file, or the files of patterns with commas between them, as Google's scripts take them."""
    if given.is_file():
        return [given]
    files = []
    for pattern in str(given).split(","):
        # Folders that exist are taken by their names, which may hold brackets.
        path = Path(pattern)
        base = next((each for each in (path, *path.parents) if each.exists()), Path())
        escaped = str(glob.escape(str(base)) / path.relative_to(base))
        found = list(filter(Path.is_file, map(Path, sorted(glob.glob(escaped)))))  # noqa: PTH207
        if not found:
            raise TfbertError(f"{pattern} does not exist. Check the path given to {flag}.")
        files += found
    return list(dict.fromkeys(files))


def write_json(path: Path, value: Any) -> None:
    with whole_file(path) as partial:
        text = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False)
        partial.write_text(shown(text) + "\n", encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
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
    try:
        if line := too_deep_at(text := path.read_text(encoding="utf-8-sig")):
            raise TfbertError(f"{path}, line {line} {TOO_DEEP}. {advice}")
        return tomllib.loads(text)
    except ValueError as error:
        raise TfbertError(f"{path} is not valid TOML: {first_line(error)}. {advice}") from error


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
