"""The average of the weights along a run. It overfits later than the weights themselves."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import tensorflow as tf

from tfbert.pretrained.weights import Weights


@dataclass(frozen=True)
class WeightAverage:
    """The mean of the trained weights at so many steps."""

    count: int = 0
    weights: Weights = field(default_factory=dict)


class WeightAverager:
    """Keeps the running mean on the weights' own device, until it is scored or saved."""

    def __init__(self, trained: Mapping[str, tf.Variable], earlier: WeightAverage) -> None:
        self.count = earlier.count
        self._trained = trained
        self._means: dict[str, tf.Variable] = {}
        if earlier.count:
            self._means = {name: tf.Variable(earlier.weights[name]) for name in trained}
        self._compiled_add = tf.function(self._add, [tf.TensorSpec([])], autograph=False)

    def update(self) -> None:
        """Adds the weights as they are now."""
        if not self.count:  # a run that never averages needs no room for it
            self._means = {
                name: tf.Variable(tf.zeros(variable.shape))
                for name, variable in self._trained.items()
            }
        self.count += 1
        self._compiled_add(float(self.count))

    def copy_to_host(self) -> WeightAverage:
        """Returns the mean so far, in NumPy arrays."""
        return WeightAverage(self.count, {name: mean.numpy() for name, mean in self._means.items()})

    def _add(self, count: tf.Tensor) -> None:
        for name, mean in self._means.items():
            mean.assign_add((self._trained[name] - mean) / count)
