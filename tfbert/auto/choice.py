"""--model auto: choosing the encoder, the length and the training, for a budget of time."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf

from tfbert.data.records.record_set import RecordSet
from tfbert.data.records.row_files import get_texts
from tfbert.data.splitting.few_shot import is_few_shot
from tfbert.heads.calibration.temperature import fit_logit_scale
from tfbert.heads.linear_probe.cross_validation import (
    assign_folds,
    make_fitter,
    predict_out_of_fold,
)
from tfbert.heads.linear_probe.fitting import ProbeRows, can_probe
from tfbert.heads.linear_probe.train_vectors import PROBE_BATCH, Timing, TrainVectors
from tfbert.heads.record_scores import score_records
from tfbert.io.console import say, warn
from tfbert.kinds import kind_of
from tfbert.kinds.metrics import compute_overall_score
from tfbert.models.engines import EngineUse
from tfbert.models.load import open_model
from tfbert.models.model import Model
from tfbert.pretrained.named_models import E5_SMALL, MULTILINGUAL_MINILM
from tfbert.runtime.choices import Precision
from tfbert.runtime.errors import TfbertError, counted, listing
from tfbert.runtime.features import featurize
from tfbert.runtime.machine import read_memory_bytes
from tfbert.runtime.model_config import BertConfig, ModelConfig
from tfbert.runtime.task import Task
from tfbert.runtime.tokenizer import build_tokenizer
from tfbert.runtime.truncation import compute_full_lengths
from tfbert.settings.finetune import FinetuneSettings
from tfbert.settings.model import ModelSettings
from tfbert.training.distribute import Cluster, bfloat16_gain
from tfbert.training.plan import (
    COMPILING_FORWARD,
    Budget,
    FinetuningPlan,
    count_checked_rows,
    pace_of,
    workload,
)
from tfbert.training.recipe import Chosen, finetuning_plan, recipe_epochs

MINUTES = 10.0
GRACE = 0.1  # of the budget
# What a plan consists of, beside the recipe's defaults.
_CHOSEN = (
    *("pooling", "head_fit_rows", "frozen_layers", "eval_steps", "patience"),
    *("num_train_steps", "num_warmup_steps"),
)
_NO_MODEL = "No model could be downloaded. Give --model a folder that holds one."
_SHARE_OF_PEAK = 0.55  # that an encoder reaches, of the speed of one large matrix product
_SHARE_FOR_TRIALS, _MOST_SHARE_TO_READ, _LEAST_FIT_ROWS = 0.1, 0.6, 1024
_LEAST_TRIAL_ROWS, _MOST_TRIAL_ROWS, _TRIAL_FOLDS = 256, 2048, 3
_CLEARLY_BETTER = 0.98  # times the loss of a faster encoder
_LENGTHS, _SAMPLE_ROWS = (48, 64, 96, 128, 192, 256), 512
_HARDLY_MORE = 1.1  # times the tokens of another length
# More rows gain more than more of each row, until there are so many. Each is read about 3 times.
_ENOUGH_ROWS, _ENOUGH_ROWS_A_CLASS, _PASSES = 2048, 128, 3
_LARGE_ROWS, _LARGE_SHARE = 2000, 0.85
_LARGE_BYTES, _LARGE_BYTES_A_TOKEN = 14e9, 1.5e6  # the latter for each token of a step
_UPDATE_FLOPS = 350  # what updating one weight costs, as it waits for memory
_TRAINING_COMPILES = 8  # times the compiling of one forward shape
_FORWARD_COMPILES, _LEAST_COMPILING = 2, 1.5  # the latter in seconds
_SHARE_FOR_FIT, _SHARE_FOR_DEV, _MOST_SCORES = 0.2, 0.1, 3
_SHARE_FOR_TEXTS, _MOST_TEXTS = 0.75, 10_000  # unlabelled ones
_LEAST_STEPS, _MOST_STEPS = 30, 1.5  # the latter times the recipe's


class Option(NamedTuple):
    name: str
    layers: int
    width: int
    longest: int = _LENGTHS[-1]  # a step's memory grows with the length
    squares: float = 12  # a layer's weights, over the square of its width

    def token_seconds(self, flops: float) -> float:
        return 2 * self.squares * self.layers * self.width**2 / (_SHARE_OF_PEAK * flops)


# From the fastest up. These have one vocabulary.
FALLBACK = Option("tiny", 2, 128)
OPTIONS = (
    Option("sentence-transformers/all-MiniLM-L6-v2", 6, 384),
    Option(E5_SMALL, 12, 384),
)
MULTILINGUAL = Option(MULTILINGUAL_MINILM, 12, 384)
LARGE = Option("answerdotai/ModernBERT-base", 22, 768, 128, 8.5)


@dataclass(frozen=True)
class Choice:
    start: Model
    length: int = 0  # of its records
    flags: Chosen = field(default_factory=dict)  # that the time has decided
    probe: TrainVectors | None = None  # with the vectors of its trial
    budget: Budget | None = None
    reasons: Sequence[str] = ()  # what it chose and passed over, for the report


class _Reasons(list[str]):
    def tell(self, reason: str) -> None:
        say(reason)
        self.append(reason)


@dataclass(frozen=True)
class _Trial:
    start: Model
    length: int
    probe: TrainVectors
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
        named = choice and {"model": choice.start.name, "max_seq_length": choice.length}
        reasons = {"reasons": choice.reasons if choice else ()}
        stored = cluster.broadcast_json(choice and named and choice.flags | named | reasons)
    start = open_model(ModelSettings(model=stored["model"])).load()
    flags = {name: stored.get(name) for name in _CHOSEN}
    return Choice(start, stored["max_seq_length"], flags, reasons=stored.get("reasons", ()))


class _Reading:
    """How many tokens the rows have, at each length that may be chosen."""

    def __init__(self, records: RecordSet, is_open: bool) -> None:
        work, layout = workload(records), records.layout
        self.by_length, self._own = {layout.max_seq_length: work}, layout.max_seq_length
        classes = max(len(kind_of(task).get_output_names(task)) for task in records.tasks)
        self._enough = max(_ENOUGH_ROWS, _ENOUGH_ROWS_A_CLASS * classes)
        if not is_open or any(kind_of(task).has_windows for task in records.tasks):
            return
        whole = {}
        for task in records.tasks:
            some = np.linspace(0, work.rows["train"][task.name] - 1, _SAMPLE_ROWS).astype(int)
            texts = get_texts(records.rows("train", task, np.unique(some)))
            tokens = list(map(build_tokenizer(records.vocabulary, task.clean), texts))
            whole[task.name] = compute_full_lengths(tokens, layout)
        # A column after the second is mostly a short one.
        columns = max(len(task.text) for task in records.tasks)
        least = _LENGTHS[0] * min(columns, 2 + (columns - 2) / 4)
        for length in (each for each in _LENGTHS if each >= least):
            means = {task: float(np.minimum(each, length).mean()) for task, each in whole.items()}
            self.by_length[length] = replace(work, row_tokens=means)

    def length_for(self, option: Option, tokens: float) -> int:
        """The longest at which reading so many tokens is enough to learn from.

        It is the records' own, unless another makes a difference.
        """
        needed = {
            length: _PASSES * (work.tokens("train", self._enough) + work.tokens("dev"))
            + work.tokens("test")
            for length, work in self.by_length.items()
            if length <= max(option.longest, self._own)
        }
        best = max((n for n in needed if needed[n] <= tokens), default=min(needed))
        low, high = sorted((needed[best], needed[self._own]))
        return best if high > _HARDLY_MORE * low else self._own

    def least_tokens(self, length: int) -> float:
        """What even a frozen encoder must read."""
        work = self.by_length[length]
        return work.tokens("train", _LEAST_FIT_ROWS) + work.tokens("dev") + work.tokens("test")


def choose(
    settings: FinetuneSettings,
    records: RecordSet,
    suited: Callable[[Model, int], RecordSet],
    began: float,
    is_multilingual: bool,
) -> Choice:
    """Tries each encoder that the time allows on some rows, and plans the best one's training.

    `suited` gives the same rows as records for a model and a length.
    """
    minutes, flops = settings.minutes or MINUTES, matrix_flops(settings.xla is not False)
    end = began + 60 * minutes - workload(records).other_seconds
    is_open = settings.max_seq_length is settings.head_length is None and settings.has_table
    reading, left = _Reading(records, is_open), end - time.monotonic()
    say(f"This machine does {flops / 1e9:,.0f} GFLOP/s. Choosing a model for {minutes:g} min.")

    if all(_has_texts(task, records) for task in records.tasks) and not settings.has_length:
        return _for_few_labels(settings, records, left, flops, is_multilingual)

    def length_of(option: Option) -> int:
        return reading.length_for(option, left / option.token_seconds(flops))

    options, reasons = [], _Reasons()
    for option in () if is_multilingual else OPTIONS:
        seconds = reading.least_tokens(length_of(option)) * option.token_seconds(flops)
        if seconds <= _MOST_SHARE_TO_READ * left:
            options.append(option)
        else:
            reasons.tell(f"Passed over {option.name}, which is too slow for this data and time.")
    can_compare = any(can_probe(task) for task in records.tasks)
    clock, starts = time.monotonic(), {}
    if not is_multilingual and (cause := _against_large(settings, records, left, flops)):
        reasons.tell(f"Passed over {LARGE.name}, which {cause}.")
    elif not is_multilingual:
        starts = _loaded([LARGE], 1, reasons)
    # An English model is no fallback for other languages, however short the time.
    last = MULTILINGUAL if is_multilingual else FALLBACK
    starts = starts or _loaded(options, len(options) if can_compare else 1, reasons)
    if not (starts := starts or _loaded([last], 1, reasons)):
        raise TfbertError(_NO_MODEL)
    end += time.monotonic() - clock

    row_seconds = sum(
        each.token_seconds(flops) * sum(reading.by_length[length_of(each)].row_tokens.values())
        for each in starts
    )
    rows = int(np.clip(_SHARE_FOR_TRIALS * left / row_seconds, _LEAST_TRIAL_ROWS, _MOST_TRIAL_ROWS))
    rows = rows if len(starts) > 1 else _LEAST_TRIAL_ROWS
    trials = (_trial(v, length_of(k), records, suited, settings, rows) for k, v in starts.items())
    best, *others = trials
    for trial in others:
        best = trial if trial.loss < _CLEARLY_BETTER * best.loss else best
    rivals = listing(each.name for each in starts.values() if each is not best.start)
    why = f"{rivals} did not do clearly better in a trial" if others else "it is the only one left"
    if others and best.start is not next(iter(starts.values())):
        why = f"it did clearly better than {rivals} in a trial"
    if LARGE in starts:
        why = "the time and the memory allow all of its training"
    elif not can_compare and options[1:]:
        why = "it is the fastest, and this task cannot be tried on a frozen encoder"
    reasons.tell(f"Chose {best.start.name}, at {best.length} tokens, because {why}.")

    records = suited(best.start, best.length)
    used = np.unique(np.concatenate([r.used_ids for r in records.splits["train"].values()]))
    pruned = replace(best.start.encoder, vocab_size=len(used))
    costs = Costs.measured(best.probe.timings, pruned, flops)
    wanted = finetuning_plan(settings, best.start, records, {"pooling": "mean"})
    flags, reserve, words = fit_into(end - time.monotonic(), wanted, records, costs, best.rows)
    reasons.tell(words)
    most, dev = int(_MOST_STEPS * wanted.num_train_steps), costs.token * wanted.work.tokens("dev")
    budget = None if settings.has_length else Budget(end - reserve, GRACE * 60 * minutes, most, dev)
    return Choice(best.start, best.length, flags, best.probe, budget, reasons)


def _has_few(records: RecordSet) -> bool:
    return all(is_few_shot(task, records.train(task).labels) for task in records.tasks)


def _has_texts(task: Task, records: RecordSet) -> bool:
    return task.name in records.unlabelled and records.unlabelled[task.name].rows > 0


def _for_few_labels(
    settings: FinetuneSettings, records: RecordSet, left: float, flops: float, is_multilingual: bool
) -> Choice:
    """Few labels cannot tell encoders apart, so it is the best that has time for enough texts."""
    tokens, work = 0.0, workload(records)
    for task in records.tasks:
        tokenizer = build_tokenizer(records.vocabulary, task.clean)
        features, _ = featurize(tokenizer, records.pool(task, _SAMPLE_ROWS).texts, records.layout)
        tokens += features.input_mask.sum(axis=1).mean()
    others = 2 * work.tokens("train") + 2 * work.tokens("dev") + work.tokens("test")

    def rows(option: Option) -> int:
        affordable = _SHARE_FOR_TEXTS * left / option.token_seconds(flops)
        return int((affordable - others) / tokens) - count_checked_rows(0)

    most = max(each.rows for each in records.unlabelled.values())
    options = [each for each in OPTIONS[::-1] if rows(each) >= min(most, _LEAST_FIT_ROWS)]
    options = [MULTILINGUAL] if is_multilingual else [*dict.fromkeys([*options, OPTIONS[0]])]
    if not (starts := _loaded(options, 1, reasons := _Reasons())):
        raise TfbertError(_NO_MODEL)
    [(option, start)] = starts.items()
    count = settings.head_fit_rows or int(np.clip(rows(option), _LEAST_FIT_ROWS, _MOST_TEXTS))
    reasons.tell(
        f"Chose {start.name}. It stays frozen, and reads {min(count, most):,} of the "
        f"{counted(most, 'unlabelled text')}."
    )
    flags = {"pooling": "mean", "head_fit_rows": count, "num_train_steps": 0}
    return Choice(start, records.layout.max_seq_length, flags, reasons=reasons)


def _against_large(
    settings: FinetuneSettings, records: RecordSet, left: float, flops: float
) -> str | None:
    """It was not trained to give vectors, so it wins only with all its training, on enough rows."""
    pace = pace_of(settings, records, skip_copies=False)
    config = BertConfig(0, LARGE.width, LARGE.layers, 1, int((LARGE.squares - 4) / 2 * LARGE.width))
    costs, work = Costs(config, LARGE.token_seconds(flops), 0, 1 / flops), workload(records)
    steps = recipe_epochs(records, pace) * pace.epoch_steps
    tokens = work.step_tokens(pace.step_rows)
    seconds = steps * costs.step(tokens, 0, settings.precision)
    seconds += costs.token * (_MOST_SCORES * work.tokens("dev") + work.tokens("test"))
    if seconds > _LARGE_SHARE * left:
        return f"would need about {math.ceil(seconds / _LARGE_SHARE / 60) + 1:,} min"
    if _has_few(records) or sum(pace.rows.values()) < _LARGE_ROWS or not records.has("dev"):
        return "needs thousands of rows, and a dev split"
    if read_memory_bytes() < _LARGE_BYTES + _LARGE_BYTES_A_TOKEN * tokens:
        return "needs more memory"
    return None if records.has_manifest else "needs the texts, for its own tokenizer"


def _loaded(options: list[Option], most: int, reasons: _Reasons) -> dict[Option, Model]:
    starts: dict[Option, Model] = {}
    for option in (each for each in options if len(starts) < most):
        try:
            starts[option] = open_model(ModelSettings(model=option.name)).load()
        except TfbertError as error:
            warn(f"Passed over {option.name}, which could not be had. {error}")
            reasons.append(f"Passed over {option.name}, which could not be had.")
    return starts


def _trial(
    start: Model,
    length: int,
    records: RecordSet,
    suited: Callable[[Model, int], RecordSet],
    settings: FinetuneSettings,
    count: int,
) -> _Trial:
    """How well the frozen encoder does, by cross-validation on train rows."""
    if start.vocabulary != records.vocabulary:
        records = suited(start, length)
    config = ModelConfig(start.encoder, (), settings.pooling or "mean")
    # Only the chosen one's records are made.
    model = replace(start, config=config, layout=replace(records.layout, max_seq_length=length))
    xla = settings.xla is not False
    probe = TrainVectors(model, records, seed=settings.random_seed, use=EngineUse.PROBING, xla=xla)
    scores, total = {}, 0
    for task in records.tasks:
        kind, (vectors, labels) = kind_of(task), probe.read(task, count)
        if not can_probe(task):  # it was read only for its timing
            continue
        train = records.train(task).labels
        folds = assign_folds(task, labels, np.arange(len(labels)), _TRIAL_FOLDS)
        head = kind.build_head_config(task, train)
        outputs = predict_out_of_fold(
            make_fitter(task, head), head, ProbeRows(vectors, labels), folds
        )
        factor = fit_logit_scale(task, labels, outputs)
        scores[task.name] = score_records(task, labels, factor * outputs)
        total += min(len(labels), -(-count // PROBE_BATCH) * PROBE_BATCH, len(train))
    if not scores:
        return _Trial(start, length, probe, math.inf, count)
    # Losses of different tasks have different units, which a geometric mean does not mind.
    loss = float(np.exp(np.mean([np.log(each["loss"] + 1e-9) for each in scores.values()])))
    say(
        f"{start.name}, frozen, on {counted(total, 'train row')} of up to {length} tokens: "
        f"loss {loss:.3f}, score {compute_overall_score(records.tasks, scores):.3f}."
    )
    return _Trial(start, length, probe, loss, count)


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
        # On a GPU, the first batch also loads its libraries, which no later compiling does again.
        first = max(timings[0].seconds - token * timings[0].tokens, 0)
        most = _LEAST_COMPILING + COMPILING_FORWARD / 2 * config.num_hidden_layers
        return cls(config, token, min(first, most), 1 / flops)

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
) -> tuple[Chosen, float, str]:
    """Flags that fit the recipe's plan to the time, the seconds after its steps, and the why."""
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
    scores = int(np.clip(_SHARE_FOR_DEV * seconds / max(dev, 1e-3), 1, _MOST_SCORES))
    tokens = work.step_tokens(pace.step_rows)
    left = seconds - reading(rows) - scores * dev - _TRAINING_COMPILES * costs.compiling

    def checking(steps: float) -> float:
        checked = count_checked_rows(steps * max(pace.step_rows.values()))
        return costs.token * work.tokens("train", checked)

    def affordable(frozen: int) -> int:
        each = costs.step(tokens, frozen, given.precision)
        return int(max(left - checking(max(left, 0) / each), 0) / each)

    most, frozen, has_few = wanted.num_train_steps, given.frozen_layers, _has_few(records)
    if frozen is None:
        enough = (n for n in range(layers // 2) if affordable(n) >= most and not has_few)
        frozen = next(enough, layers // 2)
    steps = most if given.has_length else min(int(_MOST_STEPS * most), affordable(frozen))
    limit = "The time allows no more." if steps == affordable(frozen) else "More would not help."
    if given.has_length:
        limit = "That is the length that you gave."
    elif not all(can_probe(task) for task in records.tasks):
        steps = max(steps, min(most, _LEAST_STEPS))  # without steps, such a head stays random
    elif rows and has_few and not records.has("dev"):
        steps, limit = 0, "So few rows would be learned by heart, with no dev split to show it."
    elif rows and steps < min(most, _LEAST_STEPS):
        steps, rows = 0, given.head_fit_rows or fit_rows(seconds - checking(0), rows * 8)

    part = f"its top {counted(layers - frozen, 'layer')}" if frozen else "all of it"
    words = f"train {part} for about {counted(steps, 'step')}"
    words = words if steps else "leave the encoder frozen"
    fit = counted(sum(min(rows, count) for count in pace.rows.values()), "row")
    words = f"fit the heads to {fit}, and {words}" if rows else words
    opening = f"With {wanted.pooling} pooling," if records.pools else "The plan is to"
    flags = {"pooling": wanted.pooling, "head_fit_rows": rows, "frozen_layers": frozen}
    flags |= {"num_train_steps": steps, "eval_steps": math.ceil(steps / scores)}
    flags |= {"patience": wanted.patience}
    return flags, test + checking(steps), f"{opening} {words}. {limit}"


def matrix_flops(xla: bool) -> float:
    """On the device that will train, with products of the size that a batch has."""
    a, b = tf.ones((4096, 384)), tf.ones((384, 1536))
    product = tf.function(lambda x: tf.reduce_max(tf.matmul(x, b)), jit_compile=xla)
    seconds = []
    for _ in range(8):
        clock = time.perf_counter()
        float(product(a))
        seconds.append(time.perf_counter() - clock)
    return 2 * 4096 * 384 * 1536 / float(np.median(seconds))
