"""The training step, on any number of replicas: gradients, their sum over replicas, the update.

This is the `train_op` of Google's code. `TrainStep` reads from the outside in:

    __call__             stacks the batches of many steps, and calls the graph once
    _run_steps           the graph's loop over those steps
    _run_step            gives each replica its shards
    _run_replica_step    accumulates their gradients, and sums those over the replicas
    _compute_gradients   the forward and the backward pass of one shard, compiled by XLA
    _apply_gradients     the optimizer's update, compiled by XLA

Keras's `fit` cannot run XLA under MirroredStrategy, and it clips before the replicas' gradients
are summed. Here the all-reduce stands between the two compiled functions. Those take the
variables as arguments, so that they are traced once and not for each replica. XLA still compiles
them for each device, since TensorFlow keeps a cache of compiled code for each.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfbert.models.model import Model
from tfbert.models.multitask_model import MultitaskModel
from tfbert.models.pretraining_model import PretrainingModel
from tfbert.models.tensorflow_backend import without_tf32
from tfbert.models.tensors import DEFAULT_MATMUL, Matmul, Tensor, using_matmul
from tfbert.models.variables import build_from_weights, get_named_variables
from tfbert.pretrained.weights import Weights
from tfbert.runtime.arrays import Arrays
from tfbert.training.batches.batch import AnyBatch, Steps
from tfbert.training.batches.stacking import (
    StackedBatches,
    build_batch_spec,
    build_stacked_spec,
    stack_batches,
    unstack_batch,
)
from tfbert.training.bfloat16_matmul import matmul_in_bfloat16
from tfbert.training.devices import Devices
from tfbert.training.losses import Loss, Objective, Tensors
from tfbert.training.optimizer import LOSS_SCALE, AdamWeightDecay, compute_learning_rate_multiplier
from tfbert.training.plan import Plan


class StepResults(NamedTuple):
    """The results of some steps. They stay tensors, so that the next steps need not wait."""

    loss: Tensor  # (steps,)
    terms: Tensors  # parts of the loss, by their curves' tags; each is (steps,)
    gradient_norm: Tensor  # (steps,), before clipping
    # For each shard of this worker, and each head: (steps * examples in the shard, ...).
    outputs: tuple[Tensors, ...]


class _Sums(NamedTuple):
    """What is added up over the shards of a global batch."""

    grads: Tensors
    loss: Tensor
    terms: Tensors


class _ReplicaFunctions(NamedTuple):
    """The traces of `_compute_gradients` and `_apply_gradients`, which all replicas share."""

    compute_gradients: Callable[[Tensors, AnyBatch], tuple[Tensors, Loss]]
    apply_gradients: Callable[[Tensors, Tensors, Tensor], Tensor]


class TrainStep:
    """Trains a Keras model, and holds the optimizer's state and the objective's own weights.

    `model` is the Keras model. `trained` has the variables that are not frozen, by name.
    """

    def __init__(self, model: Model, plan: Plan, devices: Devices, objective: Objective) -> None:
        self._objective = objective
        self._strategy = devices.strategy
        self._cluster = devices.cluster
        self._shards = devices.shards
        self._takes_any_length = not plan.uses_xla

        # On a CPU, only the matrix products gain from bfloat16, so the model stays in float32.
        if devices.dtype == "bfloat16" and not devices.has_gpu:
            self._matmul: Matmul = matmul_in_bfloat16
            model_dtype = "float32"
        else:
            self._matmul = DEFAULT_MATMUL
            model_dtype = devices.dtype

        with self._strategy.scope():
            self.model = _build_keras_model(model, model_dtype)
            self._objective_weights = _create_variables(objective.create_weights())
            self._weights = _get_tf_variables(self.model) | self._objective_weights
            self.trained = {
                name: variable
                for name, variable in self._weights.items()
                if name.startswith(plan.trainable_prefixes)
            }
            self._optimizer = _create_optimizer(model, plan, self.trained, dtype=devices.dtype)
            optimizer_state = _create_variables(self._optimizer.create_state(self.trained))
            self._variables = self._weights | optimizer_state

        # Such as a pooler under mean pooling, which is kept for the runs that start from this one.
        self._unused_weights = {
            name: values for name, values in model.weights.items() if name not in self._weights
        }
        compile_function = partial(tf.function, jit_compile=plan.uses_xla, autograph=False)
        self._compiled_gradients = compile_function(self._compute_gradients)
        self._compiled_update = compile_function(self._apply_gradients)
        self._loops_by_tasks: dict[tuple[str, ...], Callable[..., StepResults]] = {}

    @without_tf32()
    def __call__(self, steps: Steps, learning_rates: Sequence[float]) -> StepResults:
        """Takes these steps, which must all have the same tasks.

        How a run's steps are divided among calls changes no weight.
        """
        first_batch = steps[0][0]
        tasks = tuple(first_batch.targets)
        if tasks not in self._loops_by_tasks:
            self._loops_by_tasks[tasks] = self._trace_loop(first_batch)
        stacked = stack_batches([batch for shards in steps for batch in shards])
        loop = self._loops_by_tasks[tasks]
        return loop(stacked.arrays, stacked.sizes, np.array(learning_rates, np.float32))

    def read_weights(self) -> Arrays:
        """Returns a copy of all weights, by their names in a checkpoint."""
        weights = {name: variable.numpy() for name, variable in self._weights.items()}
        return self._unused_weights | weights

    def read_state(self) -> Arrays:
        """Returns a copy of all that the next step depends on: weights, moments and loss scale."""
        return {name: np.asarray(variable.numpy()) for name, variable in self._variables.items()}

    def restore(self, state: Weights) -> None:
        """Gives every worker the chief's `state`. All workers must call this."""
        for name, variable in self._variables.items():
            variable.assign(self._cluster.broadcast(state[name]))

    def _trace_loop(self, batch: AnyBatch) -> Callable[..., StepResults]:
        """Returns the graph of `_run_steps`, for any number of batches like this one."""
        batch_spec = build_batch_spec(batch, any_length=self._takes_any_length)
        stacked_spec = build_stacked_spec(batch_spec)
        learning_rates_spec = tf.TensorSpec([None])
        functions = self._trace_replica_functions(batch_spec)
        loop = tf.function(partial(self._run_steps, functions, batch_spec), autograph=False)
        return loop.get_concrete_function(
            stacked_spec.arrays, stacked_spec.sizes, learning_rates_spec
        )

    def _trace_replica_functions(self, batch_spec: AnyBatch) -> _ReplicaFunctions:
        """Traces outside the strategy, which would have each replica trace for itself."""
        variables = self._get_replica_variables(0)
        compute = self._compiled_gradients.get_concrete_function(
            self._select_loss_inputs(variables), batch_spec
        )
        grads, _ = compute.structured_outputs
        grad_specs = {name: tf.TensorSpec(variables[name].shape) for name in grads}
        update = self._compiled_update.get_concrete_function(
            variables, grad_specs, tf.TensorSpec([])
        )
        return _ReplicaFunctions(compute, update)

    def _get_replica_variables(self, replica: int) -> Tensors:
        """Returns a replica's own copy of each variable. Replicas are counted over all workers."""
        own_variables = {}
        for name, variable in self._variables.items():
            copies = self._strategy.experimental_local_results(variable)
            own_variables[name] = copies[replica % len(copies)]
        return own_variables

    def _select_loss_inputs(self, variables: Tensors) -> Tensors:
        return {name: variables[name] for name in (*self._weights, LOSS_SCALE)}

    def _run_steps(
        self,
        functions: _ReplicaFunctions,
        batch_spec: AnyBatch,
        arrays: list[Tensor],
        sizes: Tensor,
        learning_rates: Tensor,
    ) -> StepResults:
        """Takes a step for each learning rate, and joins the steps' results end to end."""
        stacked = StackedBatches(arrays, sizes)
        # Traced first by itself, the step shows what it returns, and so what the loop has to keep.
        step_function = tf.function(partial(self._run_step, functions), autograph=False)
        shard_specs = [batch_spec] * self._shards
        run_step = step_function.get_concrete_function(shard_specs, tf.TensorSpec([]))
        result_structure = run_step.structured_outputs

        # A history has one of the results' tensors for every step so far.
        num_steps = tf.size(learning_rates)
        histories = [
            tf.TensorArray(tensor.dtype, num_steps, infer_shape=False)
            for tensor in tf.nest.flatten(result_structure)
        ]

        def has_next_step(step: Tensor, histories: list[tf.TensorArray]) -> Tensor:
            return step < num_steps

        def take_step(
            step: Tensor, histories: list[tf.TensorArray]
        ) -> tuple[Tensor, list[tf.TensorArray]]:
            batches = [
                unstack_batch(stacked, step * self._shards + shard, batch_spec)
                for shard in range(self._shards)
            ]
            results = run_step(batches, learning_rates[step])
            pairs = zip(histories, tf.nest.flatten(results), strict=True)
            return step + 1, [history.write(step, tensor) for history, tensor in pairs]

        _, histories = tf.while_loop(
            has_next_step, take_step, loop_vars=(0, histories), parallel_iterations=1
        )
        joined = [history.concat() for history in histories]
        return tf.nest.pack_sequence_as(result_structure, joined)

    def _run_step(
        self, functions: _ReplicaFunctions, batches: Sequence[AnyBatch], learning_rate: Tensor
    ) -> StepResults:
        """Takes one step on all replicas. `batches` are all shards of the global batch."""
        strategy = self._strategy
        shards_per_replica = self._shards // strategy.num_replicas_in_sync

        def select_shards(context: tf.distribute.experimental.ValueContext) -> Sequence[AnyBatch]:
            start = context.replica_id_in_sync_group * shards_per_replica
            return batches[start : start + shards_per_replica]

        def get_index(context: tf.distribute.experimental.ValueContext) -> int:
            return context.replica_id_in_sync_group

        replica_batches = strategy.experimental_distribute_values_from_function(select_shards)
        replicas = strategy.experimental_distribute_values_from_function(get_index)
        run_replica_step = partial(self._run_replica_step, functions)
        distributed_results = strategy.run(
            run_replica_step, (replicas, replica_batches, learning_rate)
        )
        by_replica = strategy.experimental_local_results(distributed_results)

        # After the all-reduce, the replicas differ only in their outputs.
        outputs = []
        for results in by_replica:
            outputs += results.outputs
        return by_replica[0]._replace(outputs=tuple(outputs))

    def _run_replica_step(
        self,
        functions: _ReplicaFunctions,
        replica: int,
        batches: Sequence[AnyBatch],
        learning_rate: Tensor,
    ) -> StepResults:
        """Takes one replica's part of a step. Several shards mean gradient accumulation."""
        variables = self._get_replica_variables(replica)
        loss_inputs = self._select_loss_inputs(variables)
        sums: _Sums | None = None
        outputs = []
        for batch in batches:
            # Left to run side by side, the shards would need the memory of the whole batch.
            earlier_shards = [] if sums is None else tf.nest.flatten(sums)
            with tf.control_dependencies(earlier_shards):
                grads, loss = functions.compute_gradients(loss_inputs, batch)
            shard_sums = _Sums(grads, loss.total, loss.terms)
            sums = shard_sums if sums is None else tf.nest.map_structure(tf.add, sums, shard_sums)
            outputs.append(loss.outputs)

        # The loss weights already divide by the size of the global batch, so the sum is the mean.
        totals = tf.distribute.get_replica_context().all_reduce("SUM", sums)
        global_norm = functions.apply_gradients(variables, totals.grads, learning_rate)

        # Each scalar becomes (1,), so that the loop can join those of its steps.
        terms = {tag: value[None] for tag, value in totals.terms.items()}
        return StepResults(
            loss=totals.loss[None],
            terms=terms,
            gradient_norm=global_norm[None],
            outputs=tuple(outputs),
        )

    def _compute_gradients(self, variables: Tensors, batch: AnyBatch) -> tuple[Tensors, Loss]:
        """Returns the gradients of one shard's scaled loss, by variable, and the loss itself."""
        model_state = [
            (variable, variables[name])
            for name, variable in get_named_variables(self.model).items()
        ]
        objective_weights = {name: variables[name] for name in self._objective_weights}
        with (
            tf.GradientTape() as tape,
            using_matmul(self._matmul),
            keras.StatelessScope(model_state),
        ):
            loss = self._objective(self.model, batch, objective_weights, self._shards)
            scaled_loss = loss.total * variables[LOSS_SCALE]

        trained = {name: variables[name] for name in self.trained}
        grads = {}
        for name, grad in tape.gradient(scaled_loss, trained).items():
            # As in Google's code, a variable that the loss does not reach is left alone.
            if grad is not None:
                grads[name] = tf.convert_to_tensor(grad)  # an embedding matrix's may be sparse
        return grads, loss

    def _apply_gradients(self, variables: Tensors, grads: Tensors, learning_rate: Tensor) -> Tensor:
        """Updates the variables, and returns the gradients' global norm before clipping."""
        update = self._optimizer.apply_gradients(variables, grads, learning_rate)
        for name, value in update.next_values.items():
            variables[name].assign(value)
        return update.global_norm


