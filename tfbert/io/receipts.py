"""A receipt records which command made an output, so that a repeat of it has nothing to do.

A receipt is never needed to read its output. One that is missing, damaged or of another release
counts as none, so the format has no versions.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tfbert.io.console import warn
from tfbert.io.json_and_toml import format_strict_json
from tfbert.io.output_file import atomic_file
from tfbert.io.provenance import compute_id

_FORMAT = "tfbert receipt"


@dataclass(frozen=True, kw_only=True)
class Receipt:
    """What a finished command read, wrote and reported."""

    request: str  # a hash of tfbert's version, the command, its settings and its local inputs
    hub_commits: dict[str, str]  # by the model's name
    outputs: dict[str, str]  # the SHA-256 of each file, by its name
    warnings: list[str]
    result: dict[str, Any]


def write_receipt(path: Path, receipt: Receipt) -> None:
    """Writes a receipt atomically. A failure is a warning, since the output itself is whole."""
    fields = json.loads(format_strict_json(asdict(receipt)))
    contents = {"format": _FORMAT, "checksum": compute_id(fields), "receipt": fields}
    try:
        with atomic_file(path) as partial:
            partial.write_text(format_strict_json(contents) + "\n", encoding="utf-8")
    except OSError as error:
        warn(
            f"{path} could not be written ({error.strerror}). The result is whole, but a repeat "
            "of this command will not know that it is up to date."
        )


def read_receipt(path: Path) -> Receipt | None:
    """Returns the receipt in a file, or None unless the file is exactly as it was written."""
    try:
        contents = json.loads(path.read_bytes())
        if contents["checksum"] != compute_id(contents["receipt"]):
            return None
        return Receipt(**contents["receipt"])
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return None
