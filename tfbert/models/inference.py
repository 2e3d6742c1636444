"""A Keras model's outputs, with dropout off, on one device or on several."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import keras
import numpy as np
import tensorflow as tf

from tfbert.models.heads import MultitaskModel
from tfbert.models.layers import Tensor, from_weights, set_weights
from tfbert.models.onnx_graph import onnx_bytes
from tfbert.models.packing import BatchShape, Packed, pack_by_length, pack_into
from tfbert.pretrained.weights import Weights, has_pooler
from tfbert.runtime.config import AT_PADDING, BertConfig, ModelConfig
from tfbert.runtime.decoding import Wanted, WithVectors
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.features import Features, Layout, for_head
from tfbert.runtime.pipeline import prefetch
from tfbert.runtime.serving import Session

# The tokens in a batch, for each of its examples. A CPU is fastest on what fits in its cache.
_TOKENS = {"CPU": 16, "GPU": 128}
_LIGHT_WIDTH = 256
_SHORT = 32  # one text of up to so many tokens has a shape of its own

if keras.backend.backend() != "tensorflow":
    raise TfbertError(
        f"Keras runs on {keras.backend.backend()} here, and tfbert's jobs need TensorFlow. "
        "Set KERAS_BACKEND=tensorflow before Keras is imported."
    )


@contextmanager
def if_out_of_memory(work: str, cure: str) -> Iterator[None]:
    try:
        yield
    except (tf.errors.ResourceExhaustedError, MemoryError) as error:
        raise TfbertError(f"{work} ran out of memory. {cure}") from error


_EXACT_CALLS, _LOCK = list[bool](), threading.Lock()


@contextmanager
def without_tf32() -> Iterator[None]:
    """From Ampere on, TensorFlow would round float32 products to 10 bits.

    The switch is the whole process's, so the last call to end leaves it as the first one found it.
    """
    switch = tf.config.experimental.enable_tensor_float_32_execution
    with _LOCK:
        _EXACT_CALLS.append(tf.config.experimental.tensor_float_32_execution_enabled())
        switch(False)
    try:
        yield
    finally:
        with _LOCK:
            switch(_EXACT_CALLS.pop() and not _EXACT_CALLS)


def inference_model(model: ModelConfig, layout: Layout, weights: Weights) -> MultitaskModel:
    """In float32, whatever Keras's global policy, and with any pooler, for embeddings."""
    pooler = has_pooler(weights)
    return from_weights(weights, MultitaskModel, model, layout, pooler, dtype="float32")


class Predictor:
    """With XLA it compiles at most four shapes, and keeps them when the weights change."""

    def __init__(self, model: MultitaskModel, batch_size: int, xla: bool = True) -> None:
        self.model, self._xla = model, xla
        self._shapes = _batch_shapes(batch_size, model.layout.max_seq_length)
        self._function = cache(self._traced)

    @if_out_of_memory("Predicting", "Lower --eval_batch_size.")
    @without_tf32()
    def __call__(self, features: Features, wanted: Wanted) -> np.ndarray:
        """Each record's outputs for a task, or its vectors."""
        task = wanted.task if isinstance(wanted, WithVectors) else wanted
        features = for_head(features, self.model.config, task, self.model.layout)
        length, function = features.input_ids.shape[1], self._function(wanted)
        order, parts = [], []
        for chosen, packed in self._batches(features):
            outputs = function(np.stack(packed[:4]), np.stack(packed[4:])).numpy()[: len(chosen)]
            if outputs.ndim == 3:  # for each token, in rows that may have been cut
                cut = [(0, 0), (0, length - outputs.shape[1]), (0, 0)]
                filler = AT_PADDING if isinstance(wanted, str) else 0
                outputs = np.pad(outputs, cut, constant_values=filler)
            order.append(chosen)
            parts.append(outputs)
        return np.concatenate(parts)[np.argsort(np.concatenate(order))]

    def _batches(self, features: Features) -> Iterator[tuple[np.ndarray, Packed]]:
        count, length = features.input_ids.shape
        *_, for_long, for_short = self._shapes[0], *self._shapes
        if not self._xla:
            return pack_by_length(features, for_short.rows * length)
        if count == 1 and features.input_mask.sum() <= _SHORT < length:
            return pack_into(Features(*(each[:, :_SHORT] for each in features)), [BatchShape(1, 1)])
        if count < for_short.examples / 2:
            return pack_into(features, self._shapes)
        # Many texts keep to one shape. Another for the last few would not repay its compiling.
        fit = for_long.rows * length / features.input_mask.sum(axis=1).mean()
        is_long = for_long.rows == for_short.rows and fit <= for_long.examples
        return pack_into(features, [for_long if is_long else for_short])

    def _traced(self, wanted: Wanted) -> Callable[..., Tensor]:
        """It takes two arrays in place of six, since TensorFlow spends 0.1 ms on each."""

        def outputs(tokens: Tensor, places: Tensor) -> Tensor:
            return self._outputs(Packed(*tf.unstack(tokens), *tf.unstack(places)), wanted)

        shapes = [4, None, None], [2, None]
        function = tf.function(outputs, jit_compile=self._xla, autograph=False)
        return function.get_concrete_function(*(tf.TensorSpec(s, tf.int32) for s in shapes))

    def _outputs(self, packed: Packed, wanted: Wanted) -> Tensor:
        if isinstance(wanted, str):
            return self.model(packed, examples={wanted: None})[wanted]
        if isinstance(wanted, WithVectors):
            return self.model.with_vectors(packed, wanted.task)
        layers = wanted.layers or [len(self.model.encoder.blocks) - 1]
        vectors = self.model.encoder.embed(packed, wanted.pooling, layers)
        return self.model.encoder.for_token_heads(vectors) if wanted.for_token_heads else vectors


