"""A model's outputs, with dropout off."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from tfbert.console import progress
from tfbert.datasets.tasks import Task
from tfbert.model.heads import forward
from tfbert.model.layers import Layers, Tensor
from tfbert.model.weights import Weights
from tfbert.records.packing import Packed, pack, pad_examples
from tfbert.runs.folder import Run
from tfbert.text.features import Features, Featurizer
from tfbert.text.rearrange import prefixed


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

    def __call__(self, weights: Weights, task: str, batches: Iterable[Features]) -> np.ndarray:
        """A row of outputs for each example, in order. No batch may exceed `batch_size`."""
        tensors = {name: tf.constant(value) for name, value in weights.items()}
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


def outputs_for_texts(
    run: Run, weights: Weights, task: Task, texts: Sequence[Sequence[str]], batch_size: int
) -> np.ndarray:
    """Outputs for one list of texts or two, prepared just as the run's records were."""
    featurizer = Featurizer(run.vocabulary, run.layout, task.clean)

    def batches() -> Iterator[Features]:
        with progress("Predicting", len(texts[0])) as update:
            for number, (features, _) in enumerate(featurizer.batches(texts, batch_size)):
                update(number * batch_size, "")
                yield features

    return Predictor(run, batch_size)(weights, task.name, batches())
