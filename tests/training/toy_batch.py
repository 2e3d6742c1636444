"""One packed batch of three tasks, and its losses in NumPy, from the outputs of a padded BERT."""

import numpy as np
import tensorflow as tf
from scipy import special

from tests import plain_bert
from tests.toys import CONFIG, random_features, random_weights
from tfbert.kinds import KINDS
from tfbert.models.multitask_model import MultitaskModel
from tfbert.models.packing import pack
from tfbert.models.variables import build_from_weights
from tfbert.pretrained.shapes import list_model_shapes
from tfbert.runtime.layout import Layout
from tfbert.runtime.model_config import HeadConfig, ModelConfig
from tfbert.training.batches.batch import Batch, Targets
from tfbert.training.losses import TaskLoss
from tfbert.training.studies.loss_weights import FixedWeights, UncertaintyWeights

MODEL = ModelConfig(CONFIG, (HeadConfig("a", 3), HeadConfig("b", 2), HeadConfig("c", 1)))
WEIGHTS = {name: tf.constant(v) for name, v in random_weights(list_model_shapes(MODEL)).items()}
LABELS_TERM = TaskLoss(dict.fromkeys("ab", KINDS["classification"]) | {"c": KINDS["regression"]})
FEATURES = random_features([16, 3, 9, 5, 2, 7, 4])
EXAMPLES = {"a": [0, 1, 2], "b": [3, 4], "c": [5, 6]}
LABELS = {"a": np.array([2, 0, 1]), "b": np.array([1, 0]), "c": np.float32([1.5, -0.5])}
CLASS_WEIGHTS = {"a": [0.5, 1, 2], "b": [1, 1], "c": [1, 1]}
BATCH = Batch(
    pack(*FEATURES),
    {
        task: Targets(
            np.int32(rows),
            tf.constant(LABELS[task]),
            np.full(len(rows), 1 / len(rows), np.float32),
            np.float32(CLASS_WEIGHTS[task]),
        )
        for task, rows in EXAMPLES.items()
    },
    dropout_seed=None,
    noise_seeds=np.arange(7, dtype=np.int32),
)
ONES = dict.fromkeys("abc", 1.0)


def padded_outputs(perturbation=0):
    return {
        task: plain_bert.outputs(WEIGHTS, MODEL, FEATURES, task, perturbation).numpy()[rows]
        for task, rows in EXAMPLES.items()
    }


def task_losses():
    outputs = padded_outputs()
    losses = {"c": np.mean((outputs["c"][:, 0] - LABELS["c"]) ** 2)}
    for task in "ab":
        right = special.softmax(outputs[task], axis=1)[range(len(LABELS[task])), LABELS[task]]
        losses[task] = np.mean(-np.log(right) * CLASS_WEIGHTS[task])
    return losses


def batch_loss(*terms, weights=ONES, learned=None, batch=BATCH, dtype="float32"):
    model = build_from_weights(WEIGHTS, MultitaskModel, MODEL, Layout(16, "head"), dtype=dtype)
    terms = LABELS_TERM, *terms
    if learned:
        return UncertaintyWeights(terms, "abc")(model, batch, learned, shards=1)
    return FixedWeights(terms, weights)(model, batch, {}, shards=1)
