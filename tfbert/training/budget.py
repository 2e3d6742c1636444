"""Fitting a run into some seconds: the rows for the heads, the layers and the steps."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import tensorflow as tf

from tfbert.configs.model import BertConfig
from tfbert.console import counted, say
from tfbert.datasets.rows import has_few_rows
from tfbert.kinds import kind_of
from tfbert.records.record_set import RecordSet
from tfbert.settings.choices import Precision
from tfbert.settings.training import FinetuneSettings
from tfbert.training.bfloat16 import expected_gain
from tfbert.training.evaluation.suspects import checked_rows
from tfbert.training.frozen import BATCH, Timing
from tfbert.training.plan import pace_of, total_steps
from tfbert.training.recipe import filled
from tfbert.training.workload import Workload

_BACKWARD = 2.2  # times a layer's forward pass
_UPDATE_FLOPS = 350  # what updating one weight costs, as it waits for memory
_TRAINING_COMPILES = 8  # times the compiling of one forward shape
_FORWARD_COMPILES = 3
_SHARE_FOR_FIT, _SHARE_FOR_DEV = 0.2, 0.1
_LEAST_STEPS = 30


@dataclass(frozen=True)
class Costs:
    """In seconds, on this machine."""

    config: BertConfig
    token: float  # forward
    compiling: float  # one shape of the forward pass
    flop: float

    @classmethod
    def measured(cls, timings: Sequence[Timing], config: BertConfig, flops: float) -> Self:
        paces = [each.seconds / each.tokens for each in timings]
        # With few batches, most of them compiled, and only the machine's own speed is known.
        layer_flops = 8 * config.hidden_size**2 + 4 * config.hidden_size * config.intermediate_size
        token = min(float(np.median(paces)), 3 * config.num_hidden_layers * layer_flops / flops)
        token = float(np.median(paces)) if len(paces) > 6 else token
        return cls(config, token, max(timings[0].seconds - token * timings[0].tokens, 0), 1 / flops)

    def step(self, tokens: float, frozen: int, precision: Precision) -> float:
        config, width = self.config, self.config.hidden_size
        trained = config.num_hidden_layers - frozen
        weights = trained * (4 * width + 2 * config.intermediate_size) * width
        weights += 0 if frozen else config.vocab_size * width
        passes = 1 + _BACKWARD * trained / config.num_hidden_layers
        passes /= expected_gain(precision, config)
        return tokens * self.token * passes + weights * _UPDATE_FLOPS * self.flop


def schedule(
    given: FinetuneSettings,
    wanted: FinetuneSettings,
    records: RecordSet,
    work: Workload,
    costs: Costs,
    rows_read: int,
    seconds: float,
) -> tuple[FinetuneSettings, float]:
    """Cuts what the recipe `wanted` down to the time. Also returns the seconds needed after it."""
    pace, layers = pace_of(wanted, records), costs.config.num_hidden_layers
    dev, test = (costs.token * work.tokens(split) for split in ("dev", "test"))
    seconds -= dev + test + _FORWARD_COMPILES * costs.compiling

    def reading(rows: float) -> float:
        return costs.token * max(work.tokens("train", rows) - work.tokens("train", rows_read), 0)

    def fit_rows(time: float, most: int) -> int:
        counts = range(most, rows_read, -BATCH)
        return next((rows for rows in counts if reading(rows) <= time), min(rows_read, most))

    rows = given.head_fit_rows
    rows = fit_rows(_SHARE_FOR_FIT * seconds, wanted.head_fit_rows or 0) if rows is None else rows
    scores = int(np.clip(_SHARE_FOR_DEV * seconds / max(dev, 1e-3), 1, 4))
    tokens = work.step_tokens(pace.step_rows)
    left = seconds - reading(rows) - scores * dev - _TRAINING_COMPILES * costs.compiling

    def checking(steps: float) -> float:
        return costs.token * work.tokens(
            "train", checked_rows(steps * max(pace.step_rows.values()))
        )

    def affordable(frozen: int) -> int:
        each = costs.step(tokens, frozen, wanted.precision)
        return int(max(left - checking(max(left, 0) / each), 0) / each)

    most, frozen, has_few = total_steps(wanted, pace), given.frozen_layers, _has_few_rows(records)
    if frozen is None:
        frozen = 0 if affordable(0) >= most and not has_few else layers // 2
    has_length = given.num_train_steps is not None or given.num_train_epochs is not None
    steps = most if has_length else min(most, affordable(frozen))
    limit = "The time allows no more." if steps < most else "That is all that the recipe asks."
    if not has_length and not all(kind_of(task).fit_head for task in records.tasks):
        steps = max(steps, min(most, _LEAST_STEPS))  # without steps, such a head stays random
    elif not has_length and rows and has_few and not (records.has("dev") or wanted.token_dropout):
        steps, limit = 0, "So few rows would be learned by heart, with no dev split to show it."
    elif not has_length and steps < min(most, _LEAST_STEPS) and rows:
        steps, rows = 0, given.head_fit_rows or fit_rows(seconds - checking(0), rows * 8)

    chosen = filled(
        given if has_length else replace(given, num_train_steps=steps),
        head_fit_rows=rows,
        frozen_layers=frozen,
        eval_steps=math.ceil(steps / scores),
        average_weights=False,
        patience=0 if has_length else wanted.patience,
    )
    part = f"its top {counted(layers - frozen, 'layer')}" if frozen else "all of it"
    plan = f"train {part} for {counted(steps, 'step')}" if steps else "leave the encoder frozen"
    fit = counted(sum(min(rows, own) for own in pace.rows.values()), "row")
    plan = f"fit the heads to {fit}, and {plan}" if rows else plan
    opening = f"With {chosen.pooling} pooling," if records.pools else "The plan is to"
    say(f"{opening} {plan}. {limit}")
    return chosen, dev + test + checking(steps)


def _has_few_rows(records: RecordSet) -> bool:
    return all(has_few_rows(t, records.splits["train"][t.name].labels) for t in records.tasks)


def matrix_flops() -> float:
    """On the device that will train, with products of the size that a batch has."""
    a, b = tf.ones((4096, 384)), tf.ones((384, 1536))
    product = tf.function(lambda x: tf.reduce_max(tf.matmul(x, b)), jit_compile=True)
    seconds = []
    for _ in range(8):
        clock = time.perf_counter()
        float(product(a))
        seconds.append(time.perf_counter() - clock)
    return 2 * 4096 * 384 * 1536 / float(np.median(seconds))
