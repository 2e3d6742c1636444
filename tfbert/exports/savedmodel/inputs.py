"""The ways to give a model its texts: by standard names, by the columns' names, or as Examples.

The model is traced once. Each signature only checks or parses its inputs, and calls that graph.
"""

import keyword
import re
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from tfbert.exports.savedmodel.examples import is_serialized_example, parse_text_features
from tfbert.exports.savedmodel.tracing import NamedOutputs, Predict, Signature, trace_signature
from tfbert.models.tensors import Tensor
from tfbert.runtime.texts import name_text_columns

EXAMPLES_INPUT = "examples"


class SignatureNames(NamedTuple):
    """What a model's signatures are called, by the way that they take their texts."""

    texts: str
    columns: str
    examples: str


DEFAULT_NAMES = SignatureNames(
    texts=tf.saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY,
    columns="serving_columns",
    examples="serving_examples",
)


def name_task_signatures(task_name: str) -> SignatureNames:
    """Returns the names of a task's signatures."""
    return SignatureNames(
        texts=task_name, columns=f"{task_name}/columns", examples=f"{task_name}/examples"
    )


def build_input_signatures(
    predict: Predict, column_names: Sequence[str], names: SignatureNames
) -> dict[str, Signature]:
    """Returns the signatures that run `predict` on these text columns, by name.

    There is none by the columns' names if one of those cannot be a keyword argument.
    """
    standard_names = name_text_columns(len(column_names))
    own_names = _spell_as_keywords(column_names)
    graph = trace_signature(predict, standard_names)

    # One or two columns are always `text` and `text_b`. More have no standard roles.
    main_names = own_names if own_names and len(own_names) > 2 else standard_names
    signatures = {names.texts: _build_text_signature(graph, main_names, names.examples)}
    if own_names == main_names:
        signatures[names.columns] = signatures[names.texts]
    elif own_names:
        signatures[names.columns] = _build_text_signature(graph, own_names, names.examples)
    signatures[names.examples] = _build_example_signature(graph, column_names)
    return signatures


def _spell_as_keywords(column_names: Sequence[str]) -> tuple[str, ...] | None:
    """Returns the names with `_` for spaces and marks, or None if they still make no keywords."""
    names = tuple(re.sub(r"\W+", "_", name.strip(), flags=re.ASCII) for name in column_names)
    are_usable = all(name[:1].isalpha() and not keyword.iskeyword(name.lower()) for name in names)
    are_distinct = len({name.lower() for name in names}) == len(names)
    return names if are_usable and are_distinct else None


def _build_text_signature(
    graph: Signature, input_names: Sequence[str], example_signature_name: str
) -> Signature:
    def serve(*columns: Tensor) -> NamedOutputs:
        checks = [
            _assert_equal_sizes(columns, input_names),
            _assert_no_examples(columns, example_signature_name),
        ]
        with tf.control_dependencies(checks):
            checked_columns = [tf.identity(column) for column in columns]
        return graph(*checked_columns)

    return trace_signature(serve, input_names)


def _build_example_signature(graph: Signature, column_names: Sequence[str]) -> Signature:
    def serve(examples: Tensor) -> NamedOutputs:
        return graph(*parse_text_features(examples, column_names))

    return trace_signature(serve, [EXAMPLES_INPUT])


def _assert_equal_sizes(columns: Sequence[Tensor], input_names: Sequence[str]) -> tf.Operation:
    sizes = tf.stack([tf.size(column) for column in columns])
    message = f"{' and '.join(input_names)} must hold as many strings. They hold"
    return tf.debugging.Assert(tf.reduce_all(sizes == sizes[0]), [message, sizes], len(columns))


def _assert_no_examples(columns: Sequence[Tensor], example_signature_name: str) -> tf.Operation:
    has_example = tf.reduce_any(is_serialized_example(tf.concat(columns, axis=0)))
    message = (
        "This signature takes texts, and was given a serialized tf.Example. Give Examples to the "
        f"signature `{example_signature_name}`, as its input `{EXAMPLES_INPUT}`."
    )
    return tf.debugging.Assert(~has_example, [message])
