"""--model auto: choosing the encoder, and how much of it to train, for a budget of time."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tfbert.configs.model import ModelConfig
from tfbert.console import counted, say, warn
from tfbert.errors import TfbertError
from tfbert.kinds import kind_of
from tfbert.pretrained.configs import MULTILINGUAL_MINILM
from tfbert.records.record_set import RecordSet
from tfbert.runs.start import Start, load_start
from tfbert.scoring.metrics import overall, score_records
from tfbert.settings.common import ModelSettings
from tfbert.settings.training import FinetuneSettings
from tfbert.training.budget import Costs, matrix_flops, schedule
from tfbert.training.frozen import BATCH, FrozenEncoder, cross_validated, folds_of
from tfbert.training.recipe import filled, with_recipe
from tfbert.training.used_words import trimmed
from tfbert.training.workload import Workload, workload

MINUTES = 10.0
# What a plan consists of, beside the recipe's defaults.
_CHOSEN = (
    *("pooling", "head_fit_rows", "frozen_layers", "eval_steps"),
    *("average_weights", "patience", "num_train_steps"),
)
_SHARE_OF_PEAK = 0.55  # that an encoder reaches, of the speed of one large matrix product
_SHARE_FOR_TRIALS, _MOST_SHARE_TO_READ = 0.1, 0.6
_LEAST_TRIAL_ROWS, _MOST_TRIAL_ROWS, _TRIAL_FOLDS = 256, 2048, 3
_GRACE = 0.1  # of the budget
_CLEARLY_BETTER = 0.98  # times the loss of a faster encoder


class Option(NamedTuple):
    name: str
    layers: int
    width: int

    @property
    def token_flops(self) -> int:
        return 24 * self.layers * self.width**2


# From the fastest up. All have one vocabulary, so one record set serves.
FALLBACK = Option("tiny", 2, 128)
OPTIONS = (
    Option("sentence-transformers/all-MiniLM-L6-v2", 6, 384),
    Option("intfloat/e5-small-v2", 12, 384),
)
MULTILINGUAL = Option(MULTILINGUAL_MINILM, 12, 384)


@dataclass(frozen=True)
class Choice:
    settings: FinetuneSettings
    start: Start
    encoder: FrozenEncoder | None = None  # with the vectors of its trial
    deadline: float = math.inf  # of training, by `time.monotonic`


@dataclass(frozen=True)
class _Trial:
    start: Start
    encoder: FrozenEncoder
    loss: float
    rows: int


def choose(
    settings: FinetuneSettings, records: RecordSet, began: float, is_multilingual: bool
) -> Choice:
    """Tries each encoder that the time allows on some rows, and plans the best one's training."""
    minutes, work, flops = settings.minutes or MINUTES, workload(records), matrix_flops()
    end = began + 60 * minutes - work.other_seconds

    def token_seconds(option: Option) -> float:
        return option.token_flops / (_SHARE_OF_PEAK * flops)

    left = end - time.monotonic()
    say(f"This machine does {flops / 1e9:,.0f} GFLOP/s. Choosing a model for {minutes:g} min.")
    options = []
    for option in () if is_multilingual else OPTIONS:
        if work.least_tokens * token_seconds(option) <= _MOST_SHARE_TO_READ * left:
            options.append(option)
        else:
            say(f"Passed over {option.name}, which is too slow for this data in that time.")
    clock = time.monotonic()
    can_compare = any(kind_of(task).fit_head for task in records.tasks)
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
    return _planned(settings, records, work, best, flops, end)


def as_planned(settings: FinetuneSettings, stored: Mapping[str, Any]) -> FinetuneSettings:
    """The settings with the choices that a run stored."""
    names = [n for n in _CHOSEN if not (settings.num_train_epochs and n == "num_train_steps")]
    own = filled(settings, **{name: stored.get(name) for name in names})
    return replace(own, model=stored["model"], minutes=None)


def _planned(
    settings: FinetuneSettings,
    records: RecordSet,
    work: Workload,
    trial: _Trial,
    flops: float,
    end: float,
) -> Choice:
    start = trial.start
    given = filled(replace(settings, model=start.name, minutes=None), pooling="mean")
    costs = Costs.measured(trial.encoder.timings, trial.encoder.config, flops)
    wanted = with_recipe(given, start, records)
    chosen, reserve = schedule(
        given, wanted, records, work, costs, trial.rows, end - time.monotonic()
    )
    is_same = chosen.task_prefix == "none"
    has_length = settings.num_train_steps is not None or settings.num_train_epochs is not None
    # The plan should hold. The deadline is for a machine that has become slower since.
    deadline = end - reserve + _GRACE * 60 * (settings.minutes or MINUTES)
    return Choice(
        chosen, start, trial.encoder if is_same else None, math.inf if has_length else deadline
    )


def _loaded(options: list[Option], most: int) -> dict[Option, Start]:
    starts: dict[Option, Start] = {}
    for option in (each for each in options if len(starts) < most):
        try:
            starts[option] = load_start(ModelSettings(model=option.name))
        except TfbertError as error:
            warn(f"Passed over {option.name}, which could not be had. {error}")
    return starts


def _trial(start: Start, records: RecordSet, settings: FinetuneSettings, count: int) -> _Trial:
    """How well the frozen encoder does, by cross-validation on train rows."""
    model = ModelConfig(start.bert.config, (), settings.pooling or "mean")
    encoder = FrozenEncoder(
        model, trimmed(start.bert.weights, model, records), records, settings.random_seed
    )
    scores, total = {}, 0
    for task in records.tasks:
        kind, (vectors, labels) = kind_of(task), encoder.vectors(task, count)
        if not kind.fit_head:  # it was read only for its timing
            continue
        train = records.splits["train"][task.name].labels
        folds = folds_of(task, labels, np.arange(len(labels)), _TRIAL_FOLDS)
        outputs = cross_validated(task, kind.head(task, train), vectors, labels, folds)
        factor = kind.output_factor(labels, outputs) if kind.output_factor else 1
        scores[task.name] = score_records(task, labels, factor * outputs)
        total += min(len(labels), -(-count // BATCH) * BATCH, len(train))
    if not scores:
        return _Trial(start, encoder, math.inf, count)
    # Losses of different tasks have different units, which a geometric mean does not mind.
    loss = float(np.exp(np.mean([np.log(each["loss"] + 1e-9) for each in scores.values()])))
    say(
        f"{start.name}, frozen, on {counted(total, 'train row')}: "
        f"loss {loss:.3f}, score {overall(records.tasks, scores):.3f}."
    )
    return _Trial(start, encoder, loss, count)
