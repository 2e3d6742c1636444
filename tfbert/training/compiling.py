"""Whether XLA repays the seconds that it takes to compile, and for how many shapes.

The seconds are those of one layer on one CPU core, and only their ratios matter. Nothing here
reads a clock, so a run that resumes decides as it did before.
"""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from tfbert.configs.model import BertConfig
from tfbert.text.packing import rounded_rows

_COMPILING_STEP, _COMPILING_FORWARD = 3.5, 0.6  # for one shape
# What fused ops save, for each value of a hidden state and for each weight that is updated.
_SAVED_BY_VALUE, _SAVED_BY_VALUE_FORWARD, _SAVED_BY_WEIGHT = 6e-8, 2e-8, 8e-9
_FLOP = 1 / 150e9
_DEVIATIONS = 3  # of the row count, that a run's one shape has room for
_SHAPES_SPARED = 2


def repays_steps(config: BertConfig, steps: int, step_tokens: float) -> bool:
    width = config.hidden_size
    saved = step_tokens * width * _SAVED_BY_VALUE + 12 * width**2 * _SAVED_BY_WEIGHT
    return _has_gpu() or steps * saved > _COMPILING_STEP


def repays_reading(config: BertConfig, tokens: float) -> bool:
    return _has_gpu() or tokens * config.hidden_size * _SAVED_BY_VALUE_FORWARD > _COMPILING_FORWARD


def row_rounding(
    config: BertConfig, steps: int, length: int, sample: Sequence[int]
) -> Callable[[int], int]:
    """Gives nearly all steps one shape, if the empty rows cost less than other shapes would.

    `sample` has the rows that some steps need.
    """
    common = int(np.ceil(np.mean(sample) + _DEVIATIONS * np.std(sample)))
    empty = common - np.mean(list(map(rounded_rows, sample)))
    wasted = steps * empty * length * 72 * config.hidden_size**2 * _FLOP
    if not _has_gpu() and wasted > _SHAPES_SPARED * _COMPILING_STEP:
        return rounded_rows
    return lambda rows: common if rows <= common else rounded_rows(rows)


def _has_gpu() -> bool:
    """There each op of its own waits for its launch, so XLA is always taken."""
    return bool(tf.config.get_visible_devices("GPU"))
