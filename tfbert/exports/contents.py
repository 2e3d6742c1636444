"""What goes into an export, and export.json, which describes it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from tfbert.configs.export_names import EXPORT_FILE, VERSION
from tfbert.configs.model import ModelConfig, SentenceModel
from tfbert.errors import TfbertError
from tfbert.files import read_json
from tfbert.folders import FolderFormat, files_in
from tfbert.runs.folder import RUN_FOLDER, Run
from tfbert.settings.choices import Quantization
from tfbert.settings.windows import WINDOW_FLAGS
from tfbert.stored import write_versioned
from tfbert.tasks import Task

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
    quantize: Quantization = "none"

    @property
    def model(self) -> ModelConfig:
        """The run's, with only these tasks' heads."""
        heads = tuple(self.run.model.head(task.name) for task in self.tasks)
        return replace(self.run.model, heads=heads, pooling=self.run.default_pooling)

    @property
    def sentence_model(self) -> SentenceModel:
        """The steps around the encoder, in an export that gives embeddings."""
        return (None if self.tasks else self.run.sentence_model) or SentenceModel(None)


@dataclass(frozen=True)
class Exported:
    """What the user has to know."""

    code: str  # loads the export, given its path as `folder`
    notes: Sequence[str] = ()  # where it differs from the run
    fields: Mapping[str, Any] = field(default_factory=dict)  # for an export that tfbert can run


def require_answers(contents: Contents) -> None:
    if not contents.tasks and not contents.encoder_only:
        raise TfbertError(
            f"{contents.run.folder} is a pretraining run, which has no task to answer. Add "
            "--encoder_only for embeddings, or use --format huggingface for its MLM and NSP heads."
        )


def embedding_notes(contents: Contents) -> list[str]:
    if contents.tasks:
        return []
    notes = [f"It returns `embedding`, by the pooling {contents.model.pooling}."]
    if lacking := contents.sentence_model.lacking:
        notes.append(f"It lacks {lacking}, which the model has in sentence-transformers.")
    return notes


def write_description(folder: Path, target: str, contents: Contents, exported: Exported) -> None:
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
        **exported.fields,
        "notes": exported.notes,
        "files": [name.as_posix() for name in files_in(folder)],
    }
    # Later versions change only those fields, so the other formats stay at 1.
    write_versioned(folder / EXPORT_FILE, "export", VERSION if exported.fields else 1, fields)


def _names(folder: Path) -> Sequence[str]:
    fields = read_json(folder / EXPORT_FILE)
    return fields.get("files") or _UNLISTED_FILES.get(fields.get("target", ""), ())


EXPORT_FOLDER = FolderFormat(EXPORT_FILE, _names)


def own_files(folder: Path) -> list[Path]:
    """Those of a run or of an export."""
    return [*RUN_FOLDER.own_files(folder), *EXPORT_FOLDER.own_files(folder)]
