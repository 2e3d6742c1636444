"""The clean-up that a task can ask for, in TensorFlow ops so that it can stand in a graph."""

from collections.abc import Sequence
from html.entities import name2codepoint

import tensorflow as tf
import tensorflow_text as tf_text

from tfbert.settings.choices import Clean

# Attributes need their `=`, so that prose such as "a <b and c> d" stays.
_TAG = r"""</?[A-Za-z][A-Za-z0-9]*(\s+[\w:-]+\s*=\s*("[^"]*"|'[^']*'|[^\s<>]+))*\s*/?>"""
_NUMBERED = r"&#([0-9]{1,7}|[xX][0-9A-Fa-f]{1,6});"
_NAMED = {f"&{name};": point for name, point in (name2codepoint | {"apos": 39}).items()}
_ENTITY = "|".join([_NUMBERED, *_NAMED])


def clean_up(texts: tf.Tensor, clean: Clean) -> tf.Tensor:
    if clean == "none":
        return texts
    return _decode_entities(tf.strings.regex_replace(texts, _TAG, " "))


def cleaned(texts: Sequence[str], clean: Clean) -> list[str]:
    """`clean_up` for Python strings."""
    result = list(texts)
    marked = [n for n, text in enumerate(texts) if clean == "html" and ("<" in text or "&" in text)]
    if marked:
        changed = clean_up(tf.constant([texts[n] for n in marked]), clean).numpy()
        for n, text in zip(marked, changed, strict=True):
            result[n] = text.decode()
    return result


def _decode_entities(texts: tf.Tensor) -> tf.Tensor:
    pieces = tf_text.regex_split(texts, _ENTITY, keep_delim_regex_pattern=_ENTITY)
    places = tf.where(tf.strings.regex_full_match(pieces.values, _ENTITY))
    entities = tf.gather_nd(pieces.values, places)

    numbered = tf.strings.regex_full_match(entities, _NUMBERED)
    digits = tf.strings.regex_replace(tf.where(numbered, entities, "&#0;"), _NUMBERED, r"0\1")
    # Only the parser of floats reads hexadecimal.
    numbers = tf.cast(tf.strings.to_number(digits, tf.float64), tf.int32)
    names = tf.argmax(entities[:, None] == tf.constant(list(_NAMED)), axis=1)
    points = tf.where(numbered, numbers, tf.gather(list(_NAMED.values()), names))

    characters = tf.strings.unicode_encode(points[:, None], "UTF-8")
    decoded = tf.tensor_scatter_nd_update(pieces.values, places, characters)
    return tf.strings.reduce_join(pieces.with_values(decoded), axis=1)
