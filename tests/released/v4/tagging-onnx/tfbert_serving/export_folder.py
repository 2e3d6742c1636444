"""Checks that the files of an ONNX export are those that its export.json describes."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .errors import TfbertError
from .export_names import EXPORT_FILE, EXPORT_VERSION, ONNX_MODEL_FILE
from .ngram_model import NGRAMS_FILE
from .out_of_distribution import OOD_FILE
from .vocabulary import TOKENIZER_FILE

_REQUIRED_FILES = (ONNX_MODEL_FILE, TOKENIZER_FILE)
_OPTIONAL_FILES = (NGRAMS_FILE, OOD_FILE)


def read_export_fields(folder: Path) -> dict[str, Any]:
    """Returns the fields of export.json, after checking the other files against them."""
    try:
        fields = json.loads((folder / EXPORT_FILE).read_bytes())
        if fields.get("target") != "onnx" or fields["format_version"] != EXPORT_VERSION:
            raise TfbertError(f"This predict.py cannot read {folder}. Use the one that is there.")
        checksums = dict(fields["checksums"])
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise _make_foreign_file_error(folder / EXPORT_FILE) from error
    check_export(folder, checksums)
    return fields


def check_export(folder: Path, checksums: Mapping[str, str]) -> None:
    """Raises an error unless each file of the model is there, with its stored checksum."""
    if not all(name in checksums for name in _REQUIRED_FILES):
        raise _make_foreign_file_error(folder / EXPORT_FILE)
    for name in _REQUIRED_FILES + _OPTIONAL_FILES:
        if name not in checksums:
            continue
        path = folder / name
        if not path.is_file():
            raise _make_foreign_file_error(path)
        with path.open("rb") as file:
            checksum = hashlib.file_digest(file, "sha256").hexdigest()
        if checksum != checksums[name]:
            raise _make_foreign_file_error(path)


def _make_foreign_file_error(path: Path) -> TfbertError:
    return TfbertError(f"{path} is missing, damaged or from another export. Export it again.")
