"""The id of an export, which follows from its contents."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tfbert.io.files import sha256
from tfbert.io.provenance import compute_id

# These keys of export.json tell of the export, and change no prediction.
_DESCRIPTIVE_KEYS = ("format", "format_version", "notes", "files")


def compute_export_id(folder: Path, fields: Mapping[str, Any], file_names: Sequence[str]) -> str:
    """Hashes an export's files, and the fields of its export.json before its provenance is added.

    The fields count because two exports with the same files may differ in a threshold.
    """
    contents = {key: value for key, value in fields.items() if key not in _DESCRIPTIVE_KEYS}
    if "checksums" not in contents:  # an ONNX export has those of its model's files already
        contents["checksums"] = {name: sha256(folder / name) for name in file_names}
    return compute_id(contents)
