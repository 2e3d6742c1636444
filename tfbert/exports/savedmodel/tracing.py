"""Traces a Python function of strings into a graph."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfbert.models.tensors import Tensor

Signature = Any  # a concrete function of TensorFlow
NamedOutputs = dict[str, Tensor]
Predict = Callable[..., NamedOutputs]  # takes a tensor of strings for each text column


def trace_signature(serve: Predict, input_names: Sequence[str], rank: int = 1) -> Signature:
    """Traces a function that takes one tensor of strings, of any size, for each name."""
    specs = [tf.TensorSpec([None] * rank, tf.string, name) for name in input_names]
    return tf.function(serve, autograph=False).get_concrete_function(*specs)


def get_input_names(signature: Signature) -> list[str]:
    """Returns the names by which a traced signature takes its inputs."""
    specs, _ = signature.structured_input_signature
    return [spec.name for spec in specs]