def _batch_shapes(batch_size: int, length: int) -> list[BatchShape]:
    """For a few texts, for many long ones, and for many short ones."""
    tokens = batch_size * _TOKENS["GPU" if tf.config.list_logical_devices("GPU") else "CPU"]
    rows = min(max(tokens // length, 1), batch_size)
    shapes = (1, 8), (rows, max(batch_size // 4, rows)), (rows, batch_size)
    return sorted({BatchShape(count, min(examples, batch_size)) for count, examples in shapes})


class SpreadPredictor:
    """On each of a worker's devices, with a copy of the model and a share of the rows."""

    def __init__(
        self, make: Callable[[], MultitaskModel], devices: Sequence[str], batch_size: int, xla: bool
    ) -> None:
        self._predictors, self._batch_size = {}, batch_size
        for device in devices:
            with tf.device(device):
                self._predictors[device] = Predictor(make(), batch_size, xla)

    def set_weights(self, weights: Weights) -> None:
        for each in self._predictors.values():
            set_weights(each.model, weights)

    def __call__(self, features: Features, wanted: Wanted) -> np.ndarray:
        def outputs(share: tuple[str, np.ndarray]) -> np.ndarray:
            device, rows = share
            with tf.device(device):
                return self._predictors[device](Features(*(f[rows] for f in features)), wanted)

        count = len(features.input_ids)
        parts = min(len(self._predictors), -(-count // self._batch_size))
        shares = zip(self._predictors, np.array_split(np.arange(count), parts), strict=False)
        return np.concatenate(list(prefetch(outputs, shares, parts)))


def is_light(encoder: BertConfig) -> bool:
    """Its ops are so small that, on one CPU, ONNX Runtime takes a third of TensorFlow's time."""
    return encoder.hidden_size <= _LIGHT_WIDTH and len(tf.config.list_logical_devices()) == 1


class OnnxPredictor:
    """In `SpreadPredictor`'s place, for a light model. `whole` restores a pruned vocabulary."""

    def __init__(
        self, model: ModelConfig, layout: Layout, whole: Callable[[Weights], Weights]
    ) -> None:
        self._model, self._layout, self._whole = model, layout, whole
        self._weights: Weights | None = None

    def set_weights(self, weights: Weights) -> None:
        if weights is not self._weights:
            graph, self._weights = onnx_bytes(self._model, self._whole(weights)), weights
            pooled = [head.task for head in self._model.heads if not head.per_token]
            self._session = Session(graph, self._model, self._layout, with_vectors=pooled)

    def __call__(self, features: Features, wanted: Wanted) -> np.ndarray:
        return self._session(features, wanted)
