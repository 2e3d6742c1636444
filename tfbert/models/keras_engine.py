"""Runs the Keras model on TensorFlow, with dropout off, on one device or on several."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfbert.models.cuda_kernels import warn_of_missing_kernels
from tfbert.models.multitask_model import MultitaskModel
from tfbert.models.packing import BatchShape, Packed, pack_by_length, pack_into_shapes
from tfbert.models.tensorflow_backend import (
    has_gpu,
    if_out_of_memory,
    if_weights_do_not_fit,
    without_tf32,
)
from tfbert.models.tensors import Tensor
from tfbert.models.variables import build_from_weights, set_weights
from tfbert.pretrained.weights import Weights, has_pooler
from tfbert.runtime.engine import EmbeddingSpec, HeadOutputs, HiddenVectors
from tfbert.runtime.layout import Features, Layout
from tfbert.runtime.model_config import PADDING_LOGIT, ModelConfig
from tfbert.runtime.task_prefix import add_task_prefix
from tfbert.runtime.threads import prefetch

# The tokens in a batch, for each of its examples. A CPU is fastest on what fits in its cache.
_CPU_TOKENS_PER_EXAMPLE = 16
_GPU_TOKENS_PER_EXAMPLE = 128
_FEW_EXAMPLES = 8
_SHORT_LENGTH = 32  # a single text of up to so many tokens has a shape of its own


class _Request(NamedTuple):
    """What to compute from a batch."""

    key: Hashable  # under which its traced function is kept
    compute: Callable[[MultitaskModel, Packed], Tensor]
    at_padding: float = 0  # of an output for every token


class KerasEngine:
    """An `Engine`. With XLA it compiles at most four shapes, and keeps them for new weights."""

    is_batch_invariant = False  # records that are packed otherwise round otherwise

    def __init__(
        self,
        config: ModelConfig,
        layout: Layout,
        weights: Weights,
        *,
        batch_size: int,
        xla: bool,
        devices: Sequence[str] = (),
    ) -> None:
        """Builds a copy of the model on each of the `devices`, or else on the default device."""
        warn_of_missing_kernels()
        self.config = config
        self.layout = layout
        self._batch_size = batch_size
        self._replicas = []
        places: Sequence[str | None] = devices if devices else (None,)
        for device in places:
            with _on_device(device):
                model = build_inference_model(config, layout, weights)
                self._replicas.append(_Replica(model, device, batch_size=batch_size, xla=xla))

    def set_weights(self, weights: Weights) -> None:
        """Replaces the weights, so that nothing is traced or compiled again."""
        with if_weights_do_not_fit():
            for replica in self._replicas:
                set_weights(replica.model, weights)

    def logits(self, features: Features, task: str) -> np.ndarray:
        def compute(model: MultitaskModel, packed: Packed) -> Tensor:
            return model(packed, examples={task: None})[task]

        features = add_task_prefix(features, self.config, task, self.layout)
        return self._run(features, _Request(("logits", task), compute, at_padding=PADDING_LOGIT))

    def run_heads(
        self, features: Features, tasks: Sequence[str], *, with_vectors: Collection[str] = ()
    ) -> dict[str, HeadOutputs]:
        tasks_by_prefix = defaultdict(list)
        for task in tasks:
            tasks_by_prefix[self.config.prefix_id(task)].append(task)
        results: dict[str, HeadOutputs] = {}
        for group in tasks_by_prefix.values():
            prefixed = add_task_prefix(features, self.config, group[0], self.layout)
            vector_tasks = tuple(task for task in group if task in with_vectors)
            results |= self._run_one_pass(prefixed, tuple(group), vector_tasks)
        return results

    def _run_one_pass(
        self, features: Features, tasks: tuple[str, ...], with_vectors: tuple[str, ...]
    ) -> dict[str, HeadOutputs]:
        def compute(model: MultitaskModel, packed: Packed) -> Tensor:
            return model.run_text_heads(packed, tasks, with_vectors)

        columns = self._run(features, _Request((tasks, with_vectors), compute))
        results = {}
        for task in tasks:
            logits, columns = np.split(columns, [self.config.head(task).outputs], axis=1)
            vectors = None
            if task in with_vectors:
                both, columns = np.split(columns, [2 * self.config.encoder.hidden_size], axis=1)
                vectors = HiddenVectors.split(both)
            results[task] = HeadOutputs(logits, vectors)
        return results

    def embed(self, features: Features, spec: EmbeddingSpec) -> np.ndarray:
        def compute(model: MultitaskModel, packed: Packed) -> Tensor:
            layers = spec.layers or [len(model.encoder.blocks) - 1]
            vectors = model.encoder.embed(packed, spec.pooling, layers)
            return model.encoder.for_token_heads(vectors) if spec.for_token_heads else vectors

        return self._run(features, _Request(spec, compute))

    def _run(self, features: Features, request: _Request) -> np.ndarray:
        """Gives each device a share of the rows, if there is at least a batch for each."""
        count = len(features.input_ids)
        replicas = self._replicas[: math.ceil(count / self._batch_size)]
        if len(replicas) <= 1:
            return self._replicas[0].run(features, request)
        shares = np.array_split(np.arange(count), len(replicas))

        def run_share(index: int) -> np.ndarray:
            share = features.select(shares[index])
            return replicas[index].run(share, request)

        results = prefetch(run_share, range(len(replicas)), workers=len(replicas))
        return np.concatenate(list(results))


def build_inference_model(config: ModelConfig, layout: Layout, weights: Weights) -> MultitaskModel:
    """Builds the model in float32, whatever Keras's global policy, and with any pooler."""
    with if_weights_do_not_fit():
        return build_from_weights(
            weights, MultitaskModel, config, layout, has_pooler(weights), dtype="float32"
        )


