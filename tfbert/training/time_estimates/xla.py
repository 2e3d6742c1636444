"""Whether XLA saves more time than it takes to compile, and for how many shapes of batch.

The seconds are those of one layer on one CPU core, and only their ratios matter. Nothing here reads
a clock, so a run that resumes decides as it did before. A GPU waits for the launch of each op, so
there compiling always pays off.
"""

from collections.abc import Callable, Sequence

import numpy as np

from tfbert.models.gpu_presence import has_gpu
from tfbert.models.packing import round_row_count
from tfbert.runtime.model_config import BertConfig
from tfbert.settings.train import TrainingSettings
from tfbert.training.time_estimates.rough import (
    CPU_SECONDS_PER_FLOP,
    TRAINING_FLOPS_PER_WEIGHT,
    estimate_layer_weights,
)

# What it takes to compile one shape.
_STEP_COMPILE_SECONDS = 3.5
FORWARD_COMPILE_SECONDS = 0.6

# What fused ops save, for each value of a hidden state and for each weight that is updated.
_STEP_SECONDS_SAVED_PER_VALUE = 6e-8
_FORWARD_SECONDS_SAVED_PER_VALUE = 2e-8
_SECONDS_SAVED_PER_WEIGHT = 8e-9

_COMMON_SHAPE_DEVIATIONS = 3  # of the row count, that a run's common shape has room for
_SHAPES_SAVED = 2  # that a run with a common shape need not compile


def should_compile_training(config: BertConfig, steps: int, step_tokens: float) -> bool:
    """Tells whether compiling the training step pays off over so many steps."""
    saved_on_values = step_tokens * config.hidden_size * _STEP_SECONDS_SAVED_PER_VALUE
    saved_on_weights = estimate_layer_weights(config) * _SECONDS_SAVED_PER_WEIGHT
    return has_gpu() or steps * (saved_on_values + saved_on_weights) > _STEP_COMPILE_SECONDS


def should_compile_inference(settings: TrainingSettings, config: BertConfig, tokens: float) -> bool:
    """Tells whether --xla allows compiling the forward pass, and so many tokens make it pay off."""
    if not settings.allows_xla:
        return False
    saved_seconds = tokens * config.hidden_size * _FORWARD_SECONDS_SAVED_PER_VALUE
    return saved_seconds > FORWARD_COMPILE_SECONDS or has_gpu()


def choose_row_rounding(
    config: BertConfig, steps: int, length: int, sample: Sequence[int]
) -> Callable[[int], int]:
    """Returns the function that rounds up a batch's count of packed rows, to one of few shapes.

    Nearly all steps get one common shape, unless its empty rows would cost more than compiling
    other shapes. `sample` has the row counts that some of the steps need.
    """
    common_rows = int(np.ceil(np.mean(sample) + _COMMON_SHAPE_DEVIATIONS * np.std(sample)))
    empty_rows = common_rows - np.mean([round_row_count(rows) for rows in sample])
    flops_per_token = TRAINING_FLOPS_PER_WEIGHT * estimate_layer_weights(config)
    wasted_seconds = steps * empty_rows * length * flops_per_token * CPU_SECONDS_PER_FLOP
    if not has_gpu() and wasted_seconds > _SHAPES_SAVED * _STEP_COMPILE_SECONDS:
        return round_row_count

    def round_to_common_shape(rows: int) -> int:
        return common_rows if rows <= common_rows else round_row_count(rows)

    return round_to_common_shape
