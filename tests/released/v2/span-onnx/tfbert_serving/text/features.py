"""Truncating one text or a pair, and laying it out as `[CLS] a [SEP] b [SEP]`.

`ops` is NumPy or `keras.ops`, so that records, models and exports all follow one rule.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tfbert_serving.settings.choices import Truncation
from tfbert_serving.tasks import Texts
from tfbert_serving.text.tokenizer import Tokenizer, Tokens
from tfbert_serving.text.vocabulary import Vocabulary

Array = Any  # of whichever library `ops` is


@dataclass(frozen=True)
class Layout:
    """How long a record is, and which tokens of a longer text stay."""

    max_seq_length: int
    truncation: Truncation
    head_length: int | None = None  # for head+tail; None is half of the tokens that a text keeps
    # These two are the tokenizer's. The id is there only where no segment id marks a second text.
    separators: int = field(default=1, metadata={"since": 2})  # between the texts of a pair
    sep_id: int | None = field(default=None, metadata={"since": 2})

    def of(self, vocabulary: Vocabulary) -> "Layout":
        special = vocabulary.special
        sep_id = None if special.second_segment else special.sep
        return replace(self, separators=special.separators, sep_id=sep_id)


class Features(NamedTuple):
    """The official features, each of shape (examples, max_seq_length)."""

    input_ids: Array
    input_mask: Array
    segment_ids: Array


def featurize(tokenizer: Tokenizer, texts: Texts, layout: Layout) -> tuple[Features, np.ndarray]:
    """The one way from texts to features. Also returns whether each example was truncated."""
    return lay_out(list(map(tokenizer, texts)), tokenizer.vocabulary, layout)


def lay_out(
    texts: Sequence[Tokens], vocabulary: Vocabulary, layout: Layout, ops: Any = np
) -> tuple[Features, Array]:
    """Joins token ids. As in the original, a second text without tokens makes a single text."""
    length_a = texts[0].lengths
    length_b = texts[1].lengths if texts[1:] else 0 * length_a
    keep_a, keep_b = kept_lengths(length_a, length_b, layout, ops)
    place = ops.arange(layout.max_seq_length, dtype="int32")[None]
    first_sep = keep_a[:, None] + 1
    second = first_sep + layout.separators  # where the second text starts
    last_sep = ops.where(keep_b[:, None] > 0, second + keep_b[:, None], first_sep)

    ids = _kept_ids(texts[0], keep_a, place - 1, layout, ops)
    if texts[1:]:
        ids += _kept_ids(texts[1], keep_b, place - second, layout, ops)
    is_sep = (place >= first_sep) & (place <= last_sep) & ((place < second) | (place == last_sep))
    ids = ops.where(is_sep, vocabulary.sep_id, ids)
    ids = ops.where(place == 0, vocabulary.cls_id, ids)
    mask = ops.array(place <= last_sep, "int32")
    features = Features(
        ids, mask, ops.where(place > first_sep, vocabulary.special.second_segment * mask, 0)
    )
    return features, keep_a + keep_b < length_a + length_b


def full_lengths(texts: Sequence[Tokens], layout: Layout) -> np.ndarray:
    """How long each record would be, if nothing were cut."""
    second = texts[1].lengths if texts[1:] else 0
    return texts[0].lengths + 2 + second + layout.separators * np.minimum(second, 1)


def kept_lengths(a: Array, b: Array, layout: Layout, ops: Any = np) -> tuple[Array, Array]:
    """Where the official loop ends. It takes from the longer text, and the second on a tie."""
    room = layout.max_seq_length - 2 - layout.separators * ops.minimum(b, 1)
    keep_a = ops.minimum(a, ops.maximum(room - b, (room + 1) // 2))
    return keep_a, ops.minimum(b, room - keep_a)


def head_lengths(keep: Array, layout: Layout, ops: Any = np) -> Array:
    """How many of the tokens that a text keeps come from its start. The rest come from its end."""
    if layout.truncation in ("head", "tail"):
        return keep if layout.truncation == "head" else 0 * keep
    return keep // 2 if layout.head_length is None else ops.minimum(keep, layout.head_length)


def _kept_ids(tokens: Tokens, keep: Array, index: Array, layout: Layout, ops: Any) -> Array:
    """The kept token at each `index` of its text, or 0 where the text has none."""
    ends = ops.cumsum(tokens.lengths, dtype="int32")
    in_head = index < head_lengths(keep, layout, ops)[:, None]
    source = index + ops.where(in_head, (ends - tokens.lengths)[:, None], (ends - keep)[:, None])
    after_a_zero = ops.concatenate([ops.zeros(1, "int32"), tokens.ids])
    return ops.take(after_a_zero, ops.where((index >= 0) & (index < keep[:, None]), source + 1, 0))
