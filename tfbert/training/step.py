"""Training steps, on any number of replicas.

Keras's `fit` cannot run XLA under MirroredStrategy, and it clips before the replicas' gradients
are summed. Here XLA compiles the gradients and the update, and the all-reduce stands between them.

TensorFlow spends 0.1 ms on each array that it is given, which would leave a GPU waiting. So a call
takes the batches of many steps, stacked, and loops over them in its graph.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfbert.models.devices import without_tf32
from tfbert.models.model import Model
from tfbert.models.multitask_model import MultitaskModel
from tfbert.models.packing import Packed
from tfbert.models.pretraining_model import PretrainingModel
from tfbert.models.tensors import DEFAULT_MATMUL, Tensor, using_matmul
from tfbert.models.variables import build_from_weights, get_named_variables
from tfbert.pretrained.weights import Weights
from tfbert.runtime.arrays import Arrays
from tfbert.training.distribute import Devices
from tfbert.training.losses import AnyBatch, Batch, Loss, Objective, Targets
from tfbert.training.optimizer import LOSS_SCALE, Adam, rate_multiplier
from tfbert.training.plan import Plan

Steps = Sequence[Sequence[AnyBatch]]  # each a batch in shards: one or more for each replica


class StepResults(NamedTuple):
    """Of some steps. They are tensors, so that the next steps need not wait for their values."""

    loss: Tensor  # (steps,), like the next two
    terms: dict[str, Tensor]  # parts of the loss, by their curves' tags
    gradient_norm: Tensor
    outputs: tuple[dict[str, Tensor], ...]  # by shard, on this worker; by task; then end to end


class TrainStep:
    """Trains a Keras model. It holds the optimizer's state, and the objective's own weights."""

    def __init__(self, model: Model, plan: Plan, devices: Devices, objective: Objective) -> None:
        weights = model.weights
        settings, self._objective = plan.settings, objective
        self._strategy = devices.strategy
        self._cluster = devices.cluster
        self._shards = devices.shards
        self._any_length = not plan.compiles
        depth, decay = model.config.encoder.num_hidden_layers, settings.layer_decay
        head_share = (plan.head_learning_rate or plan.learning_rate) / plan.learning_rate
        only_products = devices.dtype == "bfloat16" and not devices.has_gpu
        self._product = rounded_product if only_products else DEFAULT_MATMUL
        with self._strategy.scope():
            self.model = _model(model, weights, "float32" if only_products else devices.dtype)
            variables = get_named_variables(self.model)
            self._learned = {k: tf.Variable(v) for k, v in objective.initial_weights().items()}
            self._weights = {name: each.value for name, each in variables.items()} | self._learned
            self.trained = {k: v for k, v in self._weights.items() if k.startswith(plan.trained)}
            rates = {name: rate_multiplier(name, depth, decay, head_share) for name in self.trained}
            self._optimizer = Adam(settings.weight_decay, rates, devices.dtype == "float16")
            state = self._optimizer.first_state(self.trained)
            self._variables = self._weights | {k: tf.Variable(v) for k, v in state.items()}
        # Such as a pooler under mean pooling, which stays for the runs that start from this one.
        self._unused = {name: v for name, v in weights.items() if name not in self._weights}
        compiled = partial(tf.function, jit_compile=plan.compiles, autograph=False)
        self._compiled_gradients = compiled(self._gradients)
        self._compiled_update = compiled(self._update)
        self._loops: dict[tuple[str, ...], Callable[..., StepResults]] = {}

    @without_tf32()
    def __call__(self, steps: Steps, rates: Sequence[float]) -> StepResults:
        """The steps have the same tasks. How they are divided among calls changes nothing."""
        like = steps[0][0]
        if (tasks := tuple(like.targets)) not in self._loops:
            specs = batch_spec(like, self._any_length)
            arrays = [tf.TensorSpec([None, *s.shape], s.dtype) for s in tf.nest.flatten(specs)]
            signature = arrays, tf.TensorSpec([None] * 3, tf.int32), tf.TensorSpec([None])
            loop = tf.function(partial(self._loop, specs), autograph=False)
            self._loops[tasks] = loop.get_concrete_function(*signature)
        stacked = _stacked([batch for batches in steps for batch in batches])
        return self._loops[tasks](*stacked, np.array(rates, np.float32))

    def weights(self) -> Arrays:
        return self._unused | {name: each.numpy() for name, each in self._weights.items()}

    def state(self) -> Arrays:
        """The weights, and all else that the next step depends on."""
        return {name: np.asarray(variable.numpy()) for name, variable in self._variables.items()}

    def restore(self, state: Weights) -> None:
        """Gives every worker the chief's `state`."""
        for name, variable in self._variables.items():
            variable.assign(self._cluster.broadcast(state[name]))

    def _loop(self, specs: Any, arrays: list[Tensor], shapes: Tensor, rates: Tensor) -> StepResults:
        # Traced first by itself, the step shows what it returns, and so what the loop has to keep.
        traced = tf.function(self._step, autograph=False)
        step = traced.get_concrete_function([specs] * self._shards, tf.TensorSpec([]))

        def take_step(n: Tensor, kept: list[tf.TensorArray]) -> tuple[Tensor, list[tf.TensorArray]]:
            shards = (n * self._shards + index for index in range(self._shards))
            results = step([_unstacked(specs, arrays, shapes, each) for each in shards], rates[n])
            pairs = zip(kept, tf.nest.flatten(results), strict=True)
            return n + 1, [array.write(n, value) for array, value in pairs]

        count, like = tf.size(rates), step.structured_outputs
        kept = [tf.TensorArray(v.dtype, count, infer_shape=False) for v in tf.nest.flatten(like)]
        _, kept = tf.while_loop(lambda n, _: n < count, take_step, (0, kept), parallel_iterations=1)
        return tf.nest.pack_sequence_as(like, [array.concat() for array in kept])

    def _step(self, batches: Sequence[AnyBatch], rate: Tensor) -> StepResults:
        strategy, count = self._strategy, self._shards // self._strategy.num_replicas_in_sync
        per_replica = strategy.experimental_distribute_values_from_function(
            lambda context: batches[context.replica_id_in_sync_group * count :][:count]
        )
        by_replica = strategy.run(self._replica_step, (per_replica, rate))
        results = strategy.experimental_local_results(by_replica)
        return results[0]._replace(outputs=tuple(part for each in results for part in each.outputs))

    def _replica_step(self, batches: Sequence[AnyBatch], rate: Tensor) -> StepResults:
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
        norm, terms = self._compiled_update(gradients, rate), {k: v[None] for k, v in terms.items()}
        return StepResults(total[None], terms, norm[None], tuple(outputs))

    def _gradients(self, batch: AnyBatch) -> tuple[dict[str, Tensor], Loss]:
        with tf.GradientTape() as tape, using_matmul(self._product):
            loss = self._objective(self.model, batch, self._learned, self._shards)
            scaled = loss.total * self._variables[LOSS_SCALE]
        # As in the original, a weight that the loss does not reach is left alone.
        gradients = tape.gradient(scaled, self.trained).items()
        return {k: tf.convert_to_tensor(g) for k, g in gradients if g is not None}, loss

    def _update(self, gradients: Mapping[str, Tensor], rate: Tensor) -> Tensor:
        new, norm = self._optimizer.update(self._variables, gradients, rate)
        for name, value in new.items():
            self._variables[name].assign(value)
        return norm


