"""A model's outputs, with dropout off."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import keras
import numpy as np
import tensorflow as tf

from tfbert.console import warn
from tfbert.errors import TfbertError
from tfbert.model.multitask import MultitaskModel
from tfbert.model.randomness import Tensor
from tfbert.runs.folder import Run
from tfbert.runs.memory import if_out_of_memory
from tfbert.settings.choices import Pooling
from tfbert.tasks import Task, Texts
from tfbert.text.coverage import UnknownTokens
from tfbert.text.features import Features, lay_out
from tfbert.text.graph.wordpiece import GraphWordPiece
from tfbert.text.packing import Packed, pack, pad_examples
from tfbert.text.rearrange import prefixed
from tfbert.threads import prefetch

if keras.backend.backend() != "tensorflow":
    raise TfbertError(
        f"Keras runs on {keras.backend.backend()} here, and tfbert's jobs need TensorFlow. "
        "Set KERAS_BACKEND=tensorflow before Keras is imported."
    )

T = TypeVar("T")


def packed_spec(length: int, examples: int) -> Packed:
    """The row count is left open, so a function is traced once, and only compiled for each."""
    tokens = tf.TensorSpec([None, length], tf.int32)
    places = tf.TensorSpec([examples], tf.int32)
    return Packed(tokens, tokens, tokens, tokens, places, places)


class Predictor:
    """Keeps what it compiles, also when its model gets other weights."""

    def __init__(self, model: MultitaskModel, batch_size: int) -> None:
        self.model, self.batch_size = model, batch_size
        self._forward = tf.function(self._outputs, jit_compile=True, autograph=False)

    @if_out_of_memory("Predicting", "Lower --eval_batch_size.")
    def __call__(
        self, batches: Iterable[Features], task: str | None, pooling: Pooling | None = None
    ) -> np.ndarray:
        """Each example's outputs or, with no task, its vector. No batch may exceed `batch_size`."""
        prefix_id, layout = self.model.config.prefix_id(task), self.model.layout
        spec = packed_spec(layout.max_seq_length, self.batch_size)
        function, outputs = self._forward.get_concrete_function(spec, task, pooling), []
        for features in (prefixed(each, prefix_id, layout) for each in batches):
            packed = Packed(*map(tf.constant, pack(*pad_examples(features, self.batch_size))))
            outputs.append(function(packed, task, pooling).numpy()[: len(features.input_ids)])
        return np.concatenate(outputs)

    def _outputs(self, packed: Packed, task: str | None, pooling: Pooling) -> Tensor:
        if task is None:
            return self.model.encoder.pool(self.model.encoder.below_last(packed), pooling)
        return self.model(packed, examples={task: None})[task]


class Pipeline:
    """From texts, prepared as the records were, to a task's outputs or else to embeddings."""

    def __init__(self, run: Run, model: MultitaskModel, task: Task | None, batch_size: int) -> None:
        self._tokenizer, self._layout = GraphWordPiece(run.vocabulary, run.clean(task)), run.layout
        self._predictor, self._task = Predictor(model, batch_size), task.name if task else None
        self._has_warned = False

    def __call__(
        self, chunks: Iterable[tuple[T, Texts]], pooling: Pooling | None = None
    ) -> Iterator[tuple[T, np.ndarray]]:
        """Replaces each chunk's texts by their outputs."""

        def featurized(chunk: tuple[T, Texts]) -> tuple[T, Features]:
            unknown.add(chunk[1], tokens := list(map(self._tokenizer, chunk[1])))
            return chunk[0], lay_out(tokens, self._tokenizer.vocabulary, self._layout)[0]

        size, unknown = self._predictor.batch_size, UnknownTokens(self._tokenizer.vocabulary)
        for rows, features in prefetch(featurized, chunks):
            starts = range(0, len(features.input_ids), size)
            batches = (Features(*(each[n : n + size] for each in features)) for n in starts)
            yield rows, self._predictor(batches, self._task, pooling)
        # Once, or a server's log would fill with it.
        for message in () if self._has_warned else unknown.warnings():
            warn(message)
            self._has_warned = True