def _build_keras_model(model: Model, dtype: str) -> keras.Model:
    policy = dtype if dtype == "float32" else f"mixed_{dtype}"
    config = model.config
    if config.mlm:
        return build_from_weights(model.weights, PretrainingModel, config, dtype=policy)
    return build_from_weights(model.weights, MultitaskModel, config, model.layout, dtype=policy)


def _get_tf_variables(keras_model: keras.Model) -> dict[str, tf.Variable]:
    """Returns the TensorFlow variable inside each of Keras's, by its name in a checkpoint."""
    return {name: variable.value for name, variable in get_named_variables(keras_model).items()}


def _create_variables(arrays: Arrays) -> dict[str, tf.Variable]:
    return {name: tf.Variable(array) for name, array in arrays.items()}


def _create_optimizer(model: Model, plan: Plan, trained: Tensors, *, dtype: str) -> AdamWeightDecay:
    head_learning_rate = plan.head_learning_rate or plan.learning_rate
    multipliers = {}
    for name in trained:
        multipliers[name] = compute_learning_rate_multiplier(
            name,
            num_layers=model.encoder.num_hidden_layers,
            layer_decay=plan.settings.layer_decay,
            head_multiplier=head_learning_rate / plan.learning_rate,
        )
    return AdamWeightDecay(
        weight_decay_rate=plan.settings.weight_decay,
        learning_rate_multipliers=multipliers,
        scales_loss=dtype == "float16",
    )
