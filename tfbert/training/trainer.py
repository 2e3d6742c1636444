"""One training step, on any number of replicas.

Keras's `fit` cannot run XLA under MirroredStrategy, and it clips before the replicas' gradients
are summed. Here XLA compiles the gradients and the update, and the all-reduce stands between them.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfbert.model.config import Model
from tfbert.model.layers import Layers, Tensor
from tfbert.model.weights import Weights
from tfbert.training.batch import AnyBatch, batch_spec
from tfbert.training.devices import Devices
from tfbert.training.losses import Loss, batch_loss
from tfbert.training.optimizer import Adam, rate_share
from tfbert.training.plan import Plan


class StepResult(NamedTuple):
    """Tensors, so that the next step need not wait for this one's values."""

    loss: Tensor
    terms: dict[str, Tensor]  # parts of the loss, by their curves' tags
    gradient_norm: Tensor
    outputs: tuple[dict[str, Tensor], ...]  # by part of the batch, on this worker; then by task


class Trainer:
    """Holds the variables: the model's weights and the optimizer's state."""

    def __init__(self, model: Model, weights: Weights, plan: Plan, devices: Devices) -> None:
        settings, self._objective = plan.settings, plan.objective
        weights = {**weights, **plan.objective.first_weights(model)}
        self._model, self._strategy, self._dtype = model, devices.strategy, devices.dtype
        self._cluster, self._parts = devices.cluster, devices.parts
        depth, decay = model.encoder.num_hidden_layers, settings.layer_decay
        shares = {name: rate_share(name, depth, decay, plan.head_rate_share) for name in weights}
        with self._strategy.scope():
            self._weights = {name: tf.Variable(value) for name, value in weights.items()}
            self._trained = {k: v for k, v in self._weights.items() if k.startswith(plan.trained)}
            self._optimizer = Adam(
                self._trained, settings.weight_decay, shares, scale_loss=self._dtype == "float16"
            )
        self._variables = self._weights | self._optimizer.state
        self._compiled_gradients = tf.function(self._gradients, jit_compile=True, autograph=False)
        self._compiled_update = tf.function(
            self._optimizer.update, jit_compile=True, autograph=False
        )
        self._steps: dict[tuple[str, ...], Callable[..., StepResult]] = {}

    def step(self, batches: Sequence[AnyBatch], rate: float) -> StepResult:
        """Trains on a batch that is dealt out in parts: one or more for each replica, in turn."""
        tasks = tuple(batches[0].targets)
        if tasks not in self._steps:
            signature = [list(map(batch_spec, batches)), tf.TensorSpec([], tf.float32)]
            self._steps[tasks] = tf.function(self._step, signature, autograph=False)
        return self._steps[tasks](batches, rate)

    def weights(self) -> dict[str, np.ndarray]:
        return {name: variable.numpy() for name, variable in self._weights.items()}

    def state(self) -> dict[str, np.ndarray]:
        """The weights, and all else that the next step depends on."""
        return {name: np.asarray(variable.numpy()) for name, variable in self._variables.items()}

    def restore(self, state: Weights) -> None:
        """Gives every worker the chief's `state`."""
        for name, variable in self._variables.items():
            variable.assign(self._cluster.copied(state[name]))

    def _step(self, batches: Sequence[AnyBatch], rate: Tensor) -> StepResult:
        strategy, count = self._strategy, self._parts // self._strategy.num_replicas_in_sync
        dealt = strategy.experimental_distribute_values_from_function(
            lambda context: batches[context.replica_id_in_sync_group * count :][:count]
        )
        results = strategy.experimental_local_results(
            strategy.run(self._replica_step, (dealt, rate))
        )
        return results[0]._replace(outputs=tuple(part for each in results for part in each.outputs))

    def _replica_step(self, batches: Sequence[AnyBatch], rate: Tensor) -> StepResult:
        sums: Any = ()
        outputs = []
        for batch in batches:
            # Left to run side by side, the parts would need the whole batch's memory.
            with tf.control_dependencies(tf.nest.flatten(sums)):
                gradients, loss = self._compiled_gradients(batch)
            own = gradients, loss.total, loss.terms
            sums = tf.nest.map_structure(tf.add, sums, own) if sums else own
            outputs.append(loss.outputs)
        gradients, total, terms = tf.distribute.get_replica_context().all_reduce("SUM", sums)
        return StepResult(total, terms, self._compiled_update(gradients, rate), tuple(outputs))

    def _gradients(self, batch: AnyBatch) -> tuple[dict[str, Tensor], Loss]:
        weights = {name: variable.read_value() for name, variable in self._weights.items()}
        layers = Layers(self._model.encoder, weights, self._dtype, batch.dropout_seed)
        trained = {name: weights[name] for name in self._trained}
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(trained)
            loss = batch_loss(self._model, self._objective, layers, batch, self._parts)
            scaled = loss.total * self._optimizer.loss_scale
        # As in the original, a weight that the loss does not reach is left alone.
        gradients = tape.gradient(scaled, trained).items()
        return {k: tf.convert_to_tensor(g) for k, g in gradients if g is not None}, loss
