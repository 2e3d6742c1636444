"""SMART (Jiang et al., 2020): outputs should change little when the embeddings change little."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import tensorflow as tf

from tfbert.model.multitask import MultitaskModel
from tfbert.model.products import PLAIN, PRODUCT, multiplying_by
from tfbert.model.randomness import Tensor, normal
from tfbert.training.batches.batch import Batch
from tfbert.training.losses.objective import ByTask


@dataclass(frozen=True)
class Smart:
    weight: float
    noise: float  # the standard deviation of the first perturbation
    step: float | None  # of the adversarial ascent; None in the random form
    divergences: Mapping[str, str]  # by task
    name: str = "smart"

    def __call__(self, model: MultitaskModel, batch: Batch, outputs: ByTask) -> ByTask:
        """Each task's mean divergence. Both of its passes are in float32, with dropout off."""
        examples = {task: targets.examples for task, targets in batch.targets.items()}

        def perturbed(change: Tensor) -> ByTask:
            with multiplying_by(PLAIN):  # half precision would round the change away
                return model(batch.packed, examples=examples, perturbation=change)

        is_exact = model.compute_dtype == "float32" and PRODUCT.get() is PLAIN
        is_clean = is_exact and not model.config.has_dropout
        clean = outputs if is_clean else perturbed(tf.zeros([]))

        def terms(change: Tensor) -> ByTask:
            return {
                task: tf.reduce_sum(
                    batch.targets[task].loss_weights
                    * divergence(
                        self.divergences[task], clean[task], moved, model.config.head(task).scale
                    )
                )
                for task, moved in perturbed(change).items()
            }

        change = self.noise * noise(batch, model.config.encoder.hidden_size)
        if self.step is not None:
            change = ascended(change, lambda x: tf.add_n(list(terms(x).values())), self.step)
        return terms(change)


def noise(batch: Batch, width: int) -> Tensor:
    """Standard normal noise for each token, which is the same wherever its example is packed."""
    examples = tf.maximum(tf.reshape(batch.packed.example_ids, [-1, 1]), 0)
    positions = tf.reshape(batch.packed.position_ids, [-1, 1])
    return normal(tf.gather(batch.noise_seeds, examples), positions * width + tf.range(width))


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
