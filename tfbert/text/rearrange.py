"""Changes to features that are already laid out: swapping a pair, and adding a task's prefix."""

import numpy as np

from tfbert.text.features import Features, Layout


def _text_lengths(features: Features) -> tuple[np.ndarray, np.ndarray]:
    """Each example's tokens in its first and second text, without [CLS] and [SEP]."""
    total, second = (each.sum(axis=1, keepdims=True) for each in features[1:])
    return total - second - 2, np.maximum(second - 1, 0)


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


def prefixed(features: Features, prefix_id: int | None, layout: Layout) -> Features:
    """Puts a token after [CLS]. A full record loses the token that truncation would take next."""
    if prefix_id is None:
        return features
    a, b = _text_lengths(features)
    start, count = np.where(a > b, 1, a + 2), np.maximum(a, b)
    if layout.truncation == "head+tail":
        head = (count - 1) // 2 if layout.head_length is None else layout.head_length
    else:
        head = count if layout.truncation == "head" else 0
    last = layout.max_seq_length - 1
    lost = np.where(features.input_mask[:, -1:], start + np.minimum(head, count - 1), last)

    place = np.arange(layout.max_seq_length)
    source = place - ((place > 0) & (place <= lost))
    moved = Features(*(np.take_along_axis(each, source, axis=1) for each in features))
    moved.input_ids[:, 1] = prefix_id
    return moved
