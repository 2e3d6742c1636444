"""The head of a hub model that Transformers has fine-tuned, as a task of ours."""

from dataclasses import dataclass, replace

import numpy as np

from tfbert.kinds import kind_of
from tfbert.kinds.imported_tasks import import_transformers_task
from tfbert.models.limits import MAX_DEFAULT_LENGTH, make_default_layout
from tfbert.models.model import Model
from tfbert.pretrained.huggingface_config import read_hub_config_fields
from tfbert.pretrained.huggingface_tokenizer import read_hub_max_length
from tfbert.pretrained.names import get_head_output_names
from tfbert.pretrained.weights import has_pooler
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.model_config import BertConfig, HeadConfig, ModelConfig
from tfbert.runtime.task import Task
from tfbert.runtime.trained_task import TrainedTask

_LAYER_NAMES = ("qa_outputs", "classifier")  # that Transformers gives a head's last layer


@dataclass(frozen=True)
class HubHead:
    """A fine-tuned head, with its outputs in the order of its task's classes."""

    task: Task
    config: ModelConfig
    weights: Arrays  # under our names
    max_seq_length: int


def take_hub_head(hub_name: str, encoder: BertConfig, weights: Arrays) -> HubHead | None:
    """Removes a hub model's head from its weights and returns it, if it is one that we can run."""
    layers = [name for name in _LAYER_NAMES if f"{name}/kernel" in weights]
    if not layers or f"{layers[0]}/bias" not in weights:
        return None
    names = [f"{layers[0]}/kernel", f"{layers[0]}/bias"]
    kernel, bias = (weights[name] for name in names)
    if kernel.shape != (encoder.hidden_size, *bias.shape):
        return None
    imported = import_transformers_task(read_hub_config_fields(hub_name), len(bias))
    if not imported:
        return None
    task, output_order = imported
    kind = kind_of(task)
    head = HeadConfig(task.name, len(output_order), per_token=kind.per_token)
    config = ModelConfig(encoder, heads=(head,))
    if config.reads_pooler and not has_pooler(weights):
        return None

    head_weights = {}
    for their_name, our_name in zip(names, get_head_output_names(task.name), strict=True):
        reordered = weights.pop(their_name)[..., output_order]
        head_weights[our_name] = np.ascontiguousarray(reordered, np.float32)
    # Windows have a usual length. Without them, a text keeps what Transformers keeps of it.
    longest = kind.reading.max_seq_length if task.doc_stride else MAX_DEFAULT_LENGTH
    length = min(longest, read_hub_max_length(hub_name) or longest)
    return HubHead(task, config, head_weights, length)


def attach_hub_head(model: Model, head: HubHead) -> Model:
    """Returns a pretrained encoder as a model with the head's task."""
    return replace(
        model,
        config=head.config,
        layout=make_default_layout(model.vocabulary, model.encoder, head.max_seq_length),
        weights={**model.weights, **head.weights},
        trained_tasks=(TrainedTask(head.task),),
    )
