"""The two studies' methods, which a run has only by their flags. See docs/multitask.md.

The main path calls the first three functions, and knows nothing else of task prefixes, weights
for the tasks' losses, or SMART.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from tfbert.data.records.record_set import RecordSet
from tfbert.io.console import say
from tfbert.kinds import kind_of
from tfbert.models.model import Model
from tfbert.models.multitask_model import MultitaskModel
from tfbert.models.random_numbers import draw_normal
from tfbert.models.tensors import ACTIVE_MATMUL, DEFAULT_MATMUL, Tensor, using_matmul
from tfbert.pretrained.names import WORD_EMBEDDINGS, get_head_scope
from tfbert.pretrained.weights import Weights, initialize_weights
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.errors import TfbertError, listing
from tfbert.runtime.model_config import ModelConfig
from tfbert.runtime.task import Task
from tfbert.runtime.tokenizer import build_tokenizer
from tfbert.runtime.vocabulary import Vocabulary
from tfbert.settings.finetune import FinetuneSettings
from tfbert.training.losses import Batch, ByName, Loss, MultitaskObjective
from tfbert.training.plan import FinetuningPlan

# The authors' noise only starts an ascent. By itself it is far too small to have an effect.
_SMART_NOISE = {"adversarial": 1e-5, "random": 0.1}


def study_defaults(
    settings: FinetuneSettings, earlier: Model, tasks: Sequence[Task]
) -> dict[str, Any]:
    """Returns the defaults of the studies' flags, for a run that starts from `earlier`."""
    defaults: dict[str, Any] = {"smart_noise": _SMART_NOISE.get(settings.smart)}
    # A head that carries over has only ever read its texts behind its prefix.
    earlier_names = {task.name for task in earlier.tasks}
    if earlier.run and any(task.name in earlier_names for task in tasks):
        defaults["task_prefix"] = earlier.run.settings.get("task_prefix")
    return defaults


def with_study_inputs(
    model: ModelConfig, weights: Weights, plan: FinetuningPlan, records: RecordSet
) -> tuple[ModelConfig, Weights]:
    """Gives each task of the model the prefix that the plan asks for, or none."""
    takers = [task for task in records.tasks if not model.head(task.name).per_token]
    if plan.task_prefix != "none" and len(takers) < len(model.heads):
        say("A task that reads every token gets no prefix, which would move its labels.")
    if plan.task_prefix == "token":
        return _with_new_tokens(model, weights, len(records.vocabulary), plan.settings.random_seed)
    has_words = plan.task_prefix == "word" and takers
    words = _prefix_words(takers, records.vocabulary) if has_words else {}
    heads = tuple(replace(head, prefix_id=words.get(head.task)) for head in model.heads)
    return replace(model, heads=heads), weights


def with_study_losses(
    objective: MultitaskObjective, plan: FinetuningPlan, tasks: Sequence[Task]
) -> MultitaskObjective:
    settings, terms = plan.settings, objective.terms
    if plan.smart_noise:
        step = settings.smart_step if settings.smart == "adversarial" else None
        divergences = {t.name: kind_of(t).divergence or t.smart_divergence for t in tasks}
        terms += (Smart(settings.smart_weight, plan.smart_noise, step, divergences),)
    if settings.loss_weighting == "uncertainty":
        return UncertaintyWeights(terms, [task.name for task in tasks])
    weights = {t.name: t.weight if settings.loss_weighting == "fixed" else 1.0 for t in tasks}
    if unknown := [task for task in settings.task_weights or {} if task not in weights]:
        raise TfbertError(
            f"--task_weights names {unknown[0]!r}, but the tasks are {listing(weights, 50)}."
        )
    return FixedWeights(terms, weights | (settings.task_weights or {}))


# --- Task prefixes


def _prefix_words(tasks: Sequence[Task], vocabulary: Vocabulary) -> dict[str, int]:
    """A prefix is one token, so a word of several pieces gives its first."""
    pieces = build_tokenizer(vocabulary)([task.prefix or task.name for task in tasks]).to_list()
    unknown = vocabulary.unknown_id
    ids = {task.name: (each or [unknown])[0] for task, each in zip(tasks, pieces, strict=True)}
    shown = listing(f"{vocabulary.tokens[index]!r} for {task}" for task, index in ids.items())
    if len(set(ids.values()) - {unknown}) < len(ids):
        raise TfbertError(
            f"Each task needs a known word of its own as its prefix, but they are {shown}. "
            "Set `prefix` in the task file and make the records again, or use --task_prefix token."
        )
    say(f"Prefixes: {shown}.")
    return ids


