"""The defaults of fine-tuning: Google's, or those that fit the model and the data.

docs/recipe.md has the rules in words, and the data sets that they were settled on.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tfbert.configs.model import BertConfig
from tfbert.console import say
from tfbert.kinds import kind_of
from tfbert.pretrained.hub_files import UnreachableError
from tfbert.records.record_set import RecordSet
from tfbert.runs.start import Start
from tfbert.settings.training import F, recipe_of
from tfbert.tasks import Task
from tfbert.training.plan import pace_of, total_steps, with_length

_GOOGLE_RATE, _GOOGLE_EPOCHS = 5e-5, 3
_PLAIN = {
    **{"pooling": "pooler", "head": "linear", "head_fit_rows": 0, "patience": 0},
    **{"reset_pooler": False, "token_dropout": 0.0},
    **dict.fromkeys(("calibrate", "correct_priors", "skip_copies", "average_weights"), False),
}
# Up to this many layers times width: the peak rates of the encoder and of the heads, and the
# steps that a small table gets. Without bias correction, Adam's first few hundred steps are several
# times their rate, which a strong encoder does not bear.
_BY_SIZE = (
    (2 * 128, 3e-4, 3e-3, 300),
    (4 * 256, 1e-4, 1e-3, 200),
    (12 * 384, 4e-5, 5e-4, 100),
    (math.inf, 2e-5, 5e-4, 100),
)
_MANY_CLASSES, _FASTER_FOR_MANY, _EPOCHS_FOR_MANY, _TOKEN_DROPOUT = 10, 5 / 3, 8, 0.15
_LEAST_EPOCHS, _EPOCHS_A_BIT, _MANY_ROWS = 2, 0.7, 50_000
_SLOWER_WHEN_TRAINED = 1 / 3
_FIT_ROWS, _FIT_ROWS_A_CLASS, _MOST_FIT_ROWS = 4096, 128, 16_384
_PATIENCE, _EVALUATIONS = 3, 6
_MOST_EPOCHS = 15


def with_recipe(
    settings: F,
    start: Start,
    records: RecordSet,
    unfinished: Mapping[str, Any] | None = None,
) -> F:
    """Fills in what the user left open. `unfinished` are the settings of a run to resume."""
    if unfinished and not unfinished.get("recipe") and not settings.recipe:
        return _as_in_release_1(settings, unfinished)
    settings = filled(as_begun(settings, unfinished), recipe=recipe_of(settings))
    if start.run and start.run.tasks:
        settings = filled(settings, pooling=start.run.model.pooling, head=start.run.model.head_kind)
    elif not settings.pooling and records.pools and (own := _own_pooling(start)):
        say(
            f"{start.name} was trained for {own} pooling, and should do better with "
            f"--pooling {own}. The default is the pooler, which every export can hold."
        )
    if settings.recipe == "google":
        # Google's script scores only its last weights.
        plain = filled(settings, **_PLAIN, eval_steps=0)
        if any(task.version_2_with_negative for task in records.tasks):
            plain = filled(plain, null_score_diff_threshold=0.0)
        return with_length(plain, _GOOGLE_RATE, _GOOGLE_EPOCHS)
    return _fitted(settings, start, records)


def _own_pooling(start: Start) -> str | None:
    try:
        sentences = start.sentence_model()
    except UnreachableError:  # it is only for a hint
        return None
    return sentences.pooling if sentences else None


def _fitted(settings: F, start: Start, records: RecordSet) -> F:
    has_length = settings.num_train_epochs is not None or settings.num_train_steps is not None
    counts = {task: _class_counts(task, records) for task in records.tasks}
    classes, config = max(map(len, counts.values())), start.bert.config
    has_many = has_many_classes(records)
    earlier = {task.name for task in start.run.tasks} if start.run else set()
    train = records.splits["train"]
    heads = [kind_of(task).head(task, train[task.name].labels) for task in records.tasks]
    is_wide = min((h.outputs for h in heads if not h.per_token), default=0) > _MANY_CLASSES
    can_fit = any(kind_of(task).fit_head for task in records.tasks)
    settings = filled(settings, pooling="pooler", head="linear", skip_copies=True)
    settings = filled(
        settings,
        head_fit_rows=fit_rows(classes) if settings.head == "linear" and can_fit else 0,
        patience=0 if has_length else _PATIENCE,
        average_weights=True,
        dropout=0.0,
        # NSP has taught the pooler to keep little, and many classes need much.
        reset_pooler=is_wide
        and not earlier
        and settings.pooling == "pooler"
        and config.pooler == "tanh",
        # Many classes each hang on a few words. With few classes, it only slowed the learning.
        token_dropout=_TOKEN_DROPOUT if has_many else 0.0,
    )
    _, rate, head_rate, enough_steps = _by_size(config)
    pace = pace_of(settings, records)
    rate *= _FASTER_FOR_MANY if has_many else 1
    if earlier >= {task.name for task in records.tasks}:
        rate, head_rate = rate * _SLOWER_WHEN_TRAINED, head_rate * _SLOWER_WHEN_TRAINED
    rate, head_rate = (float(f"{each:.2g}") for each in (rate, head_rate))
    # The more a label says, the longer it takes to learn, and the later it is overfitted.
    epochs = max(_LEAST_EPOCHS, 1 + _EPOCHS_A_BIT * math.log2(min(classes, _MANY_CLASSES)))
    epochs = _EPOCHS_FOR_MANY if has_many else max(epochs, *_own(records, "epochs"))
    epochs = _LEAST_EPOCHS if sum(pace.rows.values()) >= _MANY_ROWS else epochs
    epochs = max(
        epochs, min(_MOST_EPOCHS, enough_steps * max(_own(records, "steps")) / pace.epoch_steps)
    )
    settings = with_length(settings, rate, epochs)
    dev_steps = sum(map(len, records.splits["dev"].values())) / sum(pace.step_rows.values())
    steps = total_steps(settings, pace)
    scores = max(1, min(_EVALUATIONS, int(steps / max(4 * dev_steps, 1))))
    return filled(settings, head_learning_rate=head_rate, eval_steps=math.ceil(steps / scores))


def has_many_classes(records: RecordSet) -> bool:
    return all(len(_class_counts(task, records)) > _MANY_CLASSES for task in records.tasks)


def _by_size(config: BertConfig) -> tuple[float, float, float, int]:
    return next(row for row in _BY_SIZE if config.num_hidden_layers * config.hidden_size <= row[0])


def rates_for(config: BertConfig) -> tuple[float, float]:
    """The peak rates of the encoder and of the heads."""
    return _by_size(config)[1:3]


def _own(records: RecordSet, name: str) -> list[float]:
    return [kind_of(task).RECIPE.get(name, 1) for task in records.tasks]


def fit_rows(classes: int) -> int:
    return min(max(_FIT_ROWS, _FIT_ROWS_A_CLASS * classes), _MOST_FIT_ROWS)


def _class_counts(task: Task, records: RecordSet) -> np.ndarray:
    counts = np.bincount(kind_of(task).class_ids(records.splits["train"][task.name].labels))
    return counts[counts > 0]


def as_begun(settings: F, unfinished: Mapping[str, Any] | None) -> F:
    """A run of release 2 has values where the recipe now leaves these open, and keeps them."""
    return filled(
        settings, **{k: (unfinished or {}).get(k) for k in ("calibrate", "correct_priors")}
    )


def _as_in_release_1(settings: F, stored: Mapping[str, Any]) -> F:
    """Such a run has no recipe, and ends as it would have ended."""
    names = ["learning_rate", "eval_steps"]
    names += [] if settings.num_train_epochs else ["num_train_steps"]
    own = {name: stored.get(name) for name in names}
    return filled(settings, **_PLAIN | {"average_weights": True}, **own)


def filled(settings: F, **defaults: Any) -> F:
    return replace(settings, **{k: v for k, v in defaults.items() if getattr(settings, k) is None})
