"""Turns logits into probabilities, in NumPy alone."""

import numpy as np


def log_softmax(logits: np.ndarray, axis: int) -> np.ndarray:
    """Returns the log-probabilities along an axis, in the dtype of the logits."""
    shifted = logits - logits.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def softmax(logits: np.ndarray) -> np.ndarray:
    """Returns the probabilities of each row's classes, in float64."""
    return np.exp(log_softmax(logits.astype(np.float64), axis=1))


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Returns each logit's probability in float64, by a formula that cannot overflow."""
    return np.exp(-np.logaddexp(0, -logits.astype(np.float64)))
