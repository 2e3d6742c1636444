"""What goes into an export, and export.json, which describes it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from tfbert.files import EXPORT_FILE, write_versioned
from tfbert.runs.folder import Run
from tfbert.tasks import Task

_FORMAT, _VERSION = "export", 1


@dataclass(frozen=True)
class Contents:
    run: Run
    weights: dict[str, np.ndarray]
    tasks: tuple[Task, ...]  # none for a pretraining run, or the encoder alone
    encoder_only: bool


@dataclass(frozen=True)
class Exported:
    """What the user has to know."""

    code: str  # loads the export, given its path as `folder`
    notes: Sequence[str] = ()  # where it differs from the run


def write_description(folder: Path, target: str, contents: Contents, notes: Sequence[str]) -> None:
    keys = ("name", "text", "kind", "clean", "classes")
    fields = {
        "target": target,
        "encoder_only": contents.encoder_only,
        "tasks": [{key: getattr(task, key) for key in keys} for task in contents.tasks],
        "layout": asdict(contents.run.layout),
        "notes": notes,
    }
    write_versioned(folder / EXPORT_FILE, _FORMAT, _VERSION, fields)
