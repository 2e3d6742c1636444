"""The model: an encoder with its trained tasks. Every job trains, scores or exports one.

A run, an ONNX export and a pretrained checkpoint are only sources that a model is read from.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from tfbert.io.console import restore_urls
from tfbert.models.run.description import Run
from tfbert.pretrained.weights import Weights
from tfbert.runtime.choices import Clean, Pooling
from tfbert.runtime.errors import TfbertError, listing, redact_urls
from tfbert.runtime.layout import Layout
from tfbert.runtime.model_config import BertConfig, ModelConfig, SentenceModel
from tfbert.runtime.task import Task
from tfbert.runtime.texts import as_column_names
from tfbert.runtime.trained_task import TrainedTask
from tfbert.runtime.vocabulary import Vocabulary

_MAX_TASKS_LISTED = 50


@dataclass(frozen=True)
class OnnxExport:
    """The folder that `export --format onnx` wrote."""

    folder: Path
    checksums: dict[str, str]  # by file name
    embedding_clean: Clean  # the clean-up of texts, where the export holds only an encoder


@dataclass(frozen=True)
class Pretrained:
    """A model that tfbert did not write: from a hub, from a checkpoint, or not trained at all."""

    commit: str | None = None  # of the hub's repository
    # Only if it may be a sentence-transformers model. Training never fetches those files.
    sentence_hub_name: str | None = None


@dataclass(frozen=True, kw_only=True)
class Model:
    """An encoder with a head and a `TrainedTask` for each task. A pretrained one has no tasks."""

    name: str  # as the user gave it, so that `open_model` can open it again
    config: ModelConfig
    vocabulary: Vocabulary
    layout: Layout
    weights: Weights  # by checkpoint name; an ONNX export has none but those in its graph
    trained_tasks: tuple[TrainedTask, ...] = ()
    source: Run | OnnxExport | Pretrained = field(default_factory=Pretrained)
    sentence_model: SentenceModel | None = None  # the steps of sentence-transformers around it
    graph: Path | bytes | None = None  # of the whole model, which then runs in place of the weights

    @property
    def encoder(self) -> BertConfig:
        return self.config.encoder

    @property
    def tasks(self) -> tuple[Task, ...]:
        return tuple(trained.task for trained in self.trained_tasks)

    @property
    def run(self) -> Run | None:
        """The run that the model was read from, if it was read from one."""
        return self.source if isinstance(self.source, Run) else None

    @property
    def is_export(self) -> bool:
        return isinstance(self.source, OnnxExport)

    @property
    def folder(self) -> Path:
        """The folder of the run or the export. For a hub model, this is only its name."""
        return Path(self.name) if isinstance(self.source, Pretrained) else self.source.folder

    @property
    def display_name(self) -> str:
        """The name for messages: a URL in place of its local copy, and no password."""
        name = self.name if isinstance(self.source, Pretrained) else str(self.folder)
        return redact_urls(restore_urls(name))

    @property
    def embedding_pooling(self) -> Pooling:
        """How embeddings are pooled by default. Where no head pools, that is by the mean."""
        if self.sentence_model and self.sentence_model.pooling:
            return self.sentence_model.pooling
        return self.config.pooling if self.config.pools else "mean"

    @property
    def embedding_clean(self) -> Clean:
        """The clean-up of texts to embed: the one that all tasks agree on, or else none."""
        if not self.tasks and isinstance(self.source, OnnxExport):
            return self.source.embedding_clean
        clean_ups = {task.clean for task in self.tasks}
        return clean_ups.pop() if len(clean_ups) == 1 else "none"

    def find_trained_task(self, name: str | None) -> TrainedTask:
        """Returns the task of this name or, for None, the only one."""
        if not self.trained_tasks and self.is_export:
            raise TfbertError(
                f"{self.display_name} holds only an encoder. Export without --encoder_only."
            )
        if not self.trained_tasks:
            raise TfbertError(
                f"{self.display_name} is only pretrained, so it has no task to predict. "
                f"First run: finetune --model {self.display_name}"
            )
        if name is None and len(self.trained_tasks) == 1:
            return self.trained_tasks[0]
        for trained in self.trained_tasks:
            if trained.name == name:
                return trained
        problem = "has several tasks" if name is None else f"has no task {name!r}"
        names = listing((task.name for task in self.tasks), _MAX_TASKS_LISTED)
        raise TfbertError(f"{self.display_name} {problem}. Give --task one of: {names}.")

    def find_task(self, name: str | None) -> Task:
        """Returns the definition of the task of this name or, for None, of the only one."""
        return self.find_trained_task(name).task

    def find_tasks(self, name: str | None, text: str | Sequence[str] | None = None) -> list[Task]:
        """Returns the named task or else all, for a table that has its texts in the columns `text`.

        Among several tasks, `text` selects those that read so many columns.
        """
        if name is not None or len(self.tasks) <= 1:
            return [self.find_task(name).with_text_columns(text)]
        column_count = len(as_column_names(text))
        fitting = [task for task in self.tasks if column_count in task.text_column_counts]
        return [task.with_text_columns(text) for task in fitting or self.tasks]

    def make_empty_outputs(self, task: Task) -> np.ndarray:
        """Returns the task's outputs for no rows, in the shape and type that they would have."""
        head = self.config.head(task.name)
        if head.per_token:
            return np.zeros(0, object)
        return np.zeros((0, head.outputs), np.float32)

    def with_weights(self, weights: Weights) -> "Model":
        """Returns the model with these weights in place of all its own."""
        return replace(self, weights=weights)

    def with_tasks(self, trained_tasks: Sequence[TrainedTask]) -> "Model":
        """Returns the model with only these tasks, and only their heads in its config."""
        heads = tuple(self.config.head(trained.name) for trained in trained_tasks)
        config = replace(self.config, heads=heads)
        return replace(self, config=config, trained_tasks=tuple(trained_tasks))
