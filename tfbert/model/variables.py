"""A model's variables, under the names of Google's checkpoints."""

from typing import Any, TypeVar

import keras
import numpy as np

from tfbert.configs.weights import KEPT_WORDS, Weights
from tfbert.model.layers import DRAW_WEIGHTS, KEPT_IDS

M = TypeVar("M", bound=keras.Model)


def named_variables(model: keras.Model) -> dict[str, keras.Variable]:
    return {variable.checkpoint_name: variable for variable in model.weights}


def get_weights(model: keras.Model) -> dict[str, np.ndarray]:
    return {name: variable.numpy() for name, variable in named_variables(model).items()}


def set_weights(model: keras.Model, weights: Weights) -> None:
    """Sets every variable. Weights that the model lacks are passed over."""
    for name, variable in named_variables(model).items():
        variable.assign(weights[name])


def from_weights(weights: Weights, kind: type[M], *arguments: Any, **options: Any) -> M:
    """Makes a model of this class, with these weights."""
    drawing, keeping = DRAW_WEIGHTS.set(False), KEPT_IDS.set(weights.get(KEPT_WORDS))
    try:
        model = kind(*arguments, **options)
    finally:
        DRAW_WEIGHTS.reset(drawing)
        KEPT_IDS.reset(keeping)
    set_weights(model, weights)
    return model
