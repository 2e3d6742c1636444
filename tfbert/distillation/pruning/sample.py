"""The sample of the transfer set that pruning measures the model on: its size, and its batches."""

import math
from dataclasses import replace

import numpy as np

from tfbert.io.console import warn
from tfbert.models.tensorflow_backend import has_gpu
from tfbert.runtime.model_config import BertConfig
from tfbert.training.batches.batch import Batch
from tfbert.training.batches.finetuning import FinetuningBatches
from tfbert.training.setup import FinetuningSetup

# For each unit of a whole layer, so that the units' covariance can be estimated.
_MAX_TOKENS_PER_UNIT = 5
_MIN_TOKENS_PER_UNIT = 1
_BATCH_TOKENS = 1536  # a gradient keeps all of a batch's activations in memory

_TIME_SHARE = 0.2  # of --minutes
# A typical CPU's time for one token of the sample, for each weight of the teacher's layers.
_SECONDS_PER_WEIGHT = 1.3e-10


def choose_sample_tokens(teacher: BertConfig, minutes: float) -> int:
    """Returns how many tokens the time allows. It reads no clock, so a resumed run gets as many."""
    max_tokens = _MAX_TOKENS_PER_UNIT * teacher.intermediate_size
    if has_gpu():
        return max_tokens
    min_tokens = _MIN_TOKENS_PER_UNIT * teacher.intermediate_size
    token_seconds = _SECONDS_PER_WEIGHT * teacher.num_hidden_layers * teacher.mean_layer_weights
    affordable_tokens = _TIME_SHARE * 60 * minutes / token_seconds
    if affordable_tokens < min_tokens:
        needed_minutes = math.ceil(minutes * min_tokens / affordable_tokens)
        warn(
            f"--minutes {minutes:g} is too short to prune so large a teacher on a CPU, so the run "
            f"may take longer, and its student will be weak. Give it at least {needed_minutes}."
        )
    return int(np.clip(affordable_tokens, min_tokens, max_tokens))


def draw_sample(setup: FinetuningSetup, tokens: int) -> list[Batch]:
    """Returns batches of about so many tokens in all. In each, every task has an equal share."""
    plan = setup.plan
    row_tokens = plan.workload.row_tokens
    task_tokens = _BATCH_TOKENS / len(row_tokens)
    batch_sizes = {task: math.ceil(task_tokens / length) for task, length in row_tokens.items()}
    count = math.ceil(tokens / _BATCH_TOKENS)
    sampling_plan = replace(
        plan,
        settings=replace(plan.settings, xla=False),  # so that no row is added to round a shape
        batching=replace(plan.batching, batch_sizes=batch_sizes, task_probabilities=None),
        num_train_steps=count,
        token_dropout=0.0,
    )
    make_batches = FinetuningBatches(
        setup.step_records, setup.model.config, sampling_plan, shards=1
    )
    return [batch for [batch] in make_batches(range(count))]
