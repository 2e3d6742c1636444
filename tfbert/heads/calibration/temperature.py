"""Temperature scaling (Guo et al., 2017), and the loss that calibration minimizes."""

from collections.abc import Callable

import numpy as np
from scipy import optimize, special

from tfbert.kinds import kind_of
from tfbert.runtime.task import Task

_MAX_LOGIT_SCALE = 20  # and the smallest is its inverse


def fit_logit_scale(
    task: Task, labels: np.ndarray, outputs: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """Returns the factor for the outputs, one over the temperature, that suits held-out labels.

    `weights` are those of the rows. Only classification has a temperature, so other tasks get 1.
    """
    if task.kind != "classification":
        return 1

    def compute_loss(logits: np.ndarray) -> float:
        return float(np.average(_compute_smoothed_losses(labels, logits), weights=weights))

    return search_logit_scale(compute_loss, outputs.astype(np.float64))


def search_logit_scale(compute_loss: Callable[[np.ndarray], float], logits: np.ndarray) -> float:
    """Returns the factor by which the logits get their lowest loss."""

    def compute_loss_at(log_scale: float) -> float:
        return compute_loss(np.exp(log_scale) * logits)

    max_log_scale = np.log(_MAX_LOGIT_SCALE)
    solution = optimize.minimize_scalar(compute_loss_at, bounds=(-max_log_scale, max_log_scale))
    return float(np.exp(solution.x))


def compute_calibration_losses(task: Task, labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Returns the loss of each held-out row. The weights of an ensemble minimize their mean."""
    if task.kind == "classification":
        return _compute_smoothed_losses(labels, outputs)
    return kind_of(task).compute_losses(task, labels, outputs)


def _compute_smoothed_losses(labels: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Returns the cross-entropy with one row's worth of label smoothing.

    A few correct predictions prove no certainty, but would otherwise drive the temperature to 0.
    """
    smoothing = 1 / (len(labels) + 1)
    true_logits = logits[np.arange(len(labels)), labels]
    log_normalizers = special.logsumexp(logits, axis=1)
    return log_normalizers - (1 - smoothing) * true_logits - smoothing * logits.mean(axis=1)
