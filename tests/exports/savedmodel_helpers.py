"""Serialized tf.Examples, for the tests of a SavedModel."""

import tensorflow as tf


def serialize(**features):
    """Returns one Example, from a list of strings or of integers for each feature."""
    example = tf.train.Example()
    for name, values in features.items():
        feature = example.features.feature[name]
        if values and isinstance(values[0], int):
            feature.int64_list.value.extend(values)
        else:
            feature.bytes_list.value.extend(value.encode() for value in values)
    return example.SerializeToString()


def serialize_rows(**columns):
    """Returns an Example for each row of these text columns."""
    return [
        serialize(**{name: [text] for name, text in zip(columns, row, strict=True)})
        for row in zip(*columns.values(), strict=True)
    ]
