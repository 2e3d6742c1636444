"""Data augmentation on padded features, for --swap_pairs and --token_dropout."""

import numpy as np

from tfbert.runtime.layout import Features, Layout
from tfbert.runtime.truncation import count_text_tokens


def swap_pairs(features: Features, is_chosen: np.ndarray, layout: Layout) -> Features:
    """Turns `[CLS] a [SEP] b [SEP]` into `[CLS] b [SEP] a [SEP]` in the chosen examples.

    `is_chosen` is (examples,). An example with a single text stays as it is.
    """
    input_ids, input_mask, segment_ids = features
    length_a, length_b = count_text_tokens(features, layout)  # (examples, 1)
    separators = layout.separators
    position = np.arange(input_ids.shape[1])

    # What moves is all between [CLS] and the last [SEP]. These are (examples, length).
    is_swapped = is_chosen[:, None] & (length_b > 0)
    is_inside = (position > 0) & (position <= length_a + separators + length_b)
    moves = is_swapped & is_inside

    # The old position of the token that comes to each new position.
    source_in_b = position + length_a + separators
    source_of_separator = length_a + 1
    source_in_a = position - length_b - separators
    source = np.select(
        [position <= length_b, position <= length_b + separators],
        [source_in_b, source_of_separator],
        default=source_in_a,
    )
    input_ids = np.take_along_axis(input_ids, np.where(moves, source, position), axis=1)

    segments_mark_second_text = layout.sep_id is None
    if segments_mark_second_text:
        is_past_first_separator = position > length_b + 1
        segment_ids = np.where(moves, is_past_first_separator, segment_ids)
    return Features(input_ids, input_mask, segment_ids.astype(input_mask.dtype))


def drop_tokens(features: Features, is_chosen: np.ndarray) -> Features:
    """Removes the chosen tokens, and closes the gaps. [CLS] and [SEP] always stay.

    `is_chosen` is (examples, length).
    """
    position = np.arange(is_chosen.shape[1])
    lengths = features.input_mask.sum(axis=1, keepdims=True)
    sep_ids = np.take_along_axis(features.input_ids, lengths - 1, axis=1)  # each ends in [SEP]
    is_text = (position > 0) & (position < lengths) & (features.input_ids != sep_ids)
    is_dropped = is_chosen & is_text

    # The dropped tokens become zeros, and a stable sort moves them to the end as padding.
    source = np.argsort(is_dropped, axis=1, kind="stable")
    zeroed = [feature * ~is_dropped for feature in features]
    return Features._make(np.take_along_axis(feature, source, axis=1) for feature in zeroed)
