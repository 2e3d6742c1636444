"""The loss term with which a pruned student learns the vectors that its teacher's heads read.

A vector says far more about a text than a few probabilities do. Only a pruned student can copy it
directly, since it has the teacher's width and began with the teacher's weights.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from keras import ops

from tfbert.models.multitask_model import ForwardPass, MultitaskModel
from tfbert.training.batches.batch import Batch
from tfbert.training.losses import MultitaskObjective, Tensors
from tfbert.training.setup import FinetuningSetup

_WEIGHT = 3.0
_MAX_ROWS_FOR_VARIANCE = 4096
_MIN_VARIANCE = 1e-6


@dataclass(frozen=True)
class VectorLoss:
    """The squared error of each example's vector, as a share of the teacher's variance."""

    variances: Mapping[str, float]  # by task, summed over the hidden size
    weight: float = _WEIGHT
    name: str = "vector_loss"

    def __call__(self, model: MultitaskModel, batch: Batch, forward: ForwardPass) -> Tensors:
        losses = {}
        for task, vectors in batch.teacher_vectors.items():
            targets = ops.cast(vectors, "float32")  # (examples, hidden_size)
            errors = ops.cast(forward.head_inputs[task], "float32") - targets
            # These are (examples,). A row of zeros is one that the teacher had no time for.
            has_target = ops.cast(ops.any(targets != 0, axis=1), "float32")
            per_example_loss = ops.sum(errors * errors, axis=1) / self.variances[task]
            losses[task] = ops.sum(batch.targets[task].loss_weights * has_target * per_example_loss)
        return losses


def add_vector_loss(setup: FinetuningSetup) -> FinetuningSetup:
    """Adds the term to the objective. It applies to the tasks whose transfer set has vectors."""
    variances = {}
    for task, records in setup.step_records.splits["train"].items():
        if records.teacher_vectors is None:
            continue
        vectors = records.teacher_vectors
        sample = vectors[vectors.any(axis=1)][:_MAX_ROWS_FOR_VARIANCE]
        variances[task] = max(float(sample.astype("float32").var(axis=0).sum()), _MIN_VARIANCE)

    objective = setup.build_objective()
    assert isinstance(objective, MultitaskObjective)
    terms = (*objective.terms, VectorLoss(variances))
    return replace(setup, build_objective=lambda: replace(objective, terms=terms))
