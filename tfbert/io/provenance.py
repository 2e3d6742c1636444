"""Provenance: which software made an output, from which data, and the id that its contents have.

These dataclasses are stored as JSON, so their fields' names are part of the formats.
"""

import hashlib
import json
import platform
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from typing import Any, Literal

import tfbert

DataRole = Literal["train", "dev", "test", "unlabelled", "task file"]
SPLIT_ROLES: tuple[DataRole, ...] = ("train", "dev", "test")

_ID_DIGITS = 16
# The distributions that can change a run's weights or an export's files. TensorFlow has two names.
_LIBRARIES = (
    "tensorflow",
    "tensorflow-cpu",
    "keras",
    "keras-hub",
    "numpy",
    "scipy",
    "scikit-learn",
    "pandas",
    "pyarrow",
    "tokenizers",
    "onnx",
    "onnxruntime",
)


@dataclass(frozen=True)
class DataFile:
    """A file or a DataFrame that a run learned from or was scored on. It has no local path."""

    role: DataRole
    task: str | None  # None where it belongs to no single task
    name: str
    sha256: str


@dataclass(frozen=True)
class Provenance:
    """How a run was made. A run of an earlier release has no command, versions or data."""

    command: str | None  # for a POSIX shell
    versions: dict[str, str]  # of Python and the libraries
    data: tuple[DataFile, ...]


UNKNOWN_PROVENANCE = Provenance(command=None, versions={}, data=())


def get_tfbert_version() -> str:
    """Returns the version of the running code, which an editable install's metadata may lag."""
    return tfbert.__version__


def collect_versions() -> dict[str, str]:
    """Returns the versions of Python and of the installed libraries, without importing any."""
    versions = {"python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions


def compute_id(contents: Mapping[str, Any]) -> str:
    """Returns a short hash of JSON values, such as files' checksums, in any order of their keys."""
    text = json.dumps(contents, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:_ID_DIGITS]