def _with_new_tokens(
    model: ModelConfig, weights: Weights, known: int, seed: int
) -> tuple[ModelConfig, Weights]:
    """New rows of the embedding table, past the vocabulary, so that no text can spell them."""
    rows, heads = [weights[WORD_EMBEDDINGS]], []
    for head in model.heads:
        is_new = head.prefix_id is None or head.prefix_id < known  # else an earlier run trained one
        if is_new and not head.per_token:
            head = replace(head, prefix_id=sum(map(len, rows)))
            shapes = {f"prefix/{head.task}": (1, model.encoder.hidden_size)}
            rows += initialize_weights(shapes, model.encoder, seed).values()
        heads.append(head)
    table = np.concatenate(rows)
    config = replace(model.encoder, vocab_size=len(table))
    return replace(model, encoder=config, heads=tuple(heads)), {**weights, WORD_EMBEDDINGS: table}


# --- Weights for the tasks' losses


@dataclass(frozen=True)
class FixedWeights(MultitaskObjective):
    weights: Mapping[str, float]

    def weighted(self, task: str, loss: Tensor, learned: ByName, shards: int) -> Loss:
        return Loss(self.weights[task] * loss, {}, {})


@dataclass(frozen=True)
class UncertaintyWeights(MultitaskObjective):
    """Kendall et al. (2018): L / (2 s²) + ln s, where each task learns its s."""

    tasks: Sequence[str]

    def initial_weights(self) -> Arrays:
        return {f"{get_head_scope(task)}/log_sigma": np.zeros(1, np.float32) for task in self.tasks}

    def weighted(self, task: str, loss: Tensor, learned: ByName, shards: int) -> Loss:
        log_sigma = learned[f"{get_head_scope(task)}/log_sigma"][0]
        weight = ops.exp(-2 * log_sigma) / 2
        curves = {f"{task}/loss_weight": weight / shards}
        return Loss(weight * loss + log_sigma / shards, curves, {})


# --- SMART (Jiang et al., 2020): outputs should change little when the embeddings change little


@dataclass(frozen=True)
class Smart:
    weight: float
    noise: float  # the standard deviation of the first perturbation
    step: float | None  # of the adversarial ascent; None in the random form
    divergences: Mapping[str, str]  # by task
    name: str = "smart"

    def __call__(self, model: MultitaskModel, batch: Batch, outputs: ByName) -> ByName:
        """Each task's mean divergence. Both of its passes are in float32, with dropout off."""
        examples = {task: targets.examples for task, targets in batch.targets.items()}

        def perturbed(change: Tensor) -> ByName:
            with using_matmul(DEFAULT_MATMUL):  # half precision would round the change away
                return model(batch.packed, examples=examples, perturbation=change)

        is_exact = model.compute_dtype == "float32" and ACTIVE_MATMUL.get() is DEFAULT_MATMUL
        is_clean = is_exact and not model.config.has_dropout
        clean = outputs if is_clean else perturbed(tf.zeros([]))

        def terms(change: Tensor) -> ByName:
            found = {}
            for task, moved in perturbed(change).items():
                scale = model.config.head(task).scale
                gaps = divergence(self.divergences[task], clean[task], moved, scale)
                found[task] = tf.reduce_sum(batch.targets[task].loss_weights * gaps)
            return found

        change = self.noise * noise(batch, model.config.encoder.hidden_size)
        if self.step is not None:
            change = ascended(change, lambda x: tf.add_n(list(terms(x).values())), self.step)
        return terms(change)


def noise(batch: Batch, width: int) -> Tensor:
    """Standard normal noise for each token, which is the same wherever its example is packed."""
    examples = tf.maximum(tf.reshape(batch.packed.example_ids, [-1, 1]), 0)
    positions = tf.reshape(batch.packed.position_ids, [-1, 1])
    return draw_normal(tf.gather(batch.noise_seeds, examples), positions * width + tf.range(width))


def ascended(change: Tensor, objective: Callable[[Tensor], Tensor], step: float) -> Tensor:
    """One step up the objective, of length `step` for each token under the max norm."""
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(change)
        value = objective(change)
    gradient = tf.stop_gradient(tape.gradient(value, change))
    largest = tf.reduce_max(tf.abs(gradient), axis=-1, keepdims=True)
    return change + step * tf.math.divide_no_nan(gradient, largest)


def divergence(kind: str, a: Tensor, b: Tensor, scale: float = 1.0) -> Tensor:
    """For each example: the symmetric KL divergence, or a squared error."""
    if kind == "binary_kl":
        return tf.reduce_sum((tf.sigmoid(a) - tf.sigmoid(b)) * (a - b), axis=1)
    if kind == "token_kl":  # the padding has the same logits in both
        return tf.reduce_sum(divergence("kl", a, b), axis=1)
    if kind == "position_kl":
        return tf.reduce_mean(divergence("kl", *(tf.transpose(x, [0, 2, 1]) for x in (a, b))), 1)
    if kind == "kl":
        p, q = tf.nn.log_softmax(a), tf.nn.log_softmax(b)
        return tf.reduce_sum((tf.exp(p) - tf.exp(q)) * (p - q), axis=-1)
    gap, count = (a - b) / scale, a.shape[-1]
    if count == 1:
        return tf.square(gap[:, 0])
    # Summed over the log-odds of every two classes, so that two classes act as one logit.
    return count**2 * tf.math.reduce_variance(gap, axis=-1)
