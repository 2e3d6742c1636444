"""One training step, on any number of replicas, with the official optimizer.

Keras's `fit` cannot run XLA under MirroredStrategy, and it clips before the replicas' gradients
are summed. Here XLA compiles the gradients and the update, and the all-reduce stands between them.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfbert.models.heads import MultitaskModel, PretrainingModel
from tfbert.models.layers import PLAIN, Tensor, from_weights, multiplying_by, named_variables
from tfbert.models.run import Run
from tfbert.pretrained.weights import EMBEDDINGS, HEADS, Weights, block_index
from tfbert.runtime.cells import Arrays
from tfbert.training.batches import AnyBatch, batch_spec
from tfbert.training.distribute import Devices
from tfbert.training.losses import Loss, Objective
from tfbert.training.plan import Plan

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-6
_MAX_NORM = 1.0
# A float16 loss scale halves on overflow, and otherwise doubles in the course of 1,000 steps.
_FIRST_SCALE, _SCALE_GROWTH = 2.0**12, 2 ** (1 / 1000)


class StepResult(NamedTuple):
    """Tensors, so that the next step need not wait for this one's values."""

    loss: Tensor
    terms: dict[str, Tensor]  # parts of the loss, by their curves' tags
    gradient_norm: Tensor
    outputs: tuple[dict[str, Tensor], ...]  # by shard, on this worker; then by task


class TrainStep:
    """Trains a Keras model. It holds the optimizer's state, and the objective's own weights."""

    def __init__(
        self, run: Run, weights: Weights, plan: Plan, devices: Devices, objective: Objective
    ) -> None:
        settings, self._objective = plan.settings, objective
        self._strategy = devices.strategy
        self._cluster = devices.cluster
        self._shards = devices.shards
        self._any_length = not plan.compiles
        depth, decay = run.model.encoder.num_hidden_layers, settings.layer_decay
        head_share = (plan.head_learning_rate or plan.learning_rate) / plan.learning_rate
        only_products = devices.dtype == "bfloat16" and not devices.has_gpu
        self._product = rounded_product if only_products else PLAIN
        with self._strategy.scope():
            self.model = _model(run, weights, "float32" if only_products else devices.dtype)
            variables = named_variables(self.model)
            self._learned = {k: tf.Variable(v) for k, v in objective.initial_weights().items()}
            self._weights = {name: each.value for name, each in variables.items()} | self._learned
            self.trained = {k: v for k, v in self._weights.items() if k.startswith(plan.trained)}
            rates = {name: rate_multiplier(name, depth, decay, head_share) for name in self.trained}
            scales_loss = devices.dtype == "float16"
            self._optimizer = Adam(self.trained, settings.weight_decay, rates, scales_loss)
        # Such as a pooler under mean pooling, which stays for the runs that start from this one.
        self._unused = {name: v for name, v in weights.items() if name not in self._weights}
        self._variables = self._weights | self._optimizer.state
        compiled = partial(tf.function, jit_compile=plan.compiles, autograph=False)
        self._compiled_gradients = compiled(self._gradients)
        self._compiled_update = compiled(self._optimizer.update)
        self._steps: dict[tuple[str, ...], Callable[..., StepResult]] = {}

    def __call__(self, batches: Sequence[AnyBatch], rate: float) -> StepResult:
        """Trains on a batch in shards: one or more for each replica, which takes them in turn."""
        tasks = tuple(batches[0].targets)
        if tasks not in self._steps:
            specs = [batch_spec(batch, self._any_length) for batch in batches]
            signature = [specs, tf.TensorSpec([], tf.float32)]
            self._steps[tasks] = tf.function(self._step, signature, autograph=False)
        return self._steps[tasks](batches, rate)

    def weights(self) -> Arrays:
        return self._unused | {name: each.numpy() for name, each in self._weights.items()}

    def state(self) -> Arrays:
        """The weights, and all else that the next step depends on."""
        return {name: np.asarray(variable.numpy()) for name, variable in self._variables.items()}

    def restore(self, state: Weights) -> None:
        """Gives every worker the chief's `state`."""
        for name, variable in self._variables.items():
            variable.assign(self._cluster.broadcast(state[name]))

    def _step(self, batches: Sequence[AnyBatch], rate: Tensor) -> StepResult:
        strategy, count = self._strategy, self._shards // self._strategy.num_replicas_in_sync
        per_replica = strategy.experimental_distribute_values_from_function(
            lambda context: batches[context.replica_id_in_sync_group * count :][:count]
        )
        by_replica = strategy.run(self._replica_step, (per_replica, rate))
        results = strategy.experimental_local_results(by_replica)
        return results[0]._replace(outputs=tuple(part for each in results for part in each.outputs))

    def _replica_step(self, batches: Sequence[AnyBatch], rate: Tensor) -> StepResult:
        sums: Any = ()
        outputs = []
        for batch in batches:
            # Left to run side by side, the shards would need the whole batch's memory.
            with tf.control_dependencies(tf.nest.flatten(sums)):
                gradients, loss = self._compiled_gradients(batch)
            part = gradients, loss.total, loss.terms
            sums = tf.nest.map_structure(tf.add, sums, part) if sums else part
            outputs.append(loss.outputs)
        gradients, total, terms = tf.distribute.get_replica_context().all_reduce("SUM", sums)
        return StepResult(total, terms, self._compiled_update(gradients, rate), tuple(outputs))

    def _gradients(self, batch: AnyBatch) -> tuple[dict[str, Tensor], Loss]:
        with tf.GradientTape() as tape, multiplying_by(self._product):
            loss = self._objective(self.model, batch, self._learned, self._shards)
            scaled = loss.total * self._optimizer.loss_scale
        # As in the original, a weight that the loss does not reach is left alone.
        gradients = tape.gradient(scaled, self.trained).items()
        return {k: tf.convert_to_tensor(g) for k, g in gradients if g is not None}, loss


