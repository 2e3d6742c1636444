"""Outputs that are whole or absent, never overwritten unasked, and versioned."""

import glob
import hashlib
import itertools
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tfbert.errors import TfbertError, first_line


def slug(name: str) -> str:
    """A name that is safe for a folder."""
    return re.sub(r"[^\w-]+", "_", name).strip("_-")


def matching(given: Path, flag: str) -> list[Path]:
    """A file, or the files of patterns with commas between them, as Google's scripts take them."""
    if given.is_file():
        return [given]
    files = []
    for pattern in str(given).split(","):
        found = list(filter(Path.is_file, map(Path, sorted(glob.glob(pattern)))))  # noqa: PTH207
        if not found:
            raise TfbertError(f"{pattern} does not exist. Check the path given to {flag}.")
        files += found
    return list(dict.fromkeys(files))


def unused_folder(parent: Path, name: str) -> Path:
    """The first of `name`, `name-2`, … that does not exist under `parent`."""
    candidates = (parent / (name if n == 1 else f"{name}-{n}") for n in itertools.count(1))
    return next(path for path in candidates if not path.exists())


def check_output_file(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise TfbertError(f"{path} is a folder. Give --output_file the name of a file.")
    if path.exists() and not overwrite:
        raise TfbertError(f"{path} exists. Choose another --output_file, or add --overwrite.")


def check_output_folder(folder: Path, marker: str, overwrite: bool) -> None:
    """Refuses a folder in use. `overwrite` frees only one of ours, known by its `marker` file."""
    if folder.is_file():
        raise TfbertError(f"{folder} is a file. Give --output_dir the name of a folder.")
    if not folder.exists() or not any(folder.iterdir()):
        return
    if not _is_ours(folder / marker):
        raise TfbertError(
            f"{folder} holds files that this command did not write. "
            "Give --output_dir a new or empty folder."
        )
    if not overwrite:
        raise TfbertError(
            f"{folder} holds an earlier result. Choose another --output_dir, or add --overwrite."
        )


def _is_ours(marker: Path) -> bool:
    # Other programs write files called manifest.json too.
    return marker.is_file() and b'"format": "tfbert ' in marker.read_bytes()


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yields a place to write, which becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def whole_folder(folder: Path) -> Iterator[Path]:
    """Yields a folder to fill, which replaces `folder` only if the block succeeds."""
    folder = folder.resolve()
    if Path.cwd().is_relative_to(folder):
        raise TfbertError("--output_dir cannot be the current folder. Name a folder inside it.")
    partial = folder.with_name(f".{folder.name}.{os.getpid()}.partial")
    replaced = partial.with_suffix(".replaced")
    partial.mkdir(parents=True)
    try:
        yield partial
        if folder.exists():
            folder.rename(replaced)
        partial.rename(folder)
        shutil.rmtree(replaced, ignore_errors=True)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def write_json(path: Path, value: Any) -> None:
    with whole_file(path) as partial:
        text = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False)
        partial.write_text(text + "\n", encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except ValueError as error:
        raise TfbertError(
            f"{path} is not valid JSON ({first_line(error)}). Restore it or make it again."
        ) from error
    if not isinstance(value, dict):
        raise TfbertError(f"{path} should hold a JSON object. Restore it or make it again.")
    return value


def write_versioned(path: Path, what: str, version: int, fields: dict[str, Any]) -> None:
    write_json(path, {"format": f"tfbert {what}", "format_version": version, **fields})


def read_versioned(path: Path, what: str, newest: int) -> dict[str, Any]:
    fields = read_json(path)
    if fields.get("format") != f"tfbert {what}":
        raise TfbertError(f"{path} does not describe a tfbert {what}. Check the folder's name.")
    if fields["format_version"] > newest:
        raise TfbertError(
            f"{path} has format version {fields['format_version']}, and this tfbert reads up to "
            f"{newest}. Upgrade tfbert."
        )
    return {key: value for key, value in fields.items() if key not in ("format", "format_version")}


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
