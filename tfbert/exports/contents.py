"""What a format's writer is given, and what it hands back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tfbert.io.console import say
from tfbert.models.model import Model
from tfbert.runtime.choices import Clean, Quantization
from tfbert.runtime.errors import TfbertError, listing
from tfbert.runtime.hierarchy import add_relatives
from tfbert.runtime.model_config import SentenceModel
from tfbert.runtime.trained_task import TrainedTask
from tfbert.settings.export import ExportSettings

# These hold every task, with its n-gram model. The others hold the encoder and one head.
_WHOLE_MODEL_FORMATS = ("onnx", "savedmodel")


@dataclass(frozen=True, kw_only=True)
class Contents:
    """The model to export, and the options for it."""

    model: Model  # with only the exported tasks: none for a pretraining run, or the encoder alone
    embedding_clean: Clean  # the clean-up of texts to embed, which the run's tasks decided
    encoder_only: bool
    quantize: Quantization
    early_exit: bool
    notes: Sequence[str] = ()  # on what was tuned or measured for the export

    @property
    def sentence_steps(self) -> SentenceModel:
        """The steps around the encoder in an export that gives embeddings. Tasks have none."""
        if self.model.tasks or self.model.sentence_model is None:
            return SentenceModel(pooling=None)
        return self.model.sentence_model


@dataclass(frozen=True)
class Exported:
    """What a writer has to say of the folder that it filled."""

    code: str  # loads the export, given its path as `folder`
    notes: Sequence[str] = ()  # on where it differs from the run
    fields: Mapping[str, Any] = field(default_factory=dict)  # for export.json, if tfbert can run it
    warnings: Sequence[str] = ()  # only for the terminal, since they may name local folders


def select_contents(model: Model, settings: ExportSettings) -> Contents:
    """Reduces a model to the tasks and the parts that the settings ask for."""
    selected = model.with_tasks(_select_tasks(model, settings))
    # Embeddings are pooled as by the model with all its tasks. Writers work from the weights, so
    # any graph in memory, which has all the heads and may be in int8, is dropped.
    config = replace(selected.config, pooling=model.embedding_pooling)
    return Contents(
        model=replace(selected, config=config, graph=None),
        embedding_clean=model.embedding_clean,
        encoder_only=settings.encoder_only,
        quantize=settings.quantize,
        early_exit=settings.early_exit,
    )


def require_task_or_encoder_only(contents: Contents) -> None:
    """Refuses a model without tasks, for a format that cannot hold the heads of pretraining."""
    model = contents.model
    if model.tasks or contents.encoder_only:
        return
    what = "a pretraining run" if model.run else "a pretrained model"
    raise TfbertError(
        f"{model.display_name} is {what}, which has no task to predict. Add --encoder_only for "
        "embeddings, or use --format huggingface for its MLM and NSP heads."
    )


def _select_tasks(model: Model, settings: ExportSettings) -> Sequence[TrainedTask]:
    exports_no_task = settings.encoder_only or not model.trained_tasks
    if exports_no_task and settings.task is None:
        return []
    if settings.format not in _WHOLE_MODEL_FORMATS:
        return [model.find_trained_task(settings.task).as_encoder_alone()]
    if settings.task is None:
        return model.trained_tasks
    names = add_relatives([model.find_task(settings.task).name], model.tasks)
    if len(names) > 1:
        say(f"{listing(names)} are decided together, so the export holds them all.")
    return [model.find_trained_task(name) for name in names]
