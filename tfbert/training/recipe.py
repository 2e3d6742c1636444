"""From settings to a plan. What the flags leave open is Google's, or fits the model and the data.

docs/recipe.md has the rules in words, and what they were settled on.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any

import numpy as np

from tfbert.data.records.record_set import RecordSet
from tfbert.heads.linear_probe.fitting import can_probe
from tfbert.io.console import say
from tfbert.kinds import kind_of
from tfbert.models.load import fetch_sentence_model
from tfbert.models.model import Model
from tfbert.pretrained.hub import UnreachableError
from tfbert.pretrained.names import (
    EMBEDDINGS_PREFIX,
    HEADS_PREFIX,
    LINEAR_MLM_SCOPE,
    MLM_SCOPE,
    POOLER_SCOPE,
    get_block_scope,
)
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.model_config import BertConfig
from tfbert.runtime.task import Task
from tfbert.settings.distill import DistillSettings
from tfbert.settings.finetune import FinetuneSettings
from tfbert.settings.pretrain import PretrainSettings
from tfbert.settings.train import TrainingSettings
from tfbert.training.plan import FinetuningPlan, Pace, Plan, PretrainingPlan, pace_of, workload
from tfbert.training.studies import study_defaults

Chosen = dict[str, Any]  # the open settings that have a value so far, by flag
_LENGTHS = {"num_train_epochs", "num_train_steps"}

# Google's script scores only its last weights, and leaves their outputs as they are.
_GOOGLE: Chosen = {"learning_rate": 5e-5, "num_train_epochs": 3, "eval_steps": 0}
_GOOGLE |= {"calibrate": False, "correct_priors": False}

# Up to this many layers times width: the peak rates of the encoder and of the heads, and the
# steps that a small table gets. Without bias correction, Adam's first few hundred steps are several
# times their rate, which a strong encoder does not bear.
_BY_SIZE = (
    (2 * 128, 3e-4, 3e-3, 300),
    (4 * 256, 1e-4, 1e-3, 200),
    (12 * 384, 4e-5, 5e-4, 100),
    (math.inf, 2e-5, 5e-4, 100),
)
_MANY_CLASSES = 10
_SMALLEST_FOR_CLASSES = 1 / 2  # of its rate. At the whole, it learns a small table by heart
_LEAST_EPOCHS, _EPOCHS_A_BIT, _MANY_ROWS = 2, 0.7, 50_000
_SLOWER_WHEN_TRAINED = 1 / 3
_FIT_ROWS, _FIT_ROWS_A_CLASS, _MOST_FIT_ROWS = 4096, 128, 16_384
_PATIENCE, _EVALUATIONS = 3, 6
_MOST_EPOCHS = 15

# Up to this many layers times width: the peak rate of pretraining.
_PRETRAINING_RATES = ((2 * 128, 3e-4), (4 * 256, 1e-4), (8 * 512, 5e-5), (math.inf, 2e-5))
_RATE_FROM_SCRATCH = 1e-4  # Google's, for base
# One pass over a small corpus is too few steps to learn anything.
_ENOUGH_PRETRAINING_STEPS, _MOST_PRETRAINING_EPOCHS = 300, 30

# Among many close dev scores the best is a lucky one, so there is about one an epoch.
_MOST_EVALUATIONS, _MOST_STEPS_UNSCORED = 12, 1000


def finetuning_plan(
    settings: FinetuneSettings, start: Model, records: RecordSet, *presets: Chosen
) -> FinetuningPlan:
    """A flag comes first, then each preset, such as auto's choices, and then the recipe."""
    chosen, earlier = _stated(settings, FinetuningPlan), start
    of_studies = study_defaults(settings, earlier, records.tasks)
    for preset in (*presets, {"recipe": settings.recipe_name}, of_studies):
        chosen = _with_defaults(chosen, **preset)
    has_labels = all(map(records.has_labels, records.tasks))
    if not has_labels and not isinstance(settings, DistillSettings):
        chosen = _without_labels(chosen, records, earlier)
    if earlier.tasks:
        chosen = _with_defaults(
            chosen, pooling=earlier.config.pooling, head=earlier.config.head_kind
        )
    elif "pooling" not in chosen and records.pools:
        _hint_at_pooling(start)
    chosen = _with_defaults(chosen, skip_copies=chosen["recipe"] == "fitted")
    pace = pace_of(settings, records, chosen["skip_copies"])
    if chosen["recipe"] == "fitted":
        chosen = _fitted(chosen, start, records, pace)
    else:
        threshold = 0.0 if any(task.version_2_with_negative for task in records.tasks) else None
        chosen = _with_defaults(chosen, **_GOOGLE, null_score_diff_threshold=threshold)
    has_dev = (task for task in records.tasks if records.has("dev", task))
    if chosen.get("correct_priors") and not any(
        (task.kind == "classification") for task in has_dev
    ):
        raise TfbertError("--correct_priors needs a task with classes and a dev split. Drop it.")
    trained = _trained(chosen.get("frozen_layers"), start.encoder.num_hidden_layers)
    return FinetuningPlan(**_fields(settings, chosen, start, records, pace), trained=trained)


