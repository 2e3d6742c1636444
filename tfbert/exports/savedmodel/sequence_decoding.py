"""Names the classes and the labels that `runtime/decisions.py` chooses in a SavedModel's graph."""

import tensorflow as tf
from keras import ops

from tfbert.exports.savedmodel.tracing import NamedOutputs
from tfbert.models.tensors import Tensor
from tfbert.runtime.decisions import decide_in_graph
from tfbert.runtime.task import Task


def build_signature_outputs(task: Task, outputs: Tensor) -> NamedOutputs:
    """Decodes a head's outputs. `prediction` is a number or a name, and is blank on abstaining."""
    decisions = decide_in_graph(task, outputs, ops)
    prediction = decisions["prediction"]
    if task.kind == "classification":
        prediction = tf.gather(task.classes, prediction)
    elif task.kind == "multilabel":
        # A tensor holds no lists, so each label has a column, with its name or a blank.
        prediction = tf.where(prediction, task.classes, "")
    if "abstained" in decisions:
        prediction = tf.where(decisions["abstained"], "", prediction)
    return decisions | {"prediction": prediction}
