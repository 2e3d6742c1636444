"""Changes to laid-out features: swapping a pair, dropping tokens, and adding a task's prefix."""

from typing import Any

import numpy as np

from tfbert.text.features import Array, Features, Layout, head_lengths


def _text_lengths(features: Features, ops: Any = np) -> tuple[Array, Array]:
    """Each example's tokens in its first and second text, without [CLS] and [SEP]."""
    total, second = (ops.sum(each, axis=1, keepdims=True) for each in features[1:])
    return total - second - 2, ops.maximum(second - 1, 0)


def swapped(features: Features, chosen: np.ndarray) -> Features:
    """Makes `[CLS] b [SEP] a [SEP]` of the chosen examples. A single text stays as it is."""
    ids, mask, segments = features
    a, b = _text_lengths(features)
    moves = chosen[:, None] & (b > 0) & (mask == 1)
    place = np.arange(ids.shape[1])
    # Each text moves with its [SEP], so this is a rotation of all that follows [CLS].
    source = np.where(moves & (place > 0), 1 + (place + a) % np.maximum(a + b + 2, 1), place)
    segments = np.where(moves, place > b + 1, segments).astype(segments.dtype)
    return Features(np.take_along_axis(ids, source, axis=1), mask, segments)


def without(features: Features, chosen: np.ndarray) -> Features:
    """Leaves out the chosen tokens, and closes the gaps. [CLS] and [SEP] always stay."""
    a, _ = _text_lengths(features)
    place, total = np.arange(chosen.shape[1]), features.input_mask.sum(axis=1, keepdims=True)
    is_dropped = chosen & (place > 0) & (place != a + 1) & (place < total - 1)
    source = np.argsort(is_dropped, axis=1, kind="stable")
    return Features(*(np.take_along_axis(each * ~is_dropped, source, axis=1) for each in features))


def prefixed(features: Features, prefix_id: int | None, layout: Layout, ops: Any = np) -> Features:
    """Puts a token after [CLS]. A full record loses the token that truncation would take next.

    Any other record must end in padding. `ops` is NumPy or `keras.ops`.
    """
    if prefix_id is None:
        return features
    a, b = _text_lengths(features, ops)
    total = ops.sum(features.input_mask, axis=1, keepdims=True)
    next_cut = ops.where(a > b, 1, a + 2) + head_lengths(ops.maximum(a, b) - 1, layout, ops)
    lost = ops.where(total == layout.max_seq_length, next_cut, total)

    place = ops.arange(ops.shape(features.input_ids)[1])[None]
    source = ops.where((place > 0) & (place <= lost), place - 1, place)
    ids, mask, segments = (ops.take_along_axis(each, source, axis=1) for each in features)
    return Features(ops.where(place == 1, prefix_id, ids), mask, segments)
