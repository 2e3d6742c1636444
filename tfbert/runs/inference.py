"""A model's outputs, with dropout off."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import tensorflow as tf

from tfbert.datasets.tasks import Task
from tfbert.model.heads import forward
from tfbert.model.layers import Layers, Tensor
from tfbert.model.weights import Weights
from tfbert.records.packing import Packed, pack, pad_examples
from tfbert.runs.folder import Run
from tfbert.runs.memory import if_out_of_memory
from tfbert.text.features import Features, Featurizer
from tfbert.text.rearrange import prefixed
from tfbert.threads import ahead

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
    def __call__(self, weights: Weights, task: str, batches: Iterable[Features]) -> np.ndarray:
        """A row of outputs for each example, in order. No batch may exceed `batch_size`."""
        tensors = tf.nest.map_structure(tf.convert_to_tensor, weights)
        [prefix_id] = (head.prefix_id for head in self._model.heads if head.task == task)
        outputs, function = [], None
        for features in (prefixed(each, prefix_id, self._layout) for each in batches):
            count, length = features.input_ids.shape
            if function is None:
                spec = packed_spec(length, self.batch_size)
                function = self._forward.get_concrete_function(tensors, spec, task)
            packed = Packed(*map(tf.constant, pack(*pad_examples(features, self.batch_size))))
            outputs.append(function(tensors, packed, task).numpy()[:count])
        return np.concatenate(outputs)

    def _outputs(self, weights: dict[str, Tensor], packed: Packed, task: str) -> Tensor:
        layers = Layers(self._model.encoder, weights)
        return forward(self._model, layers, packed, {task: tf.range(self.batch_size)})[task]


def answered(
    run: Run, weights: Weights, task: Task, stretches: Iterable[tuple[T, Texts]], batch_size: int
) -> Iterator[tuple[T, np.ndarray]]:
    """Replaces each stretch's texts by their outputs. They are prepared as the records were."""
    featurize = Featurizer(run.vocabulary, run.layout, task.clean)
    predictor, tensors = Predictor(run, batch_size), tf.nest.map_structure(tf.constant, weights)
    for rows, (features, _) in ahead(lambda each: (each[0], featurize(each[1])), stretches):
        starts = range(0, len(features.input_ids), batch_size)
        batches = (Features(*(each[n : n + batch_size] for each in features)) for n in starts)
        yield rows, predictor(tensors, task.name, batches)
