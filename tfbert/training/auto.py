"""--model auto: choosing the encoder, and how much of it to train, for a budget of time."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf

from tfbert.data.record_set import RecordSet
from tfbert.data.splits import has_few_rows
from tfbert.io.console import say, warn
from tfbert.kinds import kind_of
from tfbert.kinds.metrics import overall, score_records
from tfbert.models.load import Model, open_model
from tfbert.pretrained.weights import MULTILINGUAL_MINILM
from tfbert.runtime.config import BertConfig, ModelConfig, Precision
from tfbert.runtime.errors import TfbertError, counted
from tfbert.settings import ModelSettings
from tfbert.settings.training import FinetuneSettings
from tfbert.training.calibration import checked_rows
from tfbert.training.distribute import Cluster, bfloat16_gain
from tfbert.training.first_weights import pruned
from tfbert.training.linear_probe import PROBE_BATCH, LinearProbe, Timing, cross_validated, folds_of
from tfbert.training.plan import FinetuningPlan, workload
from tfbert.training.recipe import Chosen, finetuning_plan

MINUTES = 10.0
# What a plan consists of, beside the recipe's defaults.
_CHOSEN = (
    *("pooling", "head_fit_rows", "frozen_layers", "eval_steps"),
    *("average_weights", "patience", "num_train_steps"),
)
_SHARE_OF_PEAK = 0.55  # that an encoder reaches, of the speed of one large matrix product
_SHARE_FOR_TRIALS, _MOST_SHARE_TO_READ = 0.1, 0.6
_LEAST_TRIAL_ROWS, _MOST_TRIAL_ROWS, _TRIAL_FOLDS = 256, 2048, 3
GRACE = 0.1  # of the budget
_CLEARLY_BETTER = 0.98  # times the loss of a faster encoder
_UPDATE_FLOPS = 350  # what updating one weight costs, as it waits for memory
_TRAINING_COMPILES = 8  # times the compiling of one forward shape
_FORWARD_COMPILES = 3
_SHARE_FOR_FIT, _SHARE_FOR_DEV = 0.2, 0.1
_LEAST_STEPS = 30


class Option(NamedTuple):
    name: str
    layers: int
    width: int


# From the fastest up. All have one vocabulary, so one record set serves.
FALLBACK = Option("tiny", 2, 128)
OPTIONS = (
    Option("sentence-transformers/all-MiniLM-L6-v2", 6, 384),
    Option("intfloat/e5-small-v2", 12, 384),
)
MULTILINGUAL = Option(MULTILINGUAL_MINILM, 12, 384)


@dataclass(frozen=True)
class Choice:
    start: Model
    flags: Chosen = field(default_factory=dict)  # that the time has decided
    probe: LinearProbe | None = None  # with the vectors of its trial
    deadline: float = math.inf  # of training, by `time.monotonic`


@dataclass(frozen=True)
class _Trial:
    start: Model
    probe: LinearProbe
    loss: float
    rows: int


def shared_choice(
    choosing: Callable[[], Choice], unfinished: Mapping[str, Any] | None, cluster: Cluster
) -> Choice:
    """The chief's choice or, from the settings of a run that resumes, the one that it made."""
    stored = unfinished
    if stored is None:
        choice = choosing() if cluster.is_chief else None
        if choice and cluster.size == 1:
            return choice
        # Workers' clocks differ, so among several the plan alone holds.
        stored = cluster.broadcast_json(choice and choice.flags | {"model": choice.start.name})
    start = open_model(ModelSettings(model=stored["model"])).load()
    return Choice(start, {name: stored.get(name) for name in _CHOSEN})


