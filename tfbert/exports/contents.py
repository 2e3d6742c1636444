"""What goes into an export, and export.json, which describes it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from tfbert.files import EXPORT_FILE, read_json
from tfbert.folders import FolderFormat, files_in
from tfbert.runs.folder import Run
from tfbert.settings.windows import WINDOW_FLAGS
from tfbert.stored import write_versioned
from tfbert.tasks import Task

_FORMAT, _VERSION = "export", 1
# The exports of release 1 do not list their files.
_UNLISTED_FILES = {
    "savedmodel": (
        *("saved_model.pb", "fingerprint.pb", "variables/variables.index"),
        "variables/variables.data-00000-of-00001",
    ),
    "huggingface": (
        *("config.json", "model.safetensors", "tokenizer_config.json", "vocab.txt", "README.md"),
    ),
    "kerashub": (
        *("config.json", "metadata.json", "model.weights.h5", "preprocessor.json", "task.json"),
        *("task.weights.h5", "tokenizer.json", "assets/tokenizer/vocabulary.txt"),
    ),
}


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
    later = ("thresholds", *WINDOW_FLAGS)  # where a task has them
    fields = {
        "target": target,
        "encoder_only": contents.encoder_only,
        "tasks": [
            {key: getattr(task, key) for key in keys}
            | {key: value for key in later if (value := getattr(task, key)) not in (None, ())}
            for task in contents.tasks
        ],
        "layout": asdict(contents.run.layout),
        "notes": notes,
        "files": [name.as_posix() for name in files_in(folder)],
    }
    write_versioned(folder / EXPORT_FILE, _FORMAT, _VERSION, fields)


def _names(folder: Path) -> Sequence[str]:
    fields = read_json(folder / EXPORT_FILE)
    return fields.get("files") or _UNLISTED_FILES.get(fields.get("target", ""), ())


EXPORT_FOLDER = FolderFormat(EXPORT_FILE, _names)
