"""Inserts a task prefix: a token after [CLS] that tells a multitask model which task it reads."""

from typing import Any

import numpy as np

from .layout import Features, Layout
from .model_config import ModelConfig
from .truncation import compute_head_lengths, count_text_tokens


def add_task_prefix(features: Features, model: ModelConfig, task: str, layout: Layout) -> Features:
    """Returns the features with the task's prefix, if the model was trained with one."""
    return insert_prefix(features, model.prefix_id(task), layout)


def insert_prefix(
    features: Features, prefix_id: int | None, layout: Layout, ops: Any = np
) -> Features:
    """Inserts a token after [CLS] in every record, unless `prefix_id` is None.

    A full record loses the token that truncation would drop next. Any other record must end in
    padding, and loses one position of that. `ops` is NumPy, `keras.ops` or `OnnxOps`.
    """
    if prefix_id is None:
        return features

    # The position that each record gives up. All of these are (examples, 1).
    length_a, length_b = count_text_tokens(features, layout, ops)
    start_b = length_a + 1 + layout.separators
    longer_start = ops.where(length_a > length_b, 1, start_b)
    shortened_length = ops.maximum(length_a, length_b) - 1
    next_truncated = longer_start + compute_head_lengths(shortened_length, layout, ops)
    record_length = ops.sum(features.input_mask, axis=1, keepdims=True)
    dropped = ops.where(record_length == layout.max_seq_length, next_truncated, record_length)

    # Everything before that position moves one to the right, so position 1 is a copy of [CLS].
    position = ops.arange(ops.shape(features.input_ids)[1])[None]
    source = ops.where((position > 0) & (position <= dropped), position - 1, position)
    shifted = Features(*(ops.take_along_axis(feature, source, axis=1) for feature in features))
    return shifted._replace(input_ids=ops.where(position == 1, prefix_id, shifted.input_ids))