def choose(
    settings: FinetuneSettings, records: RecordSet, began: float, is_multilingual: bool
) -> Choice:
    """Tries each encoder that the time allows on some rows, and plans the best one's training."""
    minutes, work, flops = settings.minutes or MINUTES, workload(records), matrix_flops()
    end = began + 60 * minutes - work.other_seconds

    def token_seconds(option: Option) -> float:
        return 24 * option.layers * option.width**2 / (_SHARE_OF_PEAK * flops)

    left = end - time.monotonic()
    say(f"This machine does {flops / 1e9:,.0f} GFLOP/s. Choosing a model for {minutes:g} min.")
    options = []
    for option in () if is_multilingual else OPTIONS:
        if work.least_tokens * token_seconds(option) <= _MOST_SHARE_TO_READ * left:
            options.append(option)
        else:
            say(f"Passed over {option.name}, which is too slow for this data in that time.")
    clock = time.monotonic()
    can_compare = any(kind_of(task).can_probe for task in records.tasks)
    # An English model is no fallback for other languages, however short the time.
    last = MULTILINGUAL if is_multilingual else FALLBACK
    starts = _loaded(options, len(options) if can_compare else 1) or _loaded([last], 1)
    if not starts:
        raise TfbertError("No model could be downloaded. Give --model a folder that holds one.")
    end += time.monotonic() - clock

    row_seconds = sum(map(token_seconds, starts)) * sum(work.row_tokens.values())
    rows = int(np.clip(_SHARE_FOR_TRIALS * left / row_seconds, _LEAST_TRIAL_ROWS, _MOST_TRIAL_ROWS))
    rows = rows if len(starts) > 1 else _LEAST_TRIAL_ROWS
    best, *others = (_trial(start, records, settings, rows) for start in starts.values())
    for trial in others:
        best = trial if trial.loss < _CLEARLY_BETTER * best.loss else best
    why = "no slower one had a clearly lower loss" if others else "it is the only one left"
    if not can_compare and options[1:]:
        why = "it is the fastest, and this task cannot be tried on a frozen encoder"
    say(f"Chose {best.start.name}, because {why}.")
    costs = Costs.measured(best.probe.timings, best.probe.config, flops)
    wanted = finetuning_plan(settings, best.start, records, {"pooling": "mean"})
    flags, reserve = fit_into(end - time.monotonic(), wanted, records, costs, best.rows)
    # The plan should hold. The deadline is for a machine that has become slower since.
    deadline = math.inf if settings.has_length else end - reserve + GRACE * 60 * minutes
    return Choice(best.start, flags, best.probe, deadline)


def _loaded(options: list[Option], most: int) -> dict[Option, Model]:
    starts: dict[Option, Model] = {}
    for option in (each for each in options if len(starts) < most):
        try:
            starts[option] = open_model(ModelSettings(model=option.name)).load()
        except TfbertError as error:
            warn(f"Passed over {option.name}, which could not be had. {error}")
    return starts


