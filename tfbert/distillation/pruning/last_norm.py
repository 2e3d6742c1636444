"""Makes the output of a pruned encoder suit the task heads, which were trained on the teacher's.

Each layer's vectors have a mean and a spread of their own. A head would magnify that difference,
and its first gradients would then damage the encoder.
"""

import math
from collections.abc import Sequence

import numpy as np

from tfbert.models.keras_engine import build_inference_model
from tfbert.models.model import Model
from tfbert.pretrained.architecture import uses_mean_pooling
from tfbert.pretrained.names import get_block_scope
from tfbert.runtime.choices import Pooling
from tfbert.training.batches.batch import Batch

_ENOUGH_EXAMPLES = 96
_MIN_VARIANCE = 1e-12


def align_last_norm(student: Model, teacher: Model, batches: Sequence[Batch]) -> Model:
    """Returns the student with a last norm that gives its vectors the teacher's mean and spread."""
    batch_examples = len(batches[0].packed.rows)
    batches = batches[: math.ceil(_ENOUGH_EXAMPLES / batch_examples)]
    student_vectors = _compute_vectors(student, batches)
    teacher_vectors = _compute_vectors(teacher, batches)
    student_variance = max(student_vectors.var(axis=0).sum(), _MIN_VARIANCE)
    teacher_variance = max(teacher_vectors.var(axis=0).sum(), _MIN_VARIANCE)
    factor = np.float32(np.sqrt(teacher_variance / student_variance))

    scope = f"{get_block_scope(student.encoder.num_hidden_layers - 1)}/output/LayerNorm"
    weights = dict(student.weights)
    centred_beta = weights[f"{scope}/beta"] - student_vectors.mean(axis=0)
    weights[f"{scope}/gamma"] = factor * weights[f"{scope}/gamma"]
    weights[f"{scope}/beta"] = factor * centred_beta + teacher_vectors.mean(axis=0)
    return student.with_weights(weights)


def _compute_vectors(model: Model, batches: Sequence[Batch]) -> np.ndarray:
    """Returns the last layer's vector for each example, before any pooler."""
    config = model.config
    reads_cls = config.pools and not uses_mean_pooling(config.encoder, config.pooling)
    pooling: Pooling = "cls" if reads_cls else "mean"
    encoder = build_inference_model(config, model.layout, model.weights).encoder
    vectors = [encoder.pool(encoder.run_lower_blocks(batch.packed), pooling) for batch in batches]
    return np.concatenate(vectors)
