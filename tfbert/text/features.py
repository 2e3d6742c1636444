"""Truncating one text or a pair, and laying it out as `[CLS] a [SEP] b [SEP]`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfbert.settings.choices import Clean, Truncation
from tfbert.text.cleanup import clean_up
from tfbert.text.tokenizer import Tokenizer
from tfbert.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class Layout:
    """How long a record is, and which tokens of a longer text stay."""

    max_seq_length: int
    truncation: Truncation
    head_length: int | None = None  # for head+tail; None is half of the tokens that a text keeps


class Features(NamedTuple):
    """The official features, each of shape (examples, max_seq_length)."""

    input_ids: np.ndarray
    input_mask: np.ndarray
    segment_ids: np.ndarray


class Featurizer:
    """The one way from texts to features, for records and for prediction alike."""

    def __init__(self, vocabulary: Vocabulary, layout: Layout, clean: Clean) -> None:
        self._tokenize = Tokenizer(vocabulary)
        self._vocabulary, self._layout, self._clean = vocabulary, layout, clean
        strings = tf.TensorSpec([None], tf.string)
        encode = tf.function(self._encode, autograph=False)
        self._graph = encode.get_concrete_function(strings, strings)

    def __call__(self, texts: Sequence[Sequence[str]]) -> tuple[Features, np.ndarray]:
        """Features for one list of texts or two, with whether each example was truncated."""
        first, *rest = texts
        second = rest[0] if rest else [""] * len(first)
        features, truncated = self._graph(tf.constant(first), tf.constant(second))
        return Features(*(each.numpy() for each in features)), truncated.numpy()

    def _encode(self, first: tf.Tensor, second: tf.Tensor) -> tuple[Features, tf.Tensor]:
        a, b = (self._tokenize(clean_up(texts, self._clean)) for texts in (first, second))
        return lay_out(a, b, self._vocabulary, self._layout)


def lay_out(
    a: tf.RaggedTensor, b: tf.RaggedTensor, vocabulary: Vocabulary, layout: Layout
) -> tuple[Features, tf.Tensor]:
    """Joins token ids. As in the original, a second text without tokens makes a single text."""
    length_a, length_b = a.row_lengths(), b.row_lengths()
    is_pair = tf.cast(length_b > 0, tf.int64)
    room = layout.max_seq_length - 2 - is_pair
    # Where the official loop ends, which takes a token from the longer text, the second on a tie.
    keep_a = tf.minimum(length_a, tf.maximum(room - length_b, (room + 1) // 2))
    keep_b = tf.minimum(length_b, room - keep_a)

    def special(token: str, counts: tf.Tensor) -> tf.RaggedTensor:
        ids = tf.fill([tf.reduce_sum(counts)], vocabulary.ids[token])
        return tf.RaggedTensor.from_row_lengths(ids, counts, validate=False)

    one = tf.ones_like(is_pair)
    parts = [
        special("[CLS]", one),
        _truncate(a, keep_a, layout),
        special("[SEP]", one),
        _truncate(b, keep_b, layout),
        special("[SEP]", is_pair),
    ]
    ids = tf.concat(parts, axis=1)
    mask = tf.sequence_mask(ids.row_lengths(), layout.max_seq_length, tf.int32)
    in_first = tf.sequence_mask(keep_a + 2, layout.max_seq_length, tf.int32)
    features = Features(ids.to_tensor(shape=[None, layout.max_seq_length]), mask, mask - in_first)
    return features, keep_a + keep_b < length_a + length_b


def _truncate(tokens: tf.RaggedTensor, keep: tf.Tensor, layout: Layout) -> tf.RaggedTensor:
    if layout.truncation == "head":
        head = keep
    elif layout.truncation == "tail":
        head = tf.zeros_like(keep)
    else:
        head = keep // 2 if layout.head_length is None else tf.minimum(keep, layout.head_length)
    kept = tf.ragged.range(keep)
    rows = kept.value_rowids()
    skipped = tf.gather(tokens.row_lengths() - keep, rows)
    positions = tf.where(kept.values < tf.gather(head, rows), kept.values, kept.values + skipped)
    starts = tf.gather(tokens.row_starts(), rows)
    return kept.with_values(tf.gather(tokens.values, starts + positions))
