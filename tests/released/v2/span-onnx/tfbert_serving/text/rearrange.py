"""Changes to laid-out features: swapping a pair, dropping tokens, and adding a task's prefix."""

from typing import Any

import numpy as np

from tfbert_serving.text.features import Array, Features, Layout, head_lengths


def _text_lengths(features: Features, layout: Layout, ops: Any = np) -> tuple[Array, Array]:
    """Each example's tokens in its first and second text, without [CLS] and [SEP]."""
    ids, mask, is_second = features
    if layout.sep_id is not None:  # all that follows the first
        is_sep = ops.array(ids == layout.sep_id, "int32")
        is_second = mask * ops.minimum(ops.cumsum(is_sep, axis=1, dtype="int32") - is_sep, 1)
    total, second = (ops.sum(each, axis=1, keepdims=True) for each in (mask, is_second))
    return total - second - 2, ops.maximum(second - layout.separators, 0)


def swapped(features: Features, chosen: np.ndarray, layout: Layout) -> Features:
    """Makes `[CLS] b [SEP] a [SEP]` of the chosen examples. A single text stays as it is."""
    ids, mask, segments = features
    (a, b), gap = _text_lengths(features, layout), layout.separators
    place = np.arange(ids.shape[1])
    moves = chosen[:, None] & (b > 0) & (place > 0) & (place <= a + gap + b)
    moved = np.select([place <= b, place <= b + gap], [place + a + gap, a + 1], place - b - gap)
    source = np.where(moves, moved, place)
    segments = np.where(moves & (layout.sep_id is None), place > b + 1, segments)
    return Features(np.take_along_axis(ids, source, axis=1), mask, segments.astype(mask.dtype))


def without(features: Features, chosen: np.ndarray, layout: Layout) -> Features:
    """Leaves out the chosen tokens, and closes the gaps. [CLS] and [SEP] always stay."""
    a, _ = _text_lengths(features, layout)
    place, total = np.arange(chosen.shape[1]), features.input_mask.sum(axis=1, keepdims=True)
    is_between = (place > a) & (place <= a + layout.separators)
    is_dropped = chosen & (place > 0) & ~is_between & (place < total - 1)
    source = np.argsort(is_dropped, axis=1, kind="stable")
    return Features(*(np.take_along_axis(each * ~is_dropped, source, axis=1) for each in features))


def prefixed(features: Features, prefix_id: int | None, layout: Layout, ops: Any = np) -> Features:
    """Puts a token after [CLS]. A full record loses the token that truncation would take next.

    Any other record must end in padding. `ops` is NumPy or `keras.ops`.
    """
    if prefix_id is None:
        return features
    a, b = _text_lengths(features, layout, ops)
    total = ops.sum(features.input_mask, axis=1, keepdims=True)
    next_cut = ops.where(a > b, 1, a + 1 + layout.separators) + head_lengths(
        ops.maximum(a, b) - 1, layout, ops
    )
    lost = ops.where(total == layout.max_seq_length, next_cut, total)

    place = ops.arange(ops.shape(features.input_ids)[1])[None]
    source = ops.where((place > 0) & (place <= lost), place - 1, place)
    ids, mask, segments = (ops.take_along_axis(each, source, axis=1) for each in features)
    return Features(ops.where(place == 1, prefix_id, ids), mask, segments)
