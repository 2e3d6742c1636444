"""`text.cleanup` in TensorFlow ops, so that it can stand in a graph."""

import tensorflow as tf
import tensorflow_text as tf_text

from tfbert.settings.choices import Clean
from tfbert.text.cleanup import ATTRIBUTE, CLOSING, NAMED, NUMBERED, OPENING, VALUES

_TAG = f"{OPENING}({ATTRIBUTE}({'|'.join(VALUES)}))*{CLOSING}"
_ENTITY = "|".join([NUMBERED, *NAMED])


def clean_up(texts: tf.Tensor, clean: Clean) -> tf.Tensor:
    if clean == "none":
        return texts
    return _decode_entities(tf.strings.regex_replace(texts, _TAG, " "))


def _decode_entities(texts: tf.Tensor) -> tf.Tensor:
    pieces = tf_text.regex_split(texts, _ENTITY, keep_delim_regex_pattern=_ENTITY)
    places = tf.where(tf.strings.regex_full_match(pieces.values, _ENTITY))
    entities = tf.gather_nd(pieces.values, places)

    numbered = tf.strings.regex_full_match(entities, NUMBERED)
    digits = tf.strings.regex_replace(tf.where(numbered, entities, "&#0;"), NUMBERED, r"0\1")
    # Only the parser of floats reads hexadecimal.
    numbers = tf.cast(tf.strings.to_number(digits, tf.float64), tf.int32)
    names = tf.argmax(entities[:, None] == tf.constant(list(NAMED)), axis=1)
    points = tf.where(numbered, numbers, tf.gather(list(NAMED.values()), names))

    characters = tf.strings.unicode_encode(points[:, None], "UTF-8")
    decoded = tf.tensor_scatter_nd_update(pieces.values, places, characters)
    return tf.strings.reduce_join(pieces.with_values(decoded), axis=1)
