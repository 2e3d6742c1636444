"""Names a signature's inputs, and traces a Python function of strings into a signature."""

import keyword
import re
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfbert.models.tensors import Tensor
from tfbert.runtime.task import Task
from tfbert.runtime.texts import name_text_columns

Signature = Any  # a concrete function of TensorFlow
NamedOutputs = dict[str, Tensor]


def name_inputs(task: Task | None) -> Sequence[str]:
    """Returns the names of the inputs of a task's signature or, for None, of that for embeddings.

    Three or more text columns keep their own names, as far as a keyword argument can.
    """
    column_count = len(task.text) if task else 1
    if task is None or column_count <= 2:
        return name_text_columns(column_count)
    names = [re.sub(r"\W+", "_", name.strip(), flags=re.ASCII) for name in task.text]
    are_usable = all(name[:1].isalpha() and not keyword.iskeyword(name.lower()) for name in names)
    are_distinct = len({name.lower() for name in names}) == len(names)
    return names if are_usable and are_distinct else name_text_columns(column_count)


def trace_signature(
    serve: Callable[..., NamedOutputs], input_names: Sequence[str], rank: int = 1
) -> Signature:
    """Traces a function that takes one tensor of strings, of any size, for each name."""
    specs = [tf.TensorSpec([None] * rank, tf.string, name) for name in input_names]
    return tf.function(serve, autograph=False).get_concrete_function(*specs)
