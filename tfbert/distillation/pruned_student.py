"""Turns the set-up of a student that is still its whole teacher into that of the pruned student."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tfbert.distillation.label_stream import LabelStream
from tfbert.distillation.pruning.stored import (
    locate_pruned_layers,
    read_pruned_layers,
    replace_blocks,
    select_block_weights,
    write_pruned_layers,
)
from tfbert.distillation.pruning.teacher_pruning import PruningRequest, prune_teacher
from tfbert.distillation.pruning.vector_loss import add_vector_loss
from tfbert.distillation.teacher import Teacher
from tfbert.distillation.throughput import sample_timed_texts
from tfbert.heads.calibration.calibrator import Scaling, scale_head
from tfbert.io.console import say
from tfbert.models.model import Model
from tfbert.pretrained.weights import Weights
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.texts import Texts
from tfbert.training.cluster import Cluster
from tfbert.training.setup import FinetuningSetup


def set_up_pruned_student(
    setup: FinetuningSetup,
    request: PruningRequest,
    teacher: Teacher,
    streams: Sequence[LabelStream],
    *,
    resumes: bool,
) -> FinetuningSetup:
    """Returns the set-up with the pruned model, and with the loss on the teacher's vectors.

    The chief prunes, or reads the layers that an earlier command has pruned. It then sends them to
    any other workers.
    """
    block_weights: Weights = {}
    if setup.cluster.is_chief:
        taught_streams = [stream for stream in streams if teacher.teaches(stream.task)]
        path = locate_pruned_layers(taught_streams[0].folder, setup, request)
        block_weights = _read_stored_layers(path, resumes=resumes)
        if not block_weights:
            timed_texts = _sample_real_texts(teacher, taught_streams)
            pruned = prune_teacher(setup, request, teacher.model, timed_texts)
            block_weights = select_block_weights(pruned.weights)
            write_pruned_layers(path, block_weights)

    pruned = replace_blocks(setup.model, _broadcast_weights(block_weights, setup.cluster))
    pruned = _soften_heads(pruned, setup)
    plan = replace(setup.plan, encoder=pruned.encoder)
    return add_vector_loss(replace(setup, model=pruned, plan=plan))


def _read_stored_layers(path: Path, *, resumes: bool) -> Weights:
    """Returns the stored blocks' weights, or none. A run cannot resume without them."""
    block_weights = read_pruned_layers(path)
    if block_weights:
        say(f"Using the pruned layers in {path}.")
    elif resumes:
        raise TfbertError(
            f"The unfinished run cannot resume without its pruned layers, and {path} does not hold "
            "them. Repeat its very command in the folder where it began, or add --overwrite."
        )
    return block_weights


def _sample_real_texts(teacher: Teacher, streams: Sequence[LabelStream]) -> dict[str, Texts]:
    """Returns some of the user's texts, by the teacher's task. Augmented texts are shorter."""
    return {
        teacher.get_aligned_task(stream.task).name: sample_timed_texts(stream.real_texts)
        for stream in streams
    }


def _broadcast_weights(weights: Weights, cluster: Cluster) -> Weights:
    """Returns the chief's weights. The other workers need not even know their shapes."""
    shapes = cluster.broadcast_json({name: weights[name].shape for name in sorted(weights)})
    chief_weights = {}
    for name, shape in shapes.items():
        own_values = weights[name] if cluster.is_chief else np.zeros(shape, np.float32)
        chief_weights[name] = cluster.broadcast(own_values)
    return chief_weights


def _soften_heads(model: Model, setup: FinetuningSetup) -> Model:
    """Divides the teacher's logits by the temperature, as its labels were. Training undoes that."""
    weights = model.weights
    for task, records in setup.step_records.splits["train"].items():
        scaling = Scaling(factor=1 / records.temperature)
        weights = scale_head(weights, model.config.head(task), scaling)
    return model.with_weights(weights)
