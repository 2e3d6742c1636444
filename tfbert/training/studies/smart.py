"""SMART (Jiang et al., 2020): outputs should change little when the embeddings change little.

Its loss term is the divergence between the outputs on the clean and on the perturbed embeddings.
The perturbation is Gaussian noise. In the adversarial form, a step of gradient ascent follows.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import tensorflow as tf

from tfbert.kinds import kind_of
from tfbert.models.multitask_model import ForwardPass, MultitaskModel
from tfbert.models.random_numbers import draw_normal
from tfbert.models.tensors import ACTIVE_MATMUL, DEFAULT_MATMUL, Tensor, using_matmul
from tfbert.runtime.task import Task
from tfbert.settings.studies import StudySettings
from tfbert.training.batches.batch import Batch
from tfbert.training.losses import Tensors


@dataclass(frozen=True)
class Smart:
    """SMART's loss term."""

    weight: float
    noise: float  # the standard deviation of the first perturbation
    step_size: float | None  # of the adversarial ascent; None in the random form
    divergences: Mapping[str, str]  # by task, a name that `compute_divergence` knows
    name: str = "smart"

    def __call__(self, model: MultitaskModel, batch: Batch, forward: ForwardPass) -> Tensors:
        """Returns each task's mean divergence. Both passes are in float32, with dropout off."""
        is_float32 = model.compute_dtype == "float32" and ACTIVE_MATMUL.get() is DEFAULT_MATMUL
        if is_float32 and not model.config.has_dropout:
            clean_outputs = forward.outputs  # the training pass was such a pass already
        else:
            clean_outputs = _run_perturbed(model, batch, perturbation=tf.zeros([]))

        def compute_divergences(perturbation: Tensor) -> Tensors:
            means = {}
            for task, perturbed in _run_perturbed(model, batch, perturbation).items():
                scale = model.config.head(task).scale
                per_example = compute_divergence(
                    self.divergences[task], clean_outputs[task], perturbed, scale=scale
                )
                means[task] = tf.reduce_sum(batch.targets[task].loss_weights * per_example)
            return means

        def compute_total_divergence(perturbation: Tensor) -> Tensor:
            return tf.add_n(list(compute_divergences(perturbation).values()))

        # (rows * length, hidden_size)
        perturbation = self.noise * draw_noise(batch, model.config.encoder.hidden_size)
        if self.step_size is not None:
            perturbation = take_ascent_step(perturbation, compute_total_divergence, self.step_size)
        return compute_divergences(perturbation)


def build_smart_term(settings: StudySettings, tasks: Sequence[Task], *, noise: float) -> Smart:
    """Returns the loss term that --smart asks for."""
    # A task's type sets its divergence. Only classification leaves the choice to the task file.
    divergences = {task.name: kind_of(task).divergence or task.smart_divergence for task in tasks}
    return Smart(
        weight=settings.smart_weight,
        noise=noise,
        step_size=settings.smart_step if settings.smart == "adversarial" else None,
        divergences=divergences,
    )


def draw_noise(batch: Batch, hidden_size: int) -> Tensor:
    """Returns standard normal noise, as (rows * length, hidden_size).

    A token gets the same noise wherever its example is packed.
    """
    # These three are (rows * length, 1). The padding, whose example is -1, takes the first's seed.
    examples = tf.maximum(tf.reshape(batch.packed.example_ids, [-1, 1]), 0)
    positions = tf.reshape(batch.packed.position_ids, [-1, 1])
    seeds = tf.gather(batch.noise_seeds, examples)
    counters = positions * hidden_size + tf.range(hidden_size)
    return draw_normal(seeds, counters)


def take_ascent_step(
    perturbation: Tensor, objective: Callable[[Tensor], Tensor], step_size: float
) -> Tensor:
    """Moves the perturbation up the objective, by `step_size` for each token under the max norm."""
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(perturbation)
        value = objective(perturbation)
    gradient = tf.stop_gradient(tape.gradient(value, perturbation))
    max_norms = tf.reduce_max(tf.abs(gradient), axis=-1, keepdims=True)
    return perturbation + step_size * tf.math.divide_no_nan(gradient, max_norms)


def compute_divergence(name: str, a: Tensor, b: Tensor, *, scale: float = 1.0) -> Tensor:
    """Returns the symmetric KL divergence or the squared error of two outputs, as (examples,).

    `scale` is the unit of a regression's outputs.
    """
    if name == "kl":  # (examples, classes)
        return _compute_symmetric_kl(a, b)
    if name == "binary_kl":  # (examples, labels), with a sigmoid for each label
        return tf.reduce_sum((tf.sigmoid(a) - tf.sigmoid(b)) * (a - b), axis=1)
    if name == "token_kl":  # (examples, length, tags); the padding has the same logits in both
        return tf.reduce_sum(_compute_symmetric_kl(a, b), axis=1)
    if name == "position_kl":  # (examples, length, 2): the start and the end of a span
        by_boundary = _compute_symmetric_kl(tf.transpose(a, [0, 2, 1]), tf.transpose(b, [0, 2, 1]))
        return tf.reduce_mean(by_boundary, axis=1)
    return _compute_squared_error(a, b, scale)


def _compute_symmetric_kl(a: Tensor, b: Tensor) -> Tensor:
    """Returns KL(p, q) + KL(q, p), where p and q are the softmax over the last axis of each."""
    log_p = tf.nn.log_softmax(a)
    log_q = tf.nn.log_softmax(b)
    return tf.reduce_sum((tf.exp(log_p) - tf.exp(log_q)) * (log_p - log_q), axis=-1)


def _compute_squared_error(a: Tensor, b: Tensor, scale: float) -> Tensor:
    difference = (a - b) / scale
    num_outputs = a.shape[-1]
    if num_outputs == 1:
        return tf.square(difference[:, 0])
    # This is the sum over the log-odds of every two classes, so that two classes act as one logit.
    return num_outputs**2 * tf.math.reduce_variance(difference, axis=-1)


def _run_perturbed(model: MultitaskModel, batch: Batch, perturbation: Tensor) -> Tensors:
    """Returns the outputs without dropout, with the perturbation added to the embeddings."""
    with using_matmul(DEFAULT_MATMUL):  # half precision would round the perturbation away
        return model(batch.packed, examples=batch.examples_by_task, perturbation=perturbation)
