"""Runs a model on a sample of batches, to learn which errors of each sublayer would matter.

The outputs are multiplied by Gaussian noise and summed. The gradients of that sum then have the
second moment of Gauss and Newton's approximation, for the squared error of the outputs. It needs no
labels, and so suits every task type.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfbert.distillation.pruning.sublayers import Sublayer, list_sublayers
from tfbert.models.keras_engine import build_inference_model
from tfbert.models.layers import Dense
from tfbert.models.model import Model
from tfbert.models.multitask_model import ForwardPass, MultitaskModel
from tfbert.models.tensors import Tensor
from tfbert.runtime.model_config import PADDING_LOGIT
from tfbert.training.batches.batch import Batch

_MIN_SPREAD = 1e-2  # for a batch whose rows are all alike, as when it has only one


class Curvature(NamedTuple):
    """What pruning needs to know of one sublayer."""

    feature_mean: np.ndarray  # (features,): of what its output kernel reads
    feature_covariance: np.ndarray  # (features, features)
    gradient_moment: np.ndarray  # (hidden_size, hidden_size): at its output, summed over tokens
    token_count: int  # that the sublayer has read. The top block may read only [CLS]


def measure_curvatures(
    model: Model, batches: Sequence[Batch], seed: int
) -> dict[Sublayer, Curvature]:
    """Returns the curvature of each of the encoder's sublayers, with dropout off."""
    keras_model = build_inference_model(model.config, model.layout, model.weights)
    sublayers = list_sublayers(model.encoder.num_hidden_layers)
    taps = {sublayer: _insert_tap(keras_model, sublayer) for sublayer in sublayers}
    rng = np.random.default_rng(seed)
    for batch in batches:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            for tap in taps.values():
                tap.start_batch(tape)
            forward = keras_model.run_packed(batch.packed, batch.examples_by_task)
            noisy_sum = _sum_with_noise(forward, batch, rng)
        outputs = [tap.outputs for tap in taps.values()]
        gradients_by_tap = tape.gradient(noisy_sum, outputs)
        for tap, gradients in zip(taps.values(), gradients_by_tap, strict=True):
            tap.add_batch(gradients)
    return {sublayer: tap.compute_curvature() for sublayer, tap in taps.items()}


class _Tap:
    """Stands in for a sublayer's output layer, and sums the moments of what passes through it.

    The last block runs twice in a batch, if one head reads [CLS] and another every token.
    """

    def __init__(self, dense: Dense) -> None:
        self._dense = dense
        feature_count, hidden_size = dense.kernel.shape
        self._token_count = 0
        self._feature_sum = np.zeros(feature_count)
        self._feature_moment = np.zeros((feature_count, feature_count))
        self._gradient_moment = np.zeros((hidden_size, hidden_size))

    def start_batch(self, tape: tf.GradientTape) -> None:
        """Forgets the last batch's tensors. The tape will watch the new outputs."""
        self._tape = tape
        self._inputs: list[Tensor] = []
        self.outputs: list[Tensor] = []

    def __call__(self, features: Tensor) -> Tensor:
        output = self._dense(features)
        self._tape.watch(output)
        self._inputs.append(features)
        self.outputs.append(output)
        return output

    def add_batch(self, output_gradients: Sequence[Tensor]) -> None:
        """Adds the tokens that have a gradient, which leaves out the padding."""
        for inputs, gradients in zip(self._inputs, output_gradients, strict=True):
            is_read = tf.reduce_any(gradients != 0, axis=1)
            features = tf.boolean_mask(inputs, is_read)  # (tokens, features)
            self._token_count += len(features)
            self._feature_sum += tf.reduce_sum(features, axis=0).numpy()
            self._feature_moment += tf.matmul(features, features, transpose_a=True).numpy()
            self._gradient_moment += tf.matmul(gradients, gradients, transpose_a=True).numpy()

    def compute_curvature(self) -> Curvature:
        """Returns the moments of all batches so far."""
        count = max(self._token_count, 1)
        mean = self._feature_sum / count
        covariance = self._feature_moment / count - np.outer(mean, mean)
        return Curvature(mean, covariance, self._gradient_moment, count)


def _insert_tap(keras_model: MultitaskModel, sublayer: Sublayer) -> _Tap:
    block = keras_model.encoder.blocks[sublayer.layer]
    ending = block.attention_output if sublayer.part == "attention" else block.block_output
    tap = _Tap(ending.dense)
    ending.dense = tap  # type: ignore[assignment]  # the layer only calls it
    return tap


def _sum_with_noise(forward: ForwardPass, batch: Batch, rng: np.random.Generator) -> Tensor:
    """Returns the sum of every task's outputs and head inputs, each times its own noise."""
    terms = []
    for task, outputs in forward.outputs.items():
        head_inputs = forward.head_inputs[task]
        is_per_token = len(outputs.shape) == 3
        if is_per_token:  # leave out the padding, and the tokens of other tasks' examples
            outputs = tf.boolean_mask(outputs, outputs[..., 0] != PADDING_LOGIT)
            is_own_token = np.isin(batch.packed.example_ids, batch.targets[task].examples)
            head_inputs = tf.boolean_mask(head_inputs, is_own_token.ravel())
        terms += [_project_on_noise(outputs, rng), _project_on_noise(head_inputs, rng)]
    return tf.add_n(terms)


def _project_on_noise(rows: Tensor, rng: np.random.Generator) -> Tensor:
    """Returns the sum of the rows' values times noise, scaled so that all terms count alike."""
    centred = rows.numpy() - rows.numpy().mean(axis=0)
    spread = max(float(np.linalg.norm(centred)), _MIN_SPREAD)
    noise = rng.standard_normal(rows.shape, np.float32)
    return tf.reduce_sum(rows * noise) / spread
