"""A run's weights in a Keras model."""

from tfbert.configs.weights import Weights, has_pooler
from tfbert.model.multitask import MultitaskModel
from tfbert.model.variables import from_weights
from tfbert.runs.folder import Run


def inference_model(run: Run, weights: Weights) -> MultitaskModel:
    """In float32, whatever Keras's global policy, and with any pooler, for embeddings."""
    pooler = has_pooler(weights)
    return from_weights(weights, MultitaskModel, run.model, run.layout, pooler, dtype="float32")