def pretraining_plan(
    settings: PretrainSettings, start: Model, records: RecordSet
) -> PretrainingPlan:
    size = start.encoder.num_hidden_layers * start.encoder.hidden_size
    rate = next(rate for most, rate in _PRETRAINING_RATES if size <= most)
    pace = pace_of(settings, records, skip_copies=False)
    # The records hold `dupe_factor` passes already.
    epochs = min(_MOST_PRETRAINING_EPOCHS, _ENOUGH_PRETRAINING_STEPS / pace.epoch_steps)
    rate = max(rate, _RATE_FROM_SCRATCH) if settings.from_scratch else rate
    chosen = _stated(settings, Plan)
    chosen = _with_defaults(chosen, learning_rate=rate, num_train_epochs=max(1, epochs))
    if "eval_steps" not in chosen:
        # Train on at least twice the dev set's size between scores, so that scoring stays cheap.
        least = max(total_steps(chosen, pace) / _MOST_EVALUATIONS, 2 * _dev_steps(records, pace))
        chosen["eval_steps"] = math.ceil(max(min(pace.epoch_steps, _MOST_STEPS_UNSCORED), least))
    if settings.task_adaptation:
        chosen["trained"] = (
            EMBEDDINGS_PREFIX,
            LINEAR_MLM_SCOPE if settings.mlm_head == "linear" else MLM_SCOPE,
        )
    return PretrainingPlan(**_fields(settings, chosen, start, records, pace))


def _fitted(chosen: Chosen, start: Model, records: RecordSet, pace: Pace) -> Chosen:
    kinds, train = {task: kind_of(task) for task in records.tasks}, records.splits["train"]
    classes = [len(_class_counts(task, records)) for task in kinds]
    has_many_rows = sum(pace.rows.values()) >= _MANY_ROWS
    earlier = {task.name for task in start.tasks}
    heads = [kind.build_head_config(task, train[task.name].labels) for task, kind in kinds.items()]
    is_wide = min((h.outputs for h in heads if not h.per_token), default=0) > _MANY_CLASSES
    reads_pooler = chosen.get("pooling", "pooler") == "pooler" and start.encoder.pooler == "tanh"
    can_fit = chosen.get("head", "linear") == "linear" and any(map(can_probe, kinds))

    size, rate, head_rate, enough_steps = rates_by_size(start.encoder)
    if size == _BY_SIZE[0][0] and min(classes) > 1 and not has_many_rows:
        rate *= _SMALLEST_FOR_CLASSES
    if earlier >= {task.name for task in kinds}:
        rate, head_rate = rate * _SLOWER_WHEN_TRAINED, head_rate * _SLOWER_WHEN_TRAINED

    fit_rows = min(max(_FIT_ROWS, _FIT_ROWS_A_CLASS * max(classes)), _MOST_FIT_ROWS)
    enough = enough_steps * max(kind.steps_factor for kind in kinds.values())

    epochs = max(recipe_epochs(records, pace), min(_MOST_EPOCHS, enough / pace.epoch_steps))
    chosen = _with_defaults(
        chosen,
        learning_rate=float(f"{rate:.2g}"),
        head_learning_rate=float(f"{head_rate:.2g}"),
        num_train_epochs=epochs,
        head_fit_rows=fit_rows if can_fit else 0,
        patience=0 if chosen.keys() & _LENGTHS else _PATIENCE,
        ngrams=True,
        dropout=0.0,
        # NSP has taught the pooler to keep little, and many classes need much.
        reset_pooler=is_wide and reads_pooler and not earlier,
    )
    steps = total_steps(chosen, pace)
    scores = max(1, min(_EVALUATIONS, int(steps / max(4 * _dev_steps(records, pace), 1))))
    return _with_defaults(chosen, eval_steps=math.ceil(steps / scores))