class _Replica:
    """One device's copy of the model, with its traced functions."""

    def __init__(
        self, model: MultitaskModel, device: str | None, *, batch_size: int, xla: bool
    ) -> None:
        self.model = model
        self._device = device
        self._xla = xla
        self._shapes = _choose_batch_shapes(batch_size, model.layout.max_seq_length)
        self._functions: dict[Hashable, Callable[..., Tensor]] = {}

    @if_out_of_memory("Predicting", "Lower --eval_batch_size.")
    @without_tf32()
    def run(self, features: Features, request: _Request) -> np.ndarray:
        """Packs the records into batches, runs those, and returns the results in their order."""
        length = features.input_ids.shape[1]
        record_indices = []
        results = []
        with _on_device(self._device):
            function = self._trace(request)
            for indices, packed in self._pack(features):
                result = function(np.stack(packed[:4]), np.stack(packed[4:])).numpy()
                result = result[: len(indices)]
                if result.ndim == 3:  # [records, tokens, width], of rows that may have been cut
                    padding = [(0, 0), (0, length - result.shape[1]), (0, 0)]
                    result = np.pad(result, padding, constant_values=request.at_padding)
                record_indices.append(indices)
                results.append(result)
        return np.concatenate(results)[np.argsort(np.concatenate(record_indices))]

    def _pack(self, features: Features) -> Iterator[tuple[np.ndarray, Packed]]:
        """Yields each batch with the indices of its records."""
        count, length = features.input_ids.shape
        for_short_texts = self._shapes[-1]
        for_long_texts = self._shapes[max(len(self._shapes) - 2, 0)]
        if not self._xla:  # any shape will do
            return pack_by_length(features, for_short_texts.rows * length)
        if count == 1 and features.input_mask.sum() <= _SHORT_LENGTH < length:
            shortened = Features(*(array[:, :_SHORT_LENGTH] for array in features))
            return pack_into_shapes(shortened, [BatchShape(1, 1)])
        if count < for_short_texts.examples / 2:
            return pack_into_shapes(features, self._shapes)

        # Many texts keep to one shape. Another for the last few would not repay its compiling.
        texts_that_fit = for_long_texts.rows * length / features.input_mask.sum(axis=1).mean()
        are_long = (
            for_long_texts.rows == for_short_texts.rows
            and texts_that_fit <= for_long_texts.examples
        )
        return pack_into_shapes(features, [for_long_texts if are_long else for_short_texts])

    def _trace(self, request: _Request) -> Callable[..., Tensor]:
        """Returns the request's function, and traces it the first time.

        The function takes the six arrays of `Packed` stacked into two, since TensorFlow spends
        0.1 ms on each argument.
        """
        if request.key not in self._functions:

            def compute(by_token: Tensor, by_example: Tensor) -> Tensor:
                packed = Packed(*tf.unstack(by_token), *tf.unstack(by_example))
                return request.compute(self.model, packed)

            function = tf.function(compute, jit_compile=self._xla, autograph=False)
            self._functions[request.key] = function.get_concrete_function(
                tf.TensorSpec([4, None, None], tf.int32),  # [arrays, rows, length]
                tf.TensorSpec([2, None], tf.int32),  # [arrays, examples]
            )
        return self._functions[request.key]


def _on_device(device: str | None) -> "tf.device":
    return nullcontext() if device is None else tf.device(device)


def _choose_batch_shapes(batch_size: int, length: int) -> list[BatchShape]:
    """Returns the shapes for a few texts, many long ones and many short ones, if distinct."""
    tokens_per_example = _GPU_TOKENS_PER_EXAMPLE if has_gpu() else _CPU_TOKENS_PER_EXAMPLE
    rows = min(max(batch_size * tokens_per_example // length, 1), batch_size)
    shapes = {
        BatchShape(rows=1, examples=min(_FEW_EXAMPLES, batch_size)),
        BatchShape(rows=rows, examples=max(batch_size // 4, rows)),
        BatchShape(rows=rows, examples=batch_size),
    }
    return sorted(shapes)
