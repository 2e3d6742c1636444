"""A model's variables, under the names of Google's checkpoints."""

import keras
import numpy as np

from tfbert.configs.weights import Weights


def named_variables(model: keras.Model) -> dict[str, keras.Variable]:
    return {variable.checkpoint_name: variable for variable in model.weights}


def get_weights(model: keras.Model) -> dict[str, np.ndarray]:
    return {name: variable.numpy() for name, variable in named_variables(model).items()}


def with_weights(model: keras.Model, weights: Weights) -> keras.Model:
    """Sets every variable, so none stays random. Weights that the model lacks are passed over."""
    for name, variable in named_variables(model).items():
        variable.assign(weights[name])
    return model
