"""Logistic and ridge regression on an encoder's vectors.

Each fit standardizes the vectors, and returns a model of the vectors as they were given.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from tfbert.heads.blas_threads import one_blas_thread

# Both L2 penalties are for vectors that are centred and have a mean length of 1.
_LOGISTIC_PENALTY = 0.1
_RIDGE_PENALTY = 1.0
# The bias gets this share of the penalty, or a class without a row would push it down without end.
_BIAS_PENALTY_SHARE = 0.01
_MAX_ITERATIONS = 100

# Returns the summed loss of logits, and its gradient. It may overwrite the logits.
_LossFunction = Callable[[np.ndarray], tuple[float, np.ndarray]]


class Linear(NamedTuple):
    """A linear layer. Calling it maps vectors to outputs."""

    kernel: np.ndarray  # [inputs, outputs]
    bias: np.ndarray  # [outputs]

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self.kernel + self.bias


class _Standardized(NamedTuple):
    """Vectors that were centred, and scaled to a mean length of 1."""

    vectors: np.ndarray
    center: np.ndarray
    length: float

    def convert_model(self, kernel: np.ndarray, bias: np.ndarray) -> Linear:
        """Turns a model of the standardized vectors into the same model of the original ones."""
        kernel = kernel / self.length
        bias = bias - self.center @ kernel
        return Linear(kernel.astype(np.float32), bias.astype(np.float32))


def build_zero_layer(inputs: int, outputs: int) -> Linear:
    """Returns a linear layer whose weights are all zero."""
    return Linear(np.zeros((inputs, outputs), np.float32), np.zeros(outputs, np.float32))


def fit_softmax(
    vectors: np.ndarray,
    labels: np.ndarray,
    offsets: Linear,
    free: np.ndarray,
    weights: np.ndarray | float = 1,
    iterations: int = _MAX_ITERATIONS,
) -> Linear:
    """Fits a multinomial logistic regression on top of `offsets`, and returns their sum.

    Only the classes whose indices are in `free` change. `weights` are those of the rows.
    """
    rows = np.arange(len(labels))

    def compute_loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        logits -= logits.max(axis=1, keepdims=True)
        true_logits = logits[rows, labels]
        # The gradient is the softmax minus the one-hot labels. It is computed in place, for speed.
        gradient = np.exp(logits, out=logits)
        normalizers = gradient.sum(axis=1)
        gradient /= normalizers[:, None]
        gradient[rows, labels] -= 1
        gradient *= np.reshape(weights, (-1, 1))
        losses = weights * (np.log(normalizers) - true_logits)
        return losses.sum(dtype=np.float64), gradient

    return _minimize(vectors, compute_loss, offsets=offsets, free=free, iterations=iterations)


def fit_sigmoids(
    vectors: np.ndarray,
    labels: np.ndarray,
    offsets: Linear,
    free: np.ndarray,
    center: float,
    is_known: np.ndarray | bool = True,
    weights: np.ndarray | float = 1,
) -> Linear:
    """Fits a logistic regression for each column of 0 and 1 on top of `offsets`.

    Only the columns whose indices are in `free` change, and only the labels that `is_known` marks
    count. `center` is added to every logit, and is no part of the result. `weights` are those of
    the rows.
    """
    row_weights = np.reshape(weights, (-1, 1)).astype(np.float32)

    def compute_loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        logits = logits + np.float32(center)
        losses = (np.logaddexp(0, logits) - labels * logits) * row_weights
        gradient = (special.expit(logits) - labels) * is_known * row_weights
        return losses.sum(dtype=np.float64, where=is_known), gradient

    return _minimize(vectors, compute_loss, offsets=offsets, free=free, iterations=_MAX_ITERATIONS)


def fit_ridge(vectors: np.ndarray, targets: np.ndarray, weights: np.ndarray | float = 1) -> Linear:
    """Fits a ridge regression to one target a row, or to several. `weights` are of the rows."""
    standardized = _standardize(vectors)
    x = standardized.vectors.astype(np.float64)
    y = targets.reshape(len(x), -1)
    row_weights = np.full(len(x), weights, np.float64)

    # The bias has no penalty, so the fit passes through the weighted means.
    x_mean = row_weights @ x / row_weights.sum()
    y_mean = row_weights @ y / row_weights.sum()
    roots = np.sqrt(row_weights)[:, None]
    x -= x_mean
    x *= roots
    y = (y - y_mean) * roots
    kernel = np.linalg.solve(x.T @ x + _RIDGE_PENALTY * np.eye(x.shape[1]), x.T @ y)
    return standardized.convert_model(kernel, bias=y_mean - x_mean @ kernel)


def _minimize(
    vectors: np.ndarray,
    compute_loss: _LossFunction,
    offsets: Linear,
    free: np.ndarray,
    iterations: int,
) -> Linear:
    """Finds by L-BFGS the change to the `free` outputs with the lowest penalized loss."""
    row_count, width = vectors.shape
    standardized = _standardize(vectors)
    # A column of ones makes the bias the last row of the weights.
    inputs = np.c_[standardized.vectors, np.ones(row_count, np.float32)]  # [rows, width + 1]
    offset_logits = offsets(vectors)  # [rows, outputs]
    penalties = _LOGISTIC_PENALTY * np.r_[np.ones(width), _BIAS_PENALTY_SHARE][:, None]

    def compute_objective(flat_weights: np.ndarray) -> tuple[float, np.ndarray]:
        free_weights = flat_weights.reshape(width + 1, -1)
        all_weights = np.zeros((width + 1, offset_logits.shape[1]), np.float32)
        all_weights[:, free] = free_weights
        loss, logit_gradient = compute_loss(inputs @ all_weights + offset_logits)
        loss += (penalties * free_weights**2).sum() / 2
        gradient = (inputs.T @ logit_gradient)[:, free] + penalties * free_weights
        return loss / row_count, gradient.ravel() / row_count

    # NumPy and SciPy each bring threads for products, which would spin in each other's way.
    with one_blas_thread():
        solution = optimize.minimize(
            compute_objective,
            x0=np.zeros((width + 1) * len(free)),
            jac=True,
            method="L-BFGS-B",
            options={"maxiter": iterations, "ftol": 1e-7},
        )
    weights = solution.x.reshape(width + 1, -1)
    change = standardized.convert_model(kernel=weights[:-1], bias=weights[-1])

    kernel = offsets.kernel.copy()
    kernel[:, free] += change.kernel
    bias = offsets.bias.copy()
    bias[free] += change.bias
    return Linear(kernel, bias)


def _standardize(vectors: np.ndarray) -> _Standardized:
    center = vectors.mean(axis=0)
    centred = vectors - center
    mean_length = np.linalg.norm(centred, axis=1).mean()
    # Vectors that hardly differ must not have their rounding errors blown up.
    length = max(mean_length, 1e-3 * np.linalg.norm(center), 1e-6)
    return _Standardized(centred / np.float32(length), center, float(length))
