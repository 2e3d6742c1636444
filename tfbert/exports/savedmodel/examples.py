"""Reads serialized `tf.Example`s in a SavedModel's graph, and tells them from texts."""

from collections.abc import Sequence

import tensorflow as tf

from tfbert.models.tensors import Tensor

_MAX_VARINT_BYTES = 5
_VARINT_BASE = 128  # a byte of a varint holds one digit, plus the base if another byte follows

# How an Example starts in protobuf's wire format, where each field is a tag and then a length as a
# varint. `\C` is any byte.
_LENGTH = rf"\C{{1,{_MAX_VARINT_BYTES}}}"
_EXAMPLE_PATTERN = (
    rf"\x0a{_LENGTH}"  # Example.features
    rf"\x0a{_LENGTH}"  # the first entry of its map
    rf"\x0a\C+"  # that entry's key, which is a feature's name
    rf"\x12\C+"  # its value, and the other entries
)


def parse_text_features(examples: Tensor, names: Sequence[str]) -> list[Tensor]:
    """Returns the texts of each named feature, and ignores all other features.

    The request fails unless every Example has exactly one string under each name. A default would
    let a misspelled name be scored as an empty text.
    """
    specs = {name: tf.io.RaggedFeature(tf.string) for name in names}
    with tf.control_dependencies([_assert_examples(examples)]):
        features = tf.io.parse_example(examples, specs)
    return [_take_only_values(features[name], name) for name in names]


def is_serialized_example(texts: Tensor) -> Tensor:
    """Returns whether each string is a serialized Example with at least one feature.

    To be mistaken for one, a text would need protobuf's tags in their places, of which one is the
    control character DC2, and would have to state its own size in bytes.
    """
    has_tags = tf.strings.regex_full_match(texts, _EXAMPLE_PATTERN)
    states_own_size = _measure_first_field(texts) == tf.strings.length(texts)
    return has_tags & states_own_size


def _assert_examples(examples: Tensor) -> tf.Operation:
    """Checks the strings before the parser does, whose message may quote bytes that are no UTF-8.

    A string may go on after its first field, since protobuf merges messages that are concatenated.
    """
    has_tags = tf.strings.regex_full_match(examples, _EXAMPLE_PATTERN)
    is_cut_short = _measure_first_field(examples) > tf.strings.length(examples)
    wrong_rows = _find_rows(~has_tags | is_cut_short)
    message = ["These rows are not serialized tf.Examples with features:", wrong_rows]
    return tf.debugging.Assert(tf.size(wrong_rows) == 0, message)


def _take_only_values(feature: tf.RaggedTensor, name: str) -> Tensor:
    """Returns each Example's one value, once the graph has checked that it has exactly one."""
    counts = tf.cast(feature.row_lengths(), tf.int32)
    wrong_rows = _find_rows(counts != 1)
    message = [
        f"Each tf.Example needs exactly one string in its feature `{name}`. These rows:",
        wrong_rows,
        "have this many:",
        tf.gather(counts, wrong_rows),
    ]
    with tf.control_dependencies([tf.debugging.Assert(tf.size(wrong_rows) == 0, message)]):
        return tf.identity(feature.values)


def _find_rows(mask: Tensor) -> Tensor:
    return tf.cast(tf.where(mask)[:, 0], tf.int32)


def _measure_first_field(messages: Tensor) -> Tensor:
    """Returns the size that each protobuf message states for its first field, with the header."""
    header = tf.io.decode_raw(messages, tf.uint8, fixed_length=1 + _MAX_VARINT_BYTES)
    varint = tf.cast(header[:, 1:], tf.int32)  # (messages, bytes), lowest digit first
    continues = tf.cast(varint >= _VARINT_BASE, tf.int32)
    is_used = tf.math.cumprod(continues, axis=1, exclusive=True)
    place_values = [_VARINT_BASE**place for place in range(_MAX_VARINT_BYTES)]
    content_size = tf.reduce_sum(is_used * (varint % _VARINT_BASE) * place_values, axis=1)
    header_size = 1 + tf.reduce_sum(is_used, axis=1)
    return header_size + content_size
