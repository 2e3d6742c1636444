"""The errors for stored files that are no longer as tfbert wrote them."""

from pathlib import Path
from typing import Any

from tfbert.runtime.errors import TfbertError


def altered_file_error(path: Path, fault: str) -> TfbertError:
    """Returns the error for a JSON file whose contents are wrong in the way that `fault` says."""
    return TfbertError(f"{path} was altered or damaged: {fault}. Restore it or make it again.")


def mismatched_file_error(path: Path, fault: str) -> TfbertError:
    """Returns the error for a file of a run that does not match the rest of the run."""
    return TfbertError(
        f"{path} is cut short, damaged or from another run: {fault}. Copy the run again."
    )


def require_keys(path: Path, name: str, values: dict[str, Any], keys: tuple[str, ...]) -> None:
    """Refuses a JSON file whose object `values`, stored under `name`, lacks one of the keys."""
    for key in keys:
        if key not in values:
            raise altered_file_error(path, f"it lacks the key `{name}.{key}`")