def _model(model: Model, weights: Weights, dtype: str) -> keras.Model:
    policy = dtype if dtype == "float32" else f"mixed_{dtype}"
    if model.config.mlm:
        return build_from_weights(weights, PretrainingModel, model.config, dtype=policy)
    return build_from_weights(weights, MultitaskModel, model.config, model.layout, dtype=policy)


# --- Handing batches to a graph


def batch_spec(batch: AnyBatch, any_length: bool = False) -> AnyBatch:
    """Leaves open the sizes that differ between batches, so that a step is traced only once."""

    def spec(array: Any, is_open: bool = False) -> tf.TensorSpec:
        return tf.TensorSpec([None] * array.ndim if is_open else array.shape, array.dtype)

    length = None if any_length else batch.packed.input_ids.shape[1]
    tokens = tf.TensorSpec([None, length], tf.int32)
    packed = Packed(tokens, tokens, tokens, tokens, *map(spec, batch.packed[4:]))
    fixed = tf.nest.map_structure(spec, batch)._replace(packed=packed)
    if isinstance(batch, Batch):
        return fixed
    mlm = Targets(*(spec(each, is_open=True) for each in batch.targets["mlm"]))
    places = spec(batch.places, is_open=True)
    return fixed._replace(targets=fixed.targets | {"mlm": mlm}, places=places)


def _stacked(batches: Sequence[AnyBatch]) -> tuple[list[np.ndarray], np.ndarray]:
    """Each array of all batches, padded to the largest, and the first two sizes that each had."""
    columns = list(zip(*map(tf.nest.flatten, batches), strict=True))
    arrays, shapes = [], np.zeros((len(columns), len(batches), 2), np.int32)
    for column, sizes in zip(columns, shapes, strict=True):
        found = [each.shape for each in column]
        sizes[:, : len(found[0])] = [each[:2] for each in found]
        if len(set(found)) == 1:
            arrays.append(np.array(column))
            continue
        arrays.append(np.zeros((len(column), *np.max(found, axis=0)), column[0].dtype))
        for room, each in zip(arrays[-1], column, strict=True):
            room[tuple(map(slice, each.shape))] = each
    return arrays, shapes


def _unstacked(specs: AnyBatch, arrays: list[Tensor], shapes: Tensor, n: Tensor) -> AnyBatch:
    found = []
    for index, (spec, array) in enumerate(zip(tf.nest.flatten(specs), arrays, strict=True)):
        cuts = (slice(None if size else shapes[index, n, k]) for k, size in enumerate(spec.shape))
        found.append(tf.ensure_shape(array[n, *cuts], spec.shape))
    return tf.nest.pack_sequence_as(specs, found)


# --- bfloat16 on a CPU, where only the large matrix products gain from it. XLA has no other
# arithmetic in that type, and converts before and after each op. So the model stays in float32,
# and only a dense layer's operands are rounded.


_WIDTH_STEP = 16


def rounded_product(x: Tensor, kernel: Tensor) -> Tensor:
    # For other widths, such as a head's, XLA may take a loop that also sums in bfloat16.
    is_regular = all(width % _WIDTH_STEP == 0 for width in kernel.shape)
    return _rounded(x, kernel) if is_regular else DEFAULT_MATMUL(x, kernel)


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
