"""The student: what it starts from, and the defaults of its training. See docs/distillation.md."""

import math
from dataclasses import replace

import numpy as np

from tfbert.configs.model import ModelConfig
from tfbert.configs.weights import block_index, block_scope
from tfbert.errors import TfbertError
from tfbert.records.record_set import RecordSet
from tfbert.runs.start import Start, load_start
from tfbert.settings.common import ModelSettings
from tfbert.settings.distill import DistillSettings, teacher_names
from tfbert.training.budget import Costs, matrix_flops
from tfbert.training.frozen import BATCH, FrozenEncoder
from tfbert.training.plan import pace_of
from tfbert.training.recipe import filled, has_many_classes, rates_for, with_recipe
from tfbert.training.used_words import trimmed
from tfbert.training.workload import workload

# Each gained with many classes, and lost with few.
_FASTER, _TOKEN_DROPOUT, _TEMPERATURE = 3, 0.1, 2.0
_STEP_TOKENS, _MOST_BATCHES = 2560, 4  # with fewer tokens, a step is mostly the update
_MOST_EPOCHS, _ENOUGH_STEPS, _EVALUATIONS = 8, 300, 4
_TIMED_ROWS = 10 * BATCH
_COMPILES = 12  # of training and scoring, times the compiling of one forward shape


def student_start(settings: DistillSettings) -> Start:
    if (count := settings.teacher_layers) is None:
        return load_start(settings)
    start = load_start(ModelSettings(model=teacher_names(settings)[0]))
    if count > (depth := start.bert.config.num_hidden_layers):
        raise TfbertError(f"--teacher_layers is {count}, but {start.name} has {depth}.")
    # A family that normalises before each part has one more norm, after its last block.
    final, moved = (f"{block_scope(index - 1)}/final/" for index in (depth, count))
    renamed = {name.replace(final, moved): each for name, each in start.bert.weights.items()}
    weights = {name: each for name, each in renamed.items() if (block_index(name) or 0) < count}
    config = replace(start.bert.config, num_hidden_layers=count)
    return replace(start, bert=replace(start.bert, config=config, weights=weights))


def with_batch_sizes(settings: DistillSettings, transfer: RecordSet) -> RecordSet:
    """Short texts get larger batches. The tasks keep their shares."""
    pace, work = pace_of(settings, transfer), workload(transfer)
    tokens = work.step_tokens(pace.step_rows)
    factor = int(np.clip(2 ** round(math.log2(_STEP_TOKENS / tokens)), 1, _MOST_BATCHES))
    tasks = tuple(replace(t, batch_size=factor * pace.batch_sizes[t.name]) for t in transfer.tasks)
    return replace(transfer, tasks=tasks)


def with_student_recipe(
    settings: DistillSettings, start: Start, records: RecordSet
) -> DistillSettings:
    """All but the run's length. `records` have the labelled rows."""
    rate, head_rate = rates_for(start.bert.config)
    if has_many_classes(records):
        settings = filled(
            settings,
            learning_rate=float(f"{_FASTER * rate:.2g}"),
            token_dropout=_TOKEN_DROPOUT,
            teacher_temperature=_TEMPERATURE,
        )
    settings = filled(
        settings,
        recipe="fitted",
        learning_rate=rate,
        head_learning_rate=head_rate,
        head_fit_rows=0,
        teacher_temperature=1.0,
        patience=0,
    )
    own = {name: getattr(settings, name) for name in ("num_train_epochs", "eval_steps")}
    return replace(with_recipe(settings, start, records), **own)


def with_steps(settings: DistillSettings, steps: int) -> DistillSettings:
    settings = replace(settings, num_train_steps=steps, num_train_epochs=None)
    return filled(settings, eval_steps=math.ceil(steps / _EVALUATIONS))


def affordable_steps(
    settings: DistillSettings, start: Start, transfer: RecordSet, seconds: float
) -> int:
    """As many as fit into the time, by the speed of the student's encoder on this machine."""
    model = ModelConfig(start.bert.config, (), "mean" if settings.pooling == "mean" else "cls")
    weights = trimmed(start.bert.weights, model, transfer)
    encoder = FrozenEncoder(model, weights, transfer, settings.random_seed)
    for task in transfer.tasks:
        encoder.vectors(task, _TIMED_ROWS)
    costs = Costs.measured(encoder.timings, encoder.config, matrix_flops())
    work, pace = workload(transfer), pace_of(settings, transfer)
    scored = 2 * _EVALUATIONS * work.tokens("dev") + work.tokens("test")
    seconds -= costs.token * scored + _COMPILES * costs.compiling
    tokens = work.step_tokens(pace.step_rows)
    tokens *= 1 - (settings.token_dropout or 0)
    step = costs.step(tokens, settings.frozen_layers or 0, settings.precision)
    return int(min(seconds / step, max(_MOST_EPOCHS * pace.epoch_steps, _ENOUGH_STEPS)))