def _model(run: Run, weights: Weights, dtype: str) -> keras.Model:
    policy = dtype if dtype == "float32" else f"mixed_{dtype}"
    if run.model.mlm:
        return from_weights(weights, PretrainingModel, run.model, dtype=policy)
    return from_weights(weights, MultitaskModel, run.model, run.layout, dtype=policy)


class Adam:
    """Adam with decoupled weight decay and a clipped global norm.

    It is not Keras's AdamW, which corrects the moments' bias and so takes much smaller early steps.
    """

    def __init__(
        self,
        weights: Mapping[str, tf.Variable],
        weight_decay: float,
        rate_multipliers: Mapping[str, float],
        scale_loss: bool,
    ) -> None:
        self._weights = weights
        self._weight_decay = weight_decay
        self._rate_multipliers = rate_multipliers
        self._scale_loss = scale_loss
        self.loss_scale = tf.Variable(_FIRST_SCALE if scale_loss else 1.0)
        self.state = {"loss_scale": self.loss_scale} | {
            f"{name}/{moment}": tf.Variable(tf.zeros(weight.shape))
            for name, weight in weights.items()
            for moment in ("adam_m", "adam_v")
        }

    def update(self, gradients: Mapping[str, tf.Tensor], rate: tf.Tensor) -> tf.Tensor:
        """Takes the gradients of `loss * loss_scale`, and returns their norm before clipping."""
        scale = self.loss_scale.read_value()
        norm = tf.linalg.global_norm(list(gradients.values())) / scale
        factor = _MAX_NORM / tf.maximum(norm, _MAX_NORM) / scale
        finite = tf.math.is_finite(norm)

        for name, gradient in gradients.items():
            weight = self._weights[name]
            m, v = self.state[f"{name}/adam_m"], self.state[f"{name}/adam_v"]
            gradient = gradient * factor
            next_m = _BETA_1 * m + (1 - _BETA_1) * gradient
            next_v = _BETA_2 * v + (1 - _BETA_2) * gradient * gradient
            change = next_m / (tf.sqrt(next_v) + _EPSILON)
            if weight.shape.rank > 1:  # so not a norm or a bias
                change += self._weight_decay * weight
            next_weight = weight - rate * self._rate_multipliers[name] * change
            for variable, value in ((m, next_m), (v, next_v), (weight, next_weight)):
                variable.assign(tf.where(finite, value, variable) if self._scale_loss else value)

        if self._scale_loss:
            self.loss_scale.assign(scale * tf.where(finite, _SCALE_GROWTH, 0.5))
        return norm


def rate_multiplier(name: str, num_layers: int, layer_decay: float, head_share: float = 1) -> float:
    """The top layer and the pooler train at the full rate. Each layer down takes a share."""
    if name.startswith(HEADS):
        return head_share
    if name.startswith(EMBEDDINGS):
        return layer_decay**num_layers
    index = block_index(name)
    return 1.0 if index is None else layer_decay ** (num_layers - 1 - index)


# --- bfloat16 on a CPU, where only the large matrix products gain from it. XLA has no other
# arithmetic in that type, and converts before and after each op. So the model stays in float32,
# and only a dense layer's operands are rounded.


_WIDTH_STEP = 16


def rounded_product(x: Tensor, kernel: Tensor) -> Tensor:
    # For other widths, such as a head's, XLA may take a loop that also sums in bfloat16.
    is_regular = all(width % _WIDTH_STEP == 0 for width in kernel.shape)
    return _rounded(x, kernel) if is_regular else PLAIN(x, kernel)


@tf.custom_gradient
def _rounded(x: Tensor, kernel: Tensor) -> tuple[Tensor, Callable[..., Tensor]]:
    a, b = tf.cast(x, tf.bfloat16), tf.cast(kernel, tf.bfloat16)

    def gradients(upstream: Tensor) -> tuple[Tensor, Tensor]:
        c = tf.cast(upstream, tf.bfloat16)
        # The narrower of the two costs less to turn.
        of_kernel = _turned(a, c) if b.shape[0] <= b.shape[1] else tf.transpose(_turned(c, a))
        return _wide(tf.matmul(c, b, transpose_b=True)), _wide(of_kernel)

    return _wide(tf.matmul(a, b)), gradients


def _turned(a: Tensor, b: Tensor) -> Tensor:
    """The transpose of `a`, times `b`.

    XLA folds a plain transpose into the product, and has that form only in float32. So this one
    also puts the even columns before the odd ones, which the small result then undoes.
    """
    rows, columns = a.shape[1], b.shape[1]
    shuffled = tf.reshape(tf.transpose(tf.reshape(a, [-1, rows // 2, 2])), [rows, -1])
    product = tf.reshape(tf.matmul(shuffled, b), [2, rows // 2, columns])
    return tf.reshape(tf.transpose(product, [1, 0, 2]), [rows, columns])


def _wide(x: Tensor) -> Tensor:
    return tf.cast(x, tf.float32)
