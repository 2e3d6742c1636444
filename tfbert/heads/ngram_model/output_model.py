"""The type in which the SVMs and the ridge regression hand over their weights."""

from typing import NamedTuple

import numpy as np


class OutputModel(NamedTuple):
    """The sparse linear model of one of a head's outputs."""

    features: np.ndarray  # the indices of the features that have a weight
    weights: np.ndarray  # of those features
    bias: float

    def negate(self) -> "OutputModel":
        """Returns the model whose output has the opposite sign."""
        return OutputModel(self.features, -self.weights, -self.bias)
