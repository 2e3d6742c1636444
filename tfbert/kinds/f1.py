"""F1 scores, from counts of the correct, the actual and the predicted examples of each class."""

import numpy as np


def compute_f1(correct: np.ndarray, actual: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Returns the F1 of each class. It is 0 for a class that is neither present nor predicted."""
    total = actual + predicted
    return 2 * correct / np.where(total > 0, total, 1)


def compute_macro_f1(correct: np.ndarray, actual: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Returns the mean F1 of each row of counts, which have the shape [samples, classes].

    As in scikit-learn, a class that is neither present nor predicted does not count.
    """
    class_counts = np.count_nonzero(actual + predicted, axis=1)
    return compute_f1(correct, actual, predicted).sum(axis=1) / np.maximum(class_counts, 1)