def _trial(start: Model, records: RecordSet, settings: FinetuneSettings, count: int) -> _Trial:
    """How well the frozen encoder does, by cross-validation on train rows."""
    model = ModelConfig(start.config, (), settings.pooling or "mean")
    probe = LinearProbe(model, pruned(start.weights, model, records), records, settings.random_seed)
    scores, total = {}, 0
    for task in records.tasks:
        kind, (vectors, labels) = kind_of(task), probe.vectors(task, count)
        if not kind.can_probe:  # it was read only for its timing
            continue
        train = records.splits["train"][task.name].labels
        folds = folds_of(task, labels, np.arange(len(labels)), _TRIAL_FOLDS)
        outputs = cross_validated(task, kind.head(task, train), vectors, labels, folds)
        factor = kind.calibration(labels, outputs)
        scores[task.name] = score_records(task, labels, factor * outputs)
        total += min(len(labels), -(-count // PROBE_BATCH) * PROBE_BATCH, len(train))
    if not scores:
        return _Trial(start, probe, math.inf, count)
    # Losses of different tasks have different units, which a geometric mean does not mind.
    loss = float(np.exp(np.mean([np.log(each["loss"] + 1e-9) for each in scores.values()])))
    say(
        f"{start.name}, frozen, on {counted(total, 'train row')}: "
        f"loss {loss:.3f}, score {overall(records.tasks, scores):.3f}."
    )
    return _Trial(start, probe, loss, count)


# --- Fitting a run into some seconds: the rows for the heads, the layers and the steps


_BACKWARD = 2.2  # times a layer's forward pass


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
        passes /= bfloat16_gain(precision, config)
        return tokens * self.token * passes + weights * _UPDATE_FLOPS * self.flop


def fit_into(
    seconds: float, wanted: FinetuningPlan, records: RecordSet, costs: Costs, rows_read: int
) -> tuple[Chosen, float]:
    """The flags that cut the recipe's plan down to the time, and the seconds needed after it."""
    given, work, pace = wanted.settings, wanted.work, wanted.pace
    layers = costs.config.num_hidden_layers
    dev, test = (costs.token * work.tokens(split) for split in ("dev", "test"))
    seconds -= dev + test + _FORWARD_COMPILES * costs.compiling

    def reading(rows: float) -> float:
        return costs.token * max(work.tokens("train", rows) - work.tokens("train", rows_read), 0)

    def fit_rows(time: float, most: int) -> int:
        counts = range(most, rows_read, -PROBE_BATCH)
        return next((rows for rows in counts if reading(rows) <= time), min(rows_read, most))

    rows = given.head_fit_rows
    rows = fit_rows(_SHARE_FOR_FIT * seconds, wanted.head_fit_rows) if rows is None else rows
    scores = int(np.clip(_SHARE_FOR_DEV * seconds / max(dev, 1e-3), 1, 4))
    tokens = work.step_tokens(pace.step_rows)
    left = seconds - reading(rows) - scores * dev - _TRAINING_COMPILES * costs.compiling

    def checking(steps: float) -> float:
        checked = checked_rows(steps * max(pace.step_rows.values()))
        return costs.token * work.tokens("train", checked)

    def affordable(frozen: int) -> int:
        each = costs.step(tokens, frozen, given.precision)
        return int(max(left - checking(max(left, 0) / each), 0) / each)

    most, frozen, train = wanted.num_train_steps, given.frozen_layers, records.splits["train"]
    has_few = all(has_few_rows(task, train[task.name].labels) for task in records.tasks)
    if frozen is None:
        frozen = 0 if affordable(0) >= most and not has_few else layers // 2
    steps = most if given.has_length else min(most, affordable(frozen))
    limit = "The time allows no more." if steps < most else "That is all that the recipe asks."
    if given.has_length:
        pass
    elif not all(kind_of(task).can_probe for task in records.tasks):
        steps = max(steps, min(most, _LEAST_STEPS))  # without steps, such a head stays random
    elif rows and has_few and not (records.has("dev") or wanted.token_dropout):
        steps, limit = 0, "So few rows would be learned by heart, with no dev split to show it."
    elif rows and steps < min(most, _LEAST_STEPS):
        steps, rows = 0, given.head_fit_rows or fit_rows(seconds - checking(0), rows * 8)

    part = f"its top {counted(layers - frozen, 'layer')}" if frozen else "all of it"
    words = f"train {part} for {counted(steps, 'step')}" if steps else "leave the encoder frozen"
    fit = counted(sum(min(rows, count) for count in pace.rows.values()), "row")
    words = f"fit the heads to {fit}, and {words}" if rows else words
    opening = f"With {wanted.pooling} pooling," if records.pools else "The plan is to"
    say(f"{opening} {words}. {limit}")
    flags = {"pooling": wanted.pooling, "head_fit_rows": rows, "frozen_layers": frozen}
    flags |= {"num_train_steps": steps, "eval_steps": math.ceil(steps / scores)}
    flags |= {"average_weights": False, "patience": wanted.patience}
    return flags, dev + test + checking(steps)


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
