"""The clean-up of HTML in TensorFlow's ops, by the patterns of `runtime/cleaning.py`."""

import tensorflow as tf

from tfbert.exports.savedmodel.strings import split_around
from tfbert.models.tensors import Tensor
from tfbert.runtime.choices import Clean
from tfbert.runtime.cleaning import (
    HTML_ATTRIBUTE_NAME,
    HTML_ATTRIBUTE_VALUES,
    HTML_NAMED_ENTITIES,
    HTML_NUMERIC_ENTITY,
    HTML_TAG_END,
    HTML_TAG_START,
)

_ATTRIBUTE = f"{HTML_ATTRIBUTE_NAME}({'|'.join(HTML_ATTRIBUTE_VALUES)})"
_TAG = f"{HTML_TAG_START}({_ATTRIBUTE})*{HTML_TAG_END}"
_ENTITY = "|".join([HTML_NUMERIC_ENTITY, *HTML_NAMED_ENTITIES])


def clean_in_graph(texts: Tensor, clean: Clean) -> Tensor:
    """Applies a task's clean-up. That of HTML replaces tags by spaces, and decodes entities."""
    if clean == "none":
        return texts
    return _decode_entities(tf.strings.regex_replace(texts, _TAG, " "))


def _decode_entities(texts: Tensor) -> Tensor:
    parts = split_around(texts, _ENTITY)
    entity_indices = tf.where(tf.strings.regex_full_match(parts.values, _ENTITY))
    code_points = _find_code_points(tf.gather_nd(parts.values, entity_indices))
    characters = tf.strings.unicode_encode(code_points[:, None], "UTF-8")
    decoded = tf.tensor_scatter_nd_update(parts.values, entity_indices, characters)
    return tf.strings.reduce_join(parts.with_values(decoded), axis=1)


def _find_code_points(entities: Tensor) -> Tensor:
    """Reads each entity both as a number and as a name, and keeps the reading that applies."""
    is_numeric = tf.strings.regex_full_match(entities, HTML_NUMERIC_ENTITY)
    numeric_entities = tf.where(is_numeric, entities, "&#0;")
    digits = tf.strings.regex_replace(numeric_entities, HTML_NUMERIC_ENTITY, r"0\1")  # x1F: 0x1F
    # Only the parser of floats reads hexadecimal.
    by_number = tf.cast(tf.strings.to_number(digits, tf.float64), tf.int32)

    name_indices = tf.argmax(entities[:, None] == tf.constant(list(HTML_NAMED_ENTITIES)), axis=1)
    by_name = tf.gather(list(HTML_NAMED_ENTITIES.values()), name_indices)
    return tf.where(is_numeric, by_number, by_name)
