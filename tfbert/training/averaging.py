"""The running mean of the trained weights. It stays on their device until it is scored or saved."""

from collections.abc import Mapping

import tensorflow as tf

from tfbert.configs.weights import Weights
from tfbert.training.evaluation.selection import WeightAverage


class RunningMean:
    def __init__(self, trained: Mapping[str, tf.Variable], earlier: WeightAverage) -> None:
        self._trained, self.count = trained, earlier.count
        self._means = {name: tf.Variable(earlier.weights[name]) for name in trained if self.count}
        self._update = tf.function(self._included, [tf.TensorSpec([])], autograph=False)

    def update(self) -> None:
        if not self.count:  # a run that never averages needs no room for it
            self._means = {k: tf.Variable(tf.zeros(v.shape)) for k, v in self._trained.items()}
        self.count += 1
        self._update(float(self.count))

    def on_host(self) -> Weights:
        return {name: mean.numpy() for name, mean in self._means.items()}

    def _included(self, count: tf.Tensor) -> None:
        for name, mean in self._means.items():
            mean.assign_add((self._trained[name] - mean) / count)
