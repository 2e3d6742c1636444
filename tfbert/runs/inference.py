"""A model's outputs, with dropout off."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import keras
import numpy as np
import tensorflow as tf

from tfbert.datasets.tasks import Task
from tfbert.errors import TfbertError
from tfbert.model.heads import outputs_of
from tfbert.model.layers import Layers, Tensor
from tfbert.model.weights import Weights
from tfbert.records.packing import Packed, pack, pad_examples
from tfbert.runs.folder import Run
from tfbert.runs.memory import if_out_of_memory
from tfbert.scoring.metrics import decide, probabilities
from tfbert.text.features import Features, Featurizer
from tfbert.text.rearrange import prefixed
from tfbert.threads import ahead

if keras.backend.backend() != "tensorflow":
    raise TfbertError(
        f"Keras runs on {keras.backend.backend()} here, and tfbert's jobs need TensorFlow. "
        "Set KERAS_BACKEND=tensorflow before Keras is imported."
    )

T = TypeVar("T")
Texts = Sequence[Sequence[str]]  # one column of texts, or two


def packed_spec(length: int, examples: int) -> Packed:
    """The row count is left open, so a function is traced once, and only compiled for each."""
    tokens = tf.TensorSpec([None, length], tf.int32)
    places = tf.TensorSpec([examples], tf.int32)
    return Packed(tokens, tokens, tokens, tokens, places, places)


class Predictor:
    """Keeps its compiled functions between calls, whatever the weights."""

    def __init__(self, run: Run, batch_size: int) -> None:
        self.batch_size = batch_size
        self._model, self._layout = run.model, run.layout
        self._forward = tf.function(self._outputs, jit_compile=True, autograph=False)

    @if_out_of_memory("Predicting", "Lower --eval_batch_size.")
    def __call__(
        self, weights: Weights, task: str | None, batches: Iterable[Features]
    ) -> np.ndarray:
        """A row of outputs for each example, in order. No batch may exceed `batch_size`."""
        tensors = tf.nest.map_structure(tf.convert_to_tensor, weights)
        prefix_id = self._model.prefix_id(task)
        outputs, function = [], None
        for features in (prefixed(each, prefix_id, self._layout) for each in batches):
            count, length = features.input_ids.shape
            if function is None:
                spec = packed_spec(length, self.batch_size)
                function = self._forward.get_concrete_function(tensors, spec, task)
            packed = Packed(*map(tf.constant, pack(*pad_examples(features, self.batch_size))))
            outputs.append(function(tensors, packed, task).numpy()[:count])
        return np.concatenate(outputs)

    def _outputs(self, weights: dict[str, Tensor], packed: Packed, task: str | None) -> Tensor:
        return outputs_of(self._model, Layers(self._model.encoder, weights), packed, task)


class Pipeline:
    """From texts, prepared as the records were, to a task's outputs or else to embeddings."""

    def __init__(self, run: Run, weights: Weights, task: Task | None, batch_size: int) -> None:
        self._featurize = Featurizer(run.vocabulary, run.layout, run.clean(task))
        self._predictor, self._task = Predictor(run, batch_size), task.name if task else None
        self._tensors = tf.nest.map_structure(tf.convert_to_tensor, weights)

    def __call__(self, stretches: Iterable[tuple[T, Texts]]) -> Iterator[tuple[T, np.ndarray]]:
        """Replaces each stretch's texts by their outputs."""
        size = self._predictor.batch_size
        featurized = ahead(lambda each: (each[0], self._featurize(each[1])), stretches)
        for rows, (features, _) in featurized:
            starts = range(0, len(features.input_ids), size)
            batches = (Features(*(each[n : n + size] for each in features)) for n in starts)
            yield rows, self._predictor(self._tensors, self._task, batches)


def answer_columns(task: Task) -> list[str]:
    return ["prediction", *(f"probability_{name}" for name in task.classes)]


def answers(task: Task, outputs: np.ndarray) -> list[list[object]]:
    """A row of `answer_columns` for each row of outputs."""
    if task.kind == "regression":
        return outputs.tolist()
    pairs = zip(decide(task, outputs), probabilities(outputs).tolist(), strict=True)
    return [[task.classes[answer], *each] for answer, each in pairs]
