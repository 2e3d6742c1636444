"""The model that a run trains, and its first weights: carried over, new, and pruned."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from tfbert.data.record_set import RecordSet
from tfbert.io.console import say
from tfbert.kinds import kind_of
from tfbert.models.load import Model, check_nsp, limits_of
from tfbert.pretrained.weights import (
    ENCODER,
    HEADS,
    KEPT_WORDS,
    MLM,
    NSP,
    POOLER,
    WORDS,
    Weights,
    head_output,
    model_shapes,
    new_weights,
)
from tfbert.runtime.cells import Arrays
from tfbert.runtime.config import ModelConfig, Task
from tfbert.runtime.errors import TfbertError
from tfbert.training.plan import FinetuningPlan, PretrainingPlan
from tfbert.training.studies import with_study_inputs

_PARTS = {WORDS: "the encoder", POOLER: "the pooler", MLM: "the MLM head", NSP: "the NSP head"}

LEAST_UNUSED = 1000  # rows, for it to be worth the while


def pretraining_model(
    plan: PretrainingPlan, start: Model, records: RecordSet
) -> tuple[ModelConfig, Weights]:
    settings, train = plan.settings, records.splits["train"].values()
    stored = max(each.predictions for each in train)
    if settings.max_predictions_per_seq not in (None, stored):
        raise TfbertError(
            f"--max_predictions_per_seq is {settings.max_predictions_per_seq}, but {records.path} "
            f"has {stored}. Drop the flag, or give it to make_records."
        )
    if nsp := all(each.labels.min() >= 0 for each in train) and not settings.task_adaptation:
        check_nsp(limits_of(start.config), records.vocabulary, "Make the records again with")
    mlm: Literal["tied", "linear"] = "linear" if settings.mlm_head == "linear" else "tied"
    model = ModelConfig(plan.encoder, (), mlm=mlm, nsp=nsp)
    return carried_over(start, model, (), settings.random_seed)


def finetuning_model(
    plan: FinetuningPlan, start: Model, records: RecordSet
) -> tuple[ModelConfig, Weights]:
    train, seed = records.splits["train"], plan.settings.random_seed
    heads = tuple(kind_of(task).head(task, train[task.name].labels) for task in records.tasks)
    model = ModelConfig(plan.encoder, heads, plan.pooling, head_kind=plan.head)
    # A fitted head's weights are large, and would magnify the noise.
    if plan.dropout is not None or plan.head_fit_rows:
        model = replace(model, head_dropout=plan.dropout or 0.0)
    model, weights = carried_over(start, model, records.tasks, seed, plan.recipe == "fitted")
    if plan.reset_pooler:
        plain = _plain_pooler(plan.encoder.hidden_size)
        weights |= {name: value for name, value in plain.items() if name in weights}
    return with_study_inputs(model, weights, plan, records)


def _plain_pooler(width: int) -> Arrays:
    """Halved, most values stay where tanh is nearly straight."""
    kernel, bias = np.eye(width, dtype=np.float32) / 2, np.zeros(width, np.float32)
    return {f"{POOLER}/kernel": kernel, f"{POOLER}/bias": bias}


def with_hub_head_for(start: Model, tasks: Sequence[Task]) -> Model:
    """A hub's head has no task name. It serves the first task that shares answers with it."""
    run = start.run
    if not (run.source and run.tasks):
        return start
    [theirs], [head] = run.tasks, run.model.heads
    weights = dict(start.weights)
    values = list(map(weights.pop, head_output(theirs.name)))
    for task in tasks:
        if kind_of(task) is kind_of(theirs) and kind_of(task).shared_outputs(theirs, task):
            model = replace(run.model, heads=(replace(head, task=task.name),))
            run = replace(run, model=model, tasks=(replace(theirs, name=task.name),))
            weights |= zip(head_output(task.name), values, strict=True)
            return replace(start, run=run, weights=weights)
    say(f"Left out the head of {start.name}, whose answers no task here has.")
    return replace(start, run=replace(run, tasks=()), weights=weights)


