"""Decides which tokens are kept when an example is longer than its record.

Google's code drops one token at a time, in a loop. These functions compute where that loop ends,
for all examples at once. `ops` is NumPy, `keras.ops` or `OnnxOps`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .layout import Array, Features, Layout
from .tokenizer import Tokens


def compute_full_lengths(texts: Sequence[Tokens], layout: Layout) -> np.ndarray:
    """Returns how long each record would be without truncation, with its [CLS] and [SEP] tokens."""
    if len(texts) > 2:
        lengths_with_sep = [column.lengths + 1 for column in texts]
        return 1 + np.sum(lengths_with_sep, axis=0)
    length_a = texts[0].lengths
    length_b = texts[1].lengths if len(texts) == 2 else 0
    return length_a + length_b + _count_special_tokens(length_b, layout, np)


def compute_kept_lengths(
    length_a: Array, length_b: Array, layout: Layout, ops: Any = np
) -> tuple[Array, Array]:
    """Returns how many tokens the first and the second text of each example keep.

    The longer text loses a token until both fit, and on a tie the second text loses it.
    """
    room = layout.max_seq_length - _count_special_tokens(length_b, layout, ops)
    half_rounded_up = (room + 1) // 2
    room_for_a = ops.maximum(room - length_b, half_rounded_up)
    kept_a = ops.minimum(length_a, room_for_a)
    kept_b = ops.minimum(length_b, room - kept_a)
    return kept_a, kept_b


def _count_special_tokens(length_b: Array, layout: Layout, ops: Any) -> Array:
    """Counts [CLS], the last [SEP] and, where there is a second text, the separators before it."""
    second_texts = ops.minimum(length_b, 1)
    return 2 + layout.separators * second_texts


def share_room_among_columns(lengths: Array, column_count: int, room: int, ops: Any = np) -> Array:
    """Returns how many tokens each of three or more texts keeps, of shape (examples, columns).

    The longest text loses a token until all fit in `room` tokens.
    """
    # If the k shortest texts stay whole, the others share the rest equally. The largest such share,
    # over all k, is the length to which long texts are cut.
    ascending = ops.sort(lengths, axis=1)
    taken_by_shorter = ops.cumsum(ascending, axis=1, dtype="int32") - ascending
    sharing_columns = column_count - ops.arange(column_count, dtype="int32")
    share = ops.max((room - taken_by_shorter) // sharing_columns, axis=1)  # (examples,)
    kept = ops.minimum(lengths, share[:, None])

    # The division leaves a remainder. The first texts that were cut get one more token each.
    remainder = room - ops.sum(kept, axis=1)
    is_cut = ops.array(kept < lengths, "int32")
    rank_among_cut = ops.cumsum(is_cut, axis=1, dtype="int32")
    return kept + ops.where(rank_among_cut <= remainder[:, None], is_cut, 0)


def compute_head_lengths(kept: Array, layout: Layout, ops: Any = np) -> Array:
    """Returns how many of each text's kept tokens come from its start, and not from its end."""
    if layout.truncation == "head":
        return kept
    if layout.truncation == "tail":
        return 0 * kept
    if layout.head_length is None:
        return kept // 2
    return ops.minimum(kept, layout.head_length)


def count_text_tokens(features: Features, layout: Layout, ops: Any = np) -> tuple[Array, Array]:
    """Returns how many tokens the first and the second text of each record have kept.

    Both are (examples, 1), and neither counts [CLS] or [SEP].
    """
    if layout.sep_id is None:
        in_second_segment = features.segment_ids
    else:  # segment ids do not mark the second text, so it is all that follows the first [SEP]
        is_sep = ops.array(features.input_ids == layout.sep_id, "int32")
        earlier_seps = ops.cumsum(is_sep, axis=1, dtype="int32") - is_sep
        in_second_segment = features.input_mask * ops.minimum(earlier_seps, 1)
    record_length = ops.sum(features.input_mask, axis=1, keepdims=True)
    second_segment_length = ops.sum(in_second_segment, axis=1, keepdims=True)
    length_a = record_length - second_segment_length - 2
    length_b = ops.maximum(second_segment_length - layout.separators, 0)
    return length_a, length_b
