"""What goes into an export, and export.json, which describes it. Each format has a file here."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from tfbert.io.json_and_toml import read_json
from tfbert.io.migrations import list_export_files
from tfbert.io.output_folder import FolderFormat, list_files
from tfbert.io.stored import write_versioned
from tfbert.kinds import kind_of
from tfbert.models.model import Model
from tfbert.models.run.files import METRICS_FILE, RUN_FOLDER
from tfbert.pretrained.names import get_head_output_names
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.choices import Quantization
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.export_names import EXPORT_FILE
from tfbert.runtime.model_config import ModelConfig, SentenceModel
from tfbert.runtime.ngrams import NgramHead
from tfbert.runtime.task import Task
from tfbert.runtime.trained_task import TrainedTask
from tfbert.runtime.vocabulary import Vocabulary
from tfbert.settings.windows import WINDOW_FLAGS

EXPORT_FOLDER = FolderFormat(EXPORT_FILE, list_export_files)
_FOR_THE_WHOLE = "For all of it, use --format onnx."


@dataclass(frozen=True)
class Contents:
    source: Model
    weights: Arrays
    tasks: tuple[Task, ...]  # none for a pretraining run, or the encoder alone
    encoder_only: bool
    quantize: Quantization = "none"
    early_exit: bool = False
    trained_tasks: tuple[TrainedTask, ...] = ()

    @property
    def ngrams(self) -> dict[str, NgramHead]:
        return {t.name: t.ngram_model for t in self.trained_tasks if t.ngram_model}

    @property
    def model(self) -> ModelConfig:
        """The run's, with only these tasks' heads."""
        heads = tuple(self.source.config.head(task.name) for task in self.tasks)
        return replace(self.source.config, heads=heads, pooling=self.source.embedding_pooling)

    @property
    def sentence_model(self) -> SentenceModel:
        """The steps around the encoder, in an export that gives embeddings."""
        return (None if self.tasks else self.source.sentence_model) or SentenceModel(None)


@dataclass(frozen=True)
class Exported:
    """What the user has to know."""

    code: str  # loads the export, given its path as `folder`
    notes: Sequence[str] = ()  # where it differs from the run
    fields: Mapping[str, Any] = field(default_factory=dict)  # for an export that tfbert can run
    warnings: Sequence[str] = ()  # only for the terminal, since they may name local folders


def require_answers(contents: Contents) -> None:
    if not contents.tasks and not contents.encoder_only:
        raise TfbertError(
            f"{contents.source.folder} is a pretraining run, which has no task to answer. Add "
            "--encoder_only for embeddings, or use --format huggingface for its MLM and NSP heads."
        )


def embedding_notes(contents: Contents) -> list[str]:
    if contents.tasks:
        return []
    notes = [f"It returns `embedding`, by the pooling {contents.model.pooling}."]
    if lacking := contents.sentence_model.lacking:
        notes.append(f"It lacks {lacking}, which the model has in sentence-transformers.")
    return notes


def encoder_part_notes(contents: Contents, holder: str, cure: str = _FOR_THE_WHOLE) -> list[str]:
    """For each task that has n-grams, which `holder` lacks: what its encoder scores by itself."""
    run, notes = contents.source, []
    for task in (task for task in contents.tasks if run.find_trained_task(task.name).encoder_part):
        which = f" of the {task.title}" if contents.tasks[1:] else ""
        note = f"{holder} holds the encoder's part{which}, calibrated by itself, and no n-grams."
        part = run.find_trained_task(task.name).encoder_part
        assert part
        for split, scores in list(part.scores.items())[:1]:
            whole = read_json(run.folder / METRICS_FILE)[split][task.name][task.metric]
            title = f"{split} {kind_of(task).metrics[task.metric]}"
            note += f" Its {title} is {scores[task.metric]:.3f}, and the whole model's {whole:.3f}."
        notes.append(f"{note} {cure}")
    return notes


def write_description(folder: Path, target: str, contents: Contents, exported: Exported) -> None:
    keys = ("name", "text", "kind", "clean", "classes")
    later = ("thresholds", "label_range", *WINDOW_FLAGS)  # where a task has them
    fields = {
        "target": target,
        "encoder_only": contents.encoder_only,
        "tasks": [
            {key: getattr(task, key) for key in keys}
            | {key: value for key in later if (value := getattr(task, key)) not in (None, ())}
            for task in contents.tasks
        ],
        "layout": asdict(contents.source.layout),
        **exported.fields,
        "notes": exported.notes,
        "files": [name.as_posix() for name in list_files(folder)],
    }
    # Later versions change only those fields, so the other formats stay at 1.
    write_versioned(folder / EXPORT_FILE, "export", fields, None if exported.fields else 1)


def model_files(folder: Path) -> list[Path]:
    """Those of a run or of an export."""
    return [*RUN_FOLDER.find_own_files(folder), *EXPORT_FOLDER.find_own_files(folder)]


# --- What a stock BERT classifier, as Transformers and KerasHub have it, can and cannot express


def missing_parts(contents: Contents) -> list[str]:
    """Of the task's head. The stock one is the pooler and a linear layer."""
    model, parts = contents.source.config, []
    for task in contents.tasks:
        if model.head_kind != "linear":
            parts.append(f"--head {model.head_kind}")
        if model.pooling != "pooler" and not model.head(task.name).per_token:
            parts.append(f"--pooling {model.pooling}")
        if model.prefix_id(task.name) is not None:
            parts.append("task prefix")
        if task.text[2:]:
            parts.append(f"input of {len(task.text)} text columns")
    return parts


def refuse_missing(library: str, contents: Contents, parts: Sequence[str]) -> None:
    if parts:
        formats = "onnx or --format savedmodel" if contents.source.vocabulary.rules else "onnx"
        whole = f", or use --format {formats} for all of it" if contents.tasks else ""
        raise TfbertError(
            f"{library} has no {' and no '.join(parts)}, which {contents.source.folder} uses. "
            f"Add --encoder_only for the encoder alone{whole}."
        )


def padding_id(library: str, vocabulary: Vocabulary) -> int:
    """Once the library's special tokens are known to be there."""
    if vocabulary.special.pad is None or vocabulary.special.mask is None:
        token = "[PAD]" if vocabulary.special.pad is None else "[MASK]"
        raise TfbertError(
            f"{library} needs {token}, which the run's vocabulary lacks. Use --format savedmodel."
        )
    return vocabulary.special.pad


def stock_classifier(contents: Contents) -> tuple[np.ndarray, np.ndarray]:
    """The kernel and bias of the task's head, with its centre and scale folded in."""
    [task] = contents.tasks
    head = contents.source.config.head(task.name)
    kernel, bias = (contents.weights[name] for name in get_head_output_names(task.name))
    return head.scale * kernel, head.center + head.scale * bias


def preprocessing_notes(contents: Contents, truncation: str) -> list[str]:
    """`truncation` is what the library's tokenizer does."""
    layout, notes = contents.source.layout, []
    cuts = any(not contents.source.config.head(task.name).per_token for task in contents.tasks)
    if cuts and layout.truncation != truncation:
        notes.append(
            f"Of a text over {layout.max_seq_length} tokens, its tokenizer keeps the {truncation}. "
            f"The run keeps {layout.truncation}, so long texts get other answers."
        )
    if any(task.clean == "html" for task in contents.tasks):
        notes.append(
            "Its tokenizer has no clean-up. As the run does, first replace HTML tags by spaces "
            "and decode entities."
        )
    return notes