def carried_over(
    start: Model, model: ModelConfig, tasks: Sequence[Task], seed: int, in_part: bool = False
) -> tuple[ModelConfig, Arrays]:
    """The model with any heads that carry over, and all of its first weights.

    With `in_part`, so does a head that has only some of its task's outputs.
    """
    shared = {t.name: found for t in tasks if (found := known_outputs(start, model, t, in_part))}
    heads = tuple(
        replace(start.run.model.head(h.task), outputs=h.outputs) if h.task in shared else h
        for h in model.heads
    )
    model = replace(model, heads=heads)
    shapes, weights = model_shapes(model), {}
    # A part stays even where nothing reads it, for the runs that start from this one. Only
    # fine-tuning drops the pretraining heads, which no longer fit the encoder after it.
    for name, value in start.weights.items():
        is_carried = name in shapes and name.split("/")[1] in shared
        if is_carried if name.startswith(HEADS) else model.mlm or name.startswith(ENCODER):
            weights[name] = value
    for head in (head for head in heads if head.task in shared):
        for name in head_output(head.task):
            weights[name] = _rearranged(weights[name], shared[head.task], head.outputs)

    new = {name: shape for name, shape in shapes.items() if name not in weights}
    parts = list({words: None for at, words in _PARTS.items() for k in new if k.startswith(at)})
    parts += ["a linear MLM head"] if model.mlm == "linear" else []
    parts += [f"the head of the {Task(h.task).title}" for h in heads if h.task not in shared]
    carried = [
        f"the {Task(head.task).title}"
        + (f" ({count} of its {head.outputs} outputs)" if count < head.outputs else "")
        for head in heads
        if (count := len(shared.get(head.task, ())))
    ]
    rest = f" Carried over: the head of {', '.join(carried)}." if carried else ""
    say(f"New weights: {', '.join(parts) or 'none'}.{rest}")
    return model, weights | new_weights(new, model.encoder, seed)


def known_outputs(start: Model, model: ModelConfig, task: Task, in_part: bool) -> dict[int, int]:
    """For each output that the earlier run gives from the same vector, its place there."""
    before, outputs = start.run.model, model.head(task.name).outputs
    if (before.pooling, before.head_kind) != (model.pooling, model.head_kind):
        return {}
    for earlier in start.run.tasks:
        if earlier.has_same_answers(task):
            return {index: index for index in range(outputs)}
        if earlier.name == task.name and kind_of(earlier) is kind_of(task):
            shared = kind_of(task).shared_outputs(earlier, task)
            # A hub's head may have the same classes, in another order.
            return shared if in_part or (earlier.is_imported and len(shared) == outputs) else {}
    return {}


def _rearranged(values: np.ndarray, places: dict[int, int], outputs: int) -> np.ndarray:
    """A new output starts as the mean of the old ones, so it is never the largest."""
    result = np.repeat(values.mean(axis=-1, keepdims=True), outputs, axis=-1)
    result[..., list(places)] = values[..., list(places.values())]
    return result


# --- Vocabulary pruning. The rows of the table of words that no record uses would get no gradient,
# and yet cost the most of each step's update. All that happens to them is weight decay, which
# scales them alike. So one row stands in for them all, and the result is that of the whole table.


def pruned(
    weights: Weights, model: ModelConfig, *record_sets: RecordSet, other_ids: Sequence[int] = ()
) -> Weights:
    """Keeps the rows of the embedding matrix that the records use, and those of `other_ids`."""
    table = weights[WORDS]
    splits = (split for records in record_sets for split in records.splits.values())
    used = [part.used_ids for split in splits for part in split.values()]
    kept = np.unique(np.concatenate([*used, [0, *model.added_ids, *other_ids]])).astype(int)
    if len(unused := np.setdiff1d(np.arange(len(table)), kept)) < LEAST_UNUSED:
        return weights
    rows, ids = np.vstack([table[kept], _stand_in(table)]), np.r_[kept, unused[0]]
    return {**weights, WORDS: rows, KEPT_WORDS: ids.astype(np.float32)}


def unpruned(weights: Weights, table: np.ndarray) -> Weights:
    """With the whole `table` again. The result is written into it, which spares a copy."""
    if KEPT_WORDS not in weights:
        return weights
    whole, rest = np.require(table, requirements="W"), dict(weights)
    whole *= np.mean(rest[WORDS][-1] / _stand_in(table))
    whole[rest.pop(KEPT_WORDS)[:-1].astype(int)] = rest[WORDS][:-1]
    return rest | {WORDS: whole}


def _stand_in(table: np.ndarray) -> np.ndarray:
    """Its values differ, so that their rounding errors cancel."""
    return np.linspace(1, 2, table.shape[1], dtype=np.float32)
