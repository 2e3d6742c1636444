"""From a graph's inputs to each text's tokens, and on to the records that the encoder reads.

A row of the inputs is an example with all its tokens, as a tokenizer frames it, and then padding.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tfbert.runtime.features import lay_out_records
from tfbert.runtime.layout import Array, Features, Layout
from tfbert.runtime.task_prefix import insert_prefix
from tfbert.runtime.tokenizer import Tokens
from tfbert.runtime.vocabulary import Vocabulary


def split_into_texts(
    inputs: Features, column_count: int, vocabulary: Vocabulary, *, has_segments: bool, ops: Any
) -> list[Tokens]:
    """Returns the tokens of each text column, without [CLS] and [SEP].

    `has_segments` says whether the segment ids mark the second text of a pair.
    """
    position = ops.arange(ops.shape(inputs.input_ids)[1])[None]
    last_sep = ops.sum(inputs.input_mask, axis=1, keepdims=True) - 1
    is_inside = (position > 0) & (position < last_sep)

    if column_count == 1:
        masks = [is_inside]
    elif column_count == 2:
        if has_segments:
            first_sep = last_sep - ops.sum(inputs.segment_ids * inputs.input_mask, 1, keepdims=True)
        else:
            is_boundary = _mark_pair_boundaries(inputs.input_ids, vocabulary, ops)
            first_sep = ops.min(ops.where(is_boundary, position, last_sep), 1, keepdims=True)
        start_b = first_sep + vocabulary.special.separators
        masks = [is_inside & (position < first_sep), is_inside & (position >= start_b)]
    else:
        is_sep = inputs.input_ids == vocabulary.sep_id
        column = ops.cumsum(ops.array(is_sep, "int64"), axis=1)
        masks = [is_inside & ~is_sep & (column == index) for index in range(column_count)]

    flat_ids = ops.reshape(inputs.input_ids, [-1])
    texts = []
    for mask in masks:
        lengths = ops.sum(ops.array(mask, "int64"), axis=1)
        texts.append(Tokens(flat_ids[ops.reshape(mask, [-1])], lengths))
    return texts


def _mark_pair_boundaries(ids: Array, vocabulary: Vocabulary, ops: Any) -> Array:
    """Marks where the one or two [SEP] tokens between the texts of a pair may start."""
    is_sep = ids == vocabulary.sep_id
    if vocabulary.special.separators == 1:
        return is_sep
    # A Unigram tokenizer reads a typed </s> as that token, so a lone one is part of its text.
    next_ids = ops.concatenate([ids[:, 1:], ids[:, -1:]], axis=1)
    return is_sep & (next_ids == vocabulary.sep_id)


def truncate_texts(
    texts: Sequence[Tokens], vocabulary: Vocabulary, layout: Layout, *, input_width: Array, ops: Any
) -> Features:
    """Returns the truncated records. They are hardly wider than the inputs, to save time."""
    width = ops.minimum(layout.max_seq_length, input_width + len(texts))
    records, _ = lay_out_records(texts, vocabulary, replace(layout, max_seq_length=width), ops)
    return records


def add_prefix(records: Features, prefix_id: int | None, layout: Layout, ops: Any) -> Features:
    """Inserts any task prefix into records that may be cut to their longest."""
    if prefix_id is None:
        return records
    width = ops.minimum(layout.max_seq_length, ops.shape(records.input_ids)[1] + 1)
    records = Features._make(ops.pad_to(array, width, axis=1) for array in records)
    return insert_prefix(records, prefix_id, layout, ops)
