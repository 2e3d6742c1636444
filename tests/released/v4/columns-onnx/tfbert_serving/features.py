"""Builds BERT's inputs from tokens, with one truncated record for each example.

`ops` is NumPy, `keras.ops` or `OnnxOps`, so that records, the Keras model and exports all follow
one rule.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .errors import TfbertError
from .layout import Array, Features, Layout
from .texts import Texts
from .tokenizer import Tokenizer, Tokens
from .truncation import compute_head_lengths, compute_kept_lengths, share_room_among_columns
from .vocabulary import Vocabulary


def featurize(tokenizer: Tokenizer, texts: Texts, layout: Layout) -> tuple[Features, np.ndarray]:
    """Tokenizes texts, and returns their features and whether each example was truncated."""
    tokens = [tokenizer(column) for column in texts]
    return build_features(tokens, tokenizer.vocabulary, layout)


def build_features(
    texts: Sequence[Tokens], vocabulary: Vocabulary, layout: Layout, ops: Any = np
) -> tuple[Features, Array]:
    """Joins columns of tokens, and returns the features and whether each example was truncated."""
    check_room(len(texts), layout)
    return lay_out_records(texts, vocabulary, layout, ops)


def check_room(column_count: int, layout: Layout) -> None:
    """Raises an error if a record is too short for a token of each of three or more texts."""
    min_length = 2 * column_count + 1
    if column_count > 2 and layout.max_seq_length < min_length:
        raise TfbertError(
            f"{column_count} text columns need a --max_seq_length of at least {min_length}."
        )


def frame_whole_texts(texts: Sequence[Tokens], vocabulary: Vocabulary) -> Features:
    """Returns the inputs of an export's graph: all tokens, with [CLS] and [SEP], and padding."""
    is_pair = len(texts) == 2
    separators = vocabulary.special.separators if is_pair else 1
    starts = [np.ones_like(texts[0].lengths)]
    for column in texts[:-1]:
        starts.append(starts[-1] + column.lengths + separators)
    last_sep = starts[-1] + texts[-1].lengths

    position = np.arange(last_sep.max(initial=0) + 1)
    ids = np.full((len(last_sep), len(position)), vocabulary.sep_id)
    ids[:, 0] = vocabulary.cls_id
    for column, start in zip(texts, starts, strict=True):
        index = position - start[:, None]
        ids[(index >= 0) & (index < column.lengths[:, None])] = column.ids

    mask = position <= last_sep[:, None]
    segment_ids = np.zeros_like(ids)
    if is_pair:
        is_after_first_sep = position > texts[0].lengths[:, None] + 1
        segment_ids[is_after_first_sep & mask] = vocabulary.special.second_segment
    return Features(ids, mask, segment_ids)


def lay_out_records(
    texts: Sequence[Tokens], vocabulary: Vocabulary, layout: Layout, ops: Any
) -> tuple[Features, Array]:
    """Does the work of `build_features`. It checks nothing, so the length may be a tensor."""
    if len(texts) > 2:
        return _build_for_many_columns(texts, vocabulary, layout, ops)
    return _build_for_text_or_pair(texts, vocabulary, layout, ops)


def _build_for_text_or_pair(
    texts: Sequence[Tokens], vocabulary: Vocabulary, layout: Layout, ops: Any
) -> tuple[Features, Array]:
    """Lays out `[CLS] a [SEP]` or `[CLS] a [SEP] b [SEP]`.

    As in Google's code, a pair whose second text has no tokens is laid out as a single text.
    """
    is_pair = len(texts) == 2
    length_a = texts[0].lengths
    length_b = texts[1].lengths if is_pair else 0 * length_a
    kept_a, kept_b = compute_kept_lengths(length_a, length_b, layout, ops)
    is_truncated = kept_a + kept_b < length_a + length_b

    # `position` is (1, max_seq_length), and the three landmarks are (examples, 1).
    position = ops.arange(layout.max_seq_length, dtype="int32")[None]
    first_sep = kept_a[:, None] + 1
    start_b = first_sep + layout.separators
    last_sep = ops.where(kept_b[:, None] > 0, start_b + kept_b[:, None], first_sep)

    ids = _gather_kept_ids(texts[0], kept_a, index=position - 1, layout=layout, ops=ops)
    if is_pair:
        ids += _gather_kept_ids(texts[1], kept_b, index=position - start_b, layout=layout, ops=ops)
    is_in_record = position <= last_sep
    is_between_texts = (position >= first_sep) & (position < start_b) & is_in_record
    ids = ops.where(is_between_texts | (position == last_sep), vocabulary.sep_id, ids)
    ids = ops.where(position == 0, vocabulary.cls_id, ids)

    mask = ops.array(is_in_record, "int32")
    segment_ids = ops.where(position > first_sep, vocabulary.special.second_segment * mask, 0)
    return Features(ids, mask, segment_ids), is_truncated


def _build_for_many_columns(
    texts: Sequence[Tokens], vocabulary: Vocabulary, layout: Layout, ops: Any
) -> tuple[Features, Array]:
    """Lays out three or more texts as `[CLS] a [SEP] b [SEP] c [SEP]`, all in segment 0.

    An empty text keeps its [SEP], so that the model can tell which column each text is from.
    """
    column_count = len(texts)
    room = layout.max_seq_length - 1 - column_count  # without [CLS] and a [SEP] for each column

    # These three are (examples, columns).
    lengths = ops.stack([column.lengths for column in texts], axis=1)
    kept = share_room_among_columns(lengths, column_count, room, ops)
    sep_positions = ops.cumsum(kept + 1, axis=1, dtype="int32")
    is_truncated = ops.any(kept < lengths, axis=1)

    position = ops.arange(layout.max_seq_length, dtype="int32")[None]
    ids = ops.array(position == 0, "int32") * vocabulary.cls_id
    for column, tokens in enumerate(texts):
        sep = sep_positions[:, column, None]
        start = sep - kept[:, column, None]
        ids = ids + _gather_kept_ids(
            tokens, kept[:, column], index=position - start, layout=layout, ops=ops
        )
        ids = ops.where(position == sep, vocabulary.sep_id, ids)

    mask = ops.array(position <= sep_positions[:, -1:], "int32")
    return Features(ids, mask, segment_ids=0 * mask), is_truncated


def _gather_kept_ids(tokens: Tokens, kept: Array, index: Array, layout: Layout, ops: Any) -> Array:
    """Returns one column's token ids at their positions in the records, with 0 everywhere else.

    `kept` has the number of tokens that each text keeps. `index` says, for each position of a
    record, which of those tokens stands there. It is out of range before and after the text.
    """
    # Where each text's kept tokens lie in `tokens.ids`, which has all texts end to end.
    text_ends = ops.cumsum(tokens.lengths, dtype="int32")
    head_origin = (text_ends - tokens.lengths)[:, None]
    tail_origin = (text_ends - kept)[:, None]
    is_from_head = index < compute_head_lengths(kept, layout, ops)[:, None]
    source = index + ops.where(is_from_head, head_origin, tail_origin)

    # Positions outside the text read a zero that is put before all ids.
    is_in_text = (index >= 0) & (index < kept[:, None])
    zero_and_ids = ops.concatenate([ops.zeros(1, "int32"), tokens.ids])
    return ops.take(zero_and_ids, ops.where(is_in_text, source + 1, 0))