def _without_labels(chosen: Chosen, records: RecordSet, earlier: Model) -> Chosen:
    """There is nothing to take steps on, so all is in the fit of a new linear head."""
    chosen = _with_defaults(chosen, num_train_steps=0, pooling="mean", ngrams=False, head="linear")
    needed = {"num_train_steps": 0, "ngrams": False, "recipe": "fitted", "head": "linear"}
    wrong = [name for name, value in needed.items() if chosen.get(name) != value]
    if wrong := wrong + ["head_fit_rows"] * (chosen.get("head_fit_rows") == 0):
        flag = "num_train_epochs" if "num_train_epochs" in chosen else wrong[0]
        raise TfbertError(f"Without labels, only a linear head is fitted. Drop --{flag}.")
    if records.tasks[1:] or records.tasks[0].name in (task.name for task in earlier.tasks):
        raise TfbertError("A task without labels trains by itself, from a model that lacks it.")
    return chosen


def _stated(settings: TrainingSettings, plan: type[Plan]) -> Chosen:
    names = {each.name for each in fields(plan)} | _LENGTHS
    return {k: v for k, v in vars(settings).items() if k in names and v is not None}


def _with_defaults(chosen: Chosen, **defaults: Any) -> Chosen:
    """Epochs and steps say one thing, so either keeps the other's default out."""
    taken = _LENGTHS if chosen.keys() & _LENGTHS else ()
    return {k: v for k, v in defaults.items() if v is not None and k not in taken} | chosen


def _fields(
    settings: TrainingSettings, chosen: Chosen, start: Model, records: RecordSet, pace: Pace
) -> Chosen:
    """Those of a plan, once the records are known to fit the model."""
    length, positions = records.layout.max_seq_length, start.encoder.max_position_embeddings
    if settings.max_seq_length not in (None, length):
        raise TfbertError(
            f"--max_seq_length is {settings.max_seq_length}, but {records.path} has length "
            f"{length}. Drop the flag, or give it to make_records."
        )
    if length > positions:
        raise TfbertError(
            f"{records.path} has length {length}, but the model has only {positions} positions. "
            f"Run make_records again with --max_seq_length {positions} or less."
        )
    encoder = start.encoder
    if (rate := chosen.get("dropout")) is not None:
        encoder = replace(encoder, hidden_dropout_prob=rate, attention_probs_dropout_prob=rate)
    rest = {"settings": settings, "encoder": encoder, "work": workload(records), "pace": pace}
    flags = {name: value for name, value in chosen.items() if name not in _LENGTHS}
    return flags | rest | {"num_train_steps": total_steps(chosen, pace)}


def total_steps(chosen: Mapping[str, Any], pace: Pace) -> int:
    if (steps := chosen.get("num_train_steps")) is not None:
        return steps
    return max(1, int(pace.epoch_steps * chosen["num_train_epochs"] + 1e-9))


def _dev_steps(records: RecordSet, pace: Pace) -> float:
    return sum(map(len, records.splits["dev"].values())) / sum(pace.step_rows.values())


def _hint_at_pooling(start: Model) -> None:
    with suppress(UnreachableError):
        if (sentences := fetch_sentence_model(start)) and (pooling := sentences.pooling):
            say(
                f"{start.name} was trained for {pooling} pooling, and should do better with "
                f"--pooling {pooling}. The default is the pooler, which every export can hold."
            )


def _trained(frozen_layers: int | None, layers: int) -> tuple[str, ...]:
    if (frozen_layers or 0) > layers:
        raise TfbertError(f"--frozen_layers is {frozen_layers}, but the model has {layers}.")
    if not frozen_layers:
        return ("",)
    return (
        HEADS_PREFIX,
        POOLER_SCOPE,
        *(f"{get_block_scope(index)}/" for index in range(frozen_layers, layers)),
    )


def recipe_epochs(records: RecordSet, pace: Pace) -> float:
    """The more a label says, the longer it takes to learn, and the later it is overfitted."""
    if sum(pace.rows.values()) >= _MANY_ROWS:
        return _LEAST_EPOCHS
    bits = max(math.log2(len(_class_counts(task, records))) for task in records.tasks)
    return max(_LEAST_EPOCHS, 1 + _EPOCHS_A_BIT * bits, *(kind_of(t).epochs for t in records.tasks))


def has_many_classes(records: RecordSet) -> bool:
    return all(len(_class_counts(task, records)) > _MANY_CLASSES for task in records.tasks)


def rates_by_size(config: BertConfig) -> tuple[float, float, float, int]:
    return next(row for row in _BY_SIZE if config.num_hidden_layers * config.hidden_size <= row[0])


def _class_counts(task: Task, records: RecordSet) -> np.ndarray:
    counts = np.bincount(kind_of(task).get_class_ids(records.train(task).labels))
    return counts[counts > 0]
