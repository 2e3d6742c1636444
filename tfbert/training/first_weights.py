"""The model that a run trains, and its first weights: some are carried over, and the rest new."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from tfbert.data.records.record_set import RecordSet
from tfbert.io.console import say
from tfbert.kinds import kind_of
from tfbert.models.limits import check_nsp, find_limits
from tfbert.models.model import Model, Pretrained
from tfbert.pretrained.names import (
    ENCODER_PREFIX,
    HEADS_PREFIX,
    MLM_SCOPE,
    NSP_SCOPE,
    POOLER_SCOPE,
    WORD_EMBEDDINGS,
    get_head_output_names,
)
from tfbert.pretrained.shapes import list_model_shapes
from tfbert.pretrained.weights import Weights, initialize_weights
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.model_config import ModelConfig
from tfbert.runtime.task import Task
from tfbert.runtime.trained_task import TrainedTask
from tfbert.training.plan import FinetuningPlan, PretrainingPlan
from tfbert.training.studies.task_prefixes import apply_task_prefixes

# How a message names a part of the model, by how the names of its weights start.
_PART_TITLES = {
    WORD_EMBEDDINGS: "the encoder",
    POOLER_SCOPE: "the pooler",
    MLM_SCOPE: "the MLM head",
    NSP_SCOPE: "the NSP head",
}

OutputMatches = dict[int, int]  # from a task's outputs to the same ones of an earlier head


def build_pretraining_model(plan: PretrainingPlan, start: Model, records: RecordSet) -> Model:
    """Returns the encoder of `start` with an MLM head, and an NSP head if the records are pairs."""
    settings = plan.settings
    train_parts = records.splits["train"].values()
    stored_predictions = max(part.predictions for part in train_parts)
    if settings.max_predictions_per_seq not in (None, stored_predictions):
        raise TfbertError(
            f"--max_predictions_per_seq is {settings.max_predictions_per_seq}, but {records.path} "
            f"has {stored_predictions}. Drop the flag, or give it to make_records."
        )
    has_nsp_labels = all(part.labels.min() >= 0 for part in train_parts)
    trains_nsp = has_nsp_labels and not settings.task_adaptation
    if trains_nsp:
        check_nsp(find_limits(start.encoder), records.vocabulary, "Make the records again with")

    mlm: Literal["tied", "linear"] = "linear" if settings.mlm_head == "linear" else "tied"
    config = ModelConfig(plan.encoder, heads=(), mlm=mlm, nsp=trains_nsp)
    config, weights = carry_over(start, config, tasks=(), seed=settings.random_seed)
    return _assemble(start, config, weights, records, tasks=())


def build_finetuning_model(plan: FinetuningPlan, start: Model, records: RecordSet) -> Model:
    """Returns the encoder of `start` with a head for each task of the records."""
    heads = tuple(
        kind_of(task).build_head_config(task, records.train(task).labels) for task in records.tasks
    )
    config = ModelConfig(plan.encoder, heads, pooling=plan.pooling, head_kind=plan.head)
    if plan.dropout is not None:
        config = replace(config, head_dropout=plan.dropout or 0.0)
    elif plan.head_fit_rows:  # a linear probe's weights are large, and would magnify the noise
        config = replace(config, head_dropout=0.0)

    config, weights = carry_over(
        start,
        config,
        tasks=records.tasks,
        seed=plan.settings.random_seed,
        in_part=plan.recipe == "fitted",
    )
    if plan.reset_pooler:
        for name, values in _make_plain_pooler(plan.encoder.hidden_size).items():
            if name in weights:
                weights[name] = values
    config, first_weights = apply_task_prefixes(config, weights, plan, records)
    return _assemble(start, config, first_weights, records, tasks=records.tasks)


def _assemble(
    start: Model, config: ModelConfig, weights: Weights, records: RecordSet, tasks: Sequence[Task]
) -> Model:
    return Model(
        name=start.name,
        config=config,
        vocabulary=records.vocabulary,
        layout=records.layout,
        weights=weights,
        trained_tasks=tuple(TrainedTask(task) for task in tasks),
    )


def _make_plain_pooler(width: int) -> Arrays:
    """Returns a pooler that halves its input, so most values stay where tanh is nearly straight."""
    return {
        f"{POOLER_SCOPE}/kernel": np.eye(width, dtype=np.float32) / 2,
        f"{POOLER_SCOPE}/bias": np.zeros(width, np.float32),
    }


def assign_hub_head(start: Model, tasks: Sequence[Task]) -> Model:
    """Gives a hub model's head the name of the first task that shares outputs with it.

    Such a head has no task name of its own. If no task suits it, it is dropped.
    """
    if not (isinstance(start.source, Pretrained) and start.tasks):
        return start
    [hub_task] = start.tasks
    [hub_head] = start.config.heads
    weights = dict(start.weights)
    head_weights = [weights.pop(name) for name in get_head_output_names(hub_task.name)]
    for task in tasks:
        if task.kind == hub_task.kind and kind_of(task).match_outputs(hub_task, task):
            weights.update(zip(get_head_output_names(task.name), head_weights, strict=True))
            return replace(
                start,
                config=replace(start.config, heads=(replace(hub_head, task=task.name),)),
                trained_tasks=(TrainedTask(replace(hub_task, name=task.name)),),
                weights=weights,
            )
    say(f"Left out the head of {start.name}, whose outputs suit no task here.")
    return replace(start, trained_tasks=(), weights=weights)


def carry_over(
    start: Model, config: ModelConfig, tasks: Sequence[Task], seed: int, in_part: bool = False
) -> tuple[ModelConfig, Arrays]:
    """Returns the config with any heads that carry over from `start`, and all first weights.

    With `in_part`, a head also carries over if it has only some of its task's outputs.
    """
    matches = {}
    for task in tasks:
        task_matches = match_earlier_outputs(start, config, task, in_part=in_part)
        if task_matches:
            matches[task.name] = task_matches
    heads = []
    for head in config.heads:
        if head.task in matches:  # it keeps the centre and the scale that its weights suit
            head = replace(start.config.head(head.task), outputs=head.outputs)
        heads.append(head)
    config = replace(config, heads=tuple(heads))

    shapes = list_model_shapes(config)
    weights = {}
    for name, values in start.weights.items():
        if name.startswith(HEADS_PREFIX):
            task_name = name.split("/")[1]
            keep = name in shapes and task_name in matches
        else:
            # A part stays even where nothing reads it, for the runs that start from this one. Only
            # fine-tuning drops the pretraining heads, which no longer fit the encoder after it.
            keep = bool(config.mlm) or name.startswith(ENCODER_PREFIX)
        if keep:
            weights[name] = values
    for task_name, task_matches in matches.items():
        for name in get_head_output_names(task_name):
            outputs = config.head(task_name).outputs
            weights[name] = _rearrange_outputs(weights[name], task_matches, outputs)

    new_shapes = {name: shape for name, shape in shapes.items() if name not in weights}
    say(_describe_first_weights(config, list(new_shapes), matches))
    return config, weights | initialize_weights(new_shapes, config.encoder, seed)


def match_earlier_outputs(
    start: Model, config: ModelConfig, task: Task, *, in_part: bool
) -> OutputMatches:
    """Finds those of the task's outputs that a head of `start` gives, from the same vector."""
    reads_same_vector = (
        start.config.pooling == config.pooling and start.config.head_kind == config.head_kind
    )
    if not reads_same_vector:
        return {}
    output_count = config.head(task.name).outputs
    for earlier in start.tasks:
        if earlier.has_same_outputs(task):
            return {index: index for index in range(output_count)}
        if earlier.name == task.name and earlier.kind == task.kind:
            matches = kind_of(task).match_outputs(earlier, task)
            # A hub's head may have the same classes, in another order.
            is_reordered = earlier.is_imported and len(matches) == output_count
            return matches if in_part or is_reordered else {}
    return {}


def _rearrange_outputs(values: np.ndarray, matches: OutputMatches, count: int) -> np.ndarray:
    """Reorders a head's outputs. A new one is the mean of the old, so it is never the largest."""
    result = np.repeat(values.mean(axis=-1, keepdims=True), count, axis=-1)
    result[..., list(matches)] = values[..., list(matches.values())]
    return result


def _describe_first_weights(
    config: ModelConfig, new_names: Sequence[str], matches: Mapping[str, OutputMatches]
) -> str:
    new_parts = [
        title
        for prefix, title in _PART_TITLES.items()
        if any(name.startswith(prefix) for name in new_names)
    ]
    if config.mlm == "linear":
        new_parts.append("a linear MLM head")
    carried_heads = []
    for head in config.heads:
        title = f"the {Task(head.task).title}"
        count = len(matches.get(head.task, ()))
        if count == 0:
            new_parts.append(f"the head of {title}")
        elif count < head.outputs:
            carried_heads.append(f"{title} ({count} of its {head.outputs} outputs)")
        else:
            carried_heads.append(title)

    message = f"New weights: {', '.join(new_parts) or 'none'}."
    if carried_heads:
        message += f" Carried over: the head of {', '.join(carried_heads)}."
    return message
