"""A Keras model's variables, under the names that Google's checkpoints give them."""

from contextvars import ContextVar
from typing import Any, TypeVar

import keras
import numpy as np

from tfbert.pretrained.names import KEPT_WORD_IDS
from tfbert.pretrained.weights import Weights

ModelT = TypeVar("ModelT", bound=keras.Model)

# `build_from_weights` sets these two for the layers' constructors.
# Random initial values take seconds at the size `base`, and are wasted if they are overwritten.
INITIALIZE_RANDOMLY = ContextVar("INITIALIZE_RANDOMLY", default=True)
# The token ids that a pruned embedding matrix has rows for. None is the whole vocabulary.
PRUNED_VOCABULARY = ContextVar[np.ndarray | None]("PRUNED_VOCABULARY", default=None)


def get_named_variables(model: keras.Model) -> dict[str, keras.Variable]:
    """Returns the model's variables by their checkpoint names."""
    return {variable.checkpoint_name: variable for variable in model.weights}


def set_weights(model: keras.Model, weights: Weights) -> None:
    """Assigns every variable of the model. Weights that the model lacks are skipped."""
    for name, variable in get_named_variables(model).items():
        variable.assign(weights[name])


def build_from_weights(
    weights: Weights, model_class: type[ModelT], *args: Any, **kwargs: Any
) -> ModelT:
    """Builds a Keras model from the other arguments, and sets its variables to the weights."""
    initialize_token = INITIALIZE_RANDOMLY.set(False)
    vocabulary_token = PRUNED_VOCABULARY.set(weights.get(KEPT_WORD_IDS))
    try:
        model = model_class(*args, **kwargs)
    finally:
        INITIALIZE_RANDOMLY.reset(initialize_token)
        PRUNED_VOCABULARY.reset(vocabulary_token)
    set_weights(model, weights)
    return model
