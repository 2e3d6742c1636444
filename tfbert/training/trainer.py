"""One training step, on any number of replicas.

Keras's `fit` cannot run XLA under MirroredStrategy, and it clips before the replicas' gradients
are summed. Here XLA compiles the gradients and the update, and the all-reduce stands between them.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfbert.configs.weights import Weights
from tfbert.model.multitask import MultitaskModel
from tfbert.model.pretraining import PretrainingModel
from tfbert.model.products import PLAIN, multiplying_by
from tfbert.model.randomness import Tensor
from tfbert.model.variables import from_weights, named_variables
from tfbert.runs.folder import Run
from tfbert.training.batches.batch import AnyBatch, batch_spec
from tfbert.training.bfloat16 import rounded_product
from tfbert.training.distribution.devices import Devices
from tfbert.training.losses.objective import Loss
from tfbert.training.optimizer import Adam, rate_multiplier
from tfbert.training.plan import TrainingPlan


class StepResult(NamedTuple):
    """Tensors, so that the next step need not wait for this one's values."""

    loss: Tensor
    terms: dict[str, Tensor]  # parts of the loss, by their curves' tags
    gradient_norm: Tensor
    outputs: tuple[dict[str, Tensor], ...]  # by shard, on this worker; then by task


class Trainer:
    """Trains a Keras model. It holds the optimizer's state, and the objective's own weights."""

    def __init__(self, run: Run, weights: Weights, plan: TrainingPlan, devices: Devices) -> None:
        settings, self._objective = plan.settings, plan.objective
        self._strategy = devices.strategy
        self._cluster = devices.cluster
        self._shards = devices.shards
        self._any_length = not plan.xla
        depth, decay = run.model.encoder.num_hidden_layers, settings.layer_decay
        only_products = devices.dtype == "bfloat16" and not devices.has_gpu
        self._product = rounded_product if only_products else PLAIN
        with self._strategy.scope():
            self.model = _model(run, weights, "float32" if only_products else devices.dtype)
            variables = named_variables(self.model)
            self._own = {k: tf.Variable(v) for k, v in plan.objective.initial_weights().items()}
            self._weights = {name: each.value for name, each in variables.items()} | self._own
            self.trained = {k: v for k, v in self._weights.items() if k.startswith(plan.trained)}
            multipliers = {
                name: rate_multiplier(name, depth, decay, plan.head_rate_multiplier)
                for name in self.trained
            }
            self._optimizer = Adam(
                self.trained, settings.weight_decay, multipliers, devices.dtype == "float16"
            )
        # Such as a pooler under mean pooling, which stays for the runs that start from this one.
        self._unused = {name: v for name, v in weights.items() if name not in self._weights}
        self._variables = self._weights | self._optimizer.state
        self._compiled_gradients, self._compiled_update = (
            tf.function(each, jit_compile=plan.xla, autograph=False)
            for each in (self._gradients, self._optimizer.update)
        )
        self._steps: dict[tuple[str, ...], Callable[..., StepResult]] = {}

    def step(self, batches: Sequence[AnyBatch], rate: float) -> StepResult:
        """Trains on a batch in shards: one or more for each replica, which takes them in turn."""
        tasks = tuple(batches[0].targets)
        if tasks not in self._steps:
            specs = [batch_spec(batch, self._any_length) for batch in batches]
            signature = [specs, tf.TensorSpec([], tf.float32)]
            self._steps[tasks] = tf.function(self._step, signature, autograph=False)
        return self._steps[tasks](batches, rate)

    def weights(self) -> dict[str, np.ndarray]:
        return self._unused | {name: each.numpy() for name, each in self._weights.items()}

    def state(self) -> dict[str, np.ndarray]:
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
        results = strategy.experimental_local_results(
            strategy.run(self._replica_step, (per_replica, rate))
        )
        return results[0]._replace(outputs=tuple(part for each in results for part in each.outputs))

    def _replica_step(self, batches: Sequence[AnyBatch], rate: Tensor) -> StepResult:
        sums: Any = ()
        outputs = []
        for batch in batches:
            # Left to run side by side, the shards would need the whole batch's memory.
            with tf.control_dependencies(tf.nest.flatten(sums)):
                gradients, loss = self._compiled_gradients(batch)
            own = gradients, loss.total, loss.terms
            sums = tf.nest.map_structure(tf.add, sums, own) if sums else own
            outputs.append(loss.outputs)
        gradients, total, terms = tf.distribute.get_replica_context().all_reduce("SUM", sums)
        return StepResult(total, terms, self._compiled_update(gradients, rate), tuple(outputs))

    def _gradients(self, batch: AnyBatch) -> tuple[dict[str, Tensor], Loss]:
        with tf.GradientTape() as tape, multiplying_by(self._product):
            loss = self._objective(self.model, batch, self._own, self._shards)
            scaled = loss.total * self._optimizer.loss_scale
        # As in the original, a weight that the loss does not reach is left alone.
        gradients = tape.gradient(scaled, self.trained).items()
        return {k: tf.convert_to_tensor(g) for k, g in gradients if g is not None}, loss


def _model(run: Run, weights: Weights, dtype: str) -> keras.Model:
    policy = dtype if dtype == "float32" else f"mixed_{dtype}"
    if run.model.mlm:
        return from_weights(weights, PretrainingModel, run.model, dtype=policy)
    return from_weights(weights, MultitaskModel, run.model, run.layout, dtype=policy)
