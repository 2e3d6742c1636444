"""Dense linear models: on an encoder's vectors, to start a head, and on the parts of a model."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse, special
from threadpoolctl import threadpool_limits

from tfbert.runtime.familiarity import distances

# Both are for vectors that are centred and have a mean length of 1.
_SOFTMAX_PENALTY, _RIDGE_PENALTY = 0.1, 1.0
_MOST_ITERATIONS, _MOST_DISTANCES = 100, 10_000_000

# From logits, which it may overwrite: their summed loss, and its gradient.
_Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]


class Linear(NamedTuple):
    kernel: np.ndarray
    bias: np.ndarray

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self.kernel + self.bias


def no_weights(inputs: int, outputs: int) -> Linear:
    return Linear(np.zeros((inputs, outputs), np.float32), np.zeros(outputs, np.float32))


def fit_softmax(
    vectors: np.ndarray,
    labels: np.ndarray,
    offsets: Linear,
    free: np.ndarray,
    weights: Any = 1,
    iterations: int = _MOST_ITERATIONS,
) -> Linear:
    """Logistic regression, added to `offsets`. Only the `free` classes change."""
    rows = np.arange(len(labels))

    def loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        logits -= logits.max(axis=1, keepdims=True)
        true = logits[rows, labels]
        errors = np.exp(logits, out=logits)
        errors /= (sums := errors.sum(axis=1))[:, None]
        errors[rows, labels] -= 1
        errors *= np.reshape(weights, (-1, 1))
        return (weights * (np.log(sums) - true)).sum(dtype=np.float64), errors

    return _fit(vectors, loss, offsets, free, iterations)


def fit_sigmoids(
    vectors: np.ndarray,
    labels: np.ndarray,
    offsets: Linear,
    free: np.ndarray,
    center: float,
    is_known: np.ndarray | bool = True,
) -> Linear:
    """Logistic regression for each column of 0 and 1, where `center` is added to every logit.

    Only the labels that `is_known` marks count.
    """

    def loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        logits = logits + np.float32(center)
        value = (np.logaddexp(0, logits) - labels * logits).sum(dtype=np.float64, where=is_known)
        return value, (special.expit(logits) - labels) * is_known

    return _fit(vectors, loss, offsets, free)


def _fit(
    vectors: np.ndarray,
    loss: _Loss,
    offsets: Linear,
    free: np.ndarray,
    iterations: int = _MOST_ITERATIONS,
) -> Linear:
    x, center, length = _standardized(vectors)
    x, fixed = np.c_[x, np.ones(len(x), np.float32)], offsets(vectors)
    # A class without a row would push its bias down without end.
    penalties = _SOFTMAX_PENALTY * np.r_[np.ones(vectors.shape[1]), 0.01][:, None]

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(x.shape[1], -1)
        whole = np.zeros((x.shape[1], fixed.shape[1]), np.float32)
        whole[:, free] = weights
        value, errors = loss(x @ whole + fixed)
        value += (penalties * weights**2).sum() / 2
        return value / len(x), ((x.T @ errors)[:, free] + penalties * weights).ravel() / len(x)

    options = {"maxiter": iterations, "ftol": 1e-7}
    start = np.zeros(x.shape[1] * len(free))
    # NumPy and SciPy each bring threads for products, which would spin in each other's way.
    with threadpool_limits(1, "blas"):
        best = optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x
    weights = best.reshape(x.shape[1], -1)
    change = _folded(weights[:-1], weights[-1], center, length)
    kernel, bias = offsets.kernel.copy(), offsets.bias.copy()
    kernel[:, free] += change.kernel
    bias[free] += change.bias
    return Linear(kernel, bias)


def fit_ridge(vectors: np.ndarray, targets: np.ndarray) -> Linear:
    x, center, length = _standardized(vectors)
    x, y = x.astype(np.float64), targets.reshape(len(x), -1)
    kernel = np.linalg.solve(x.T @ x + _RIDGE_PENALTY * np.eye(x.shape[1]), x.T @ y)
    return _folded(kernel, y.mean(axis=0), center, length)


def _standardized(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    centred = vectors - (center := vectors.mean(axis=0))
    # Vectors that hardly differ must not have their rounding errors blown up.
    length = max(np.linalg.norm(centred, axis=1).mean(), 1e-3 * np.linalg.norm(center), 1e-6)
    return centred / np.float32(length), center, float(length)


def _folded(kernel: np.ndarray, bias: np.ndarray, center: np.ndarray, length: float) -> Linear:
    """The same function of the vectors as they come."""
    kernel = kernel / length
    return Linear(kernel.astype(np.float32), (bias - center @ kernel).astype(np.float32))


def fit_sum(
    parts: Sequence[np.ndarray], loss: Callable[[np.ndarray], float], limits: tuple[float, float]
) -> tuple[list[float], float, float]:
    """The weights and the shift that give the parts' sum its lowest loss, and that loss."""
    stacked = np.array(parts, np.float64)
    # Centred and scaled, so that labels such as years or prices are no harder than others.
    means = stacked.mean(axis=(1, 2))
    stacked -= means[:, None, None]
    spread = stacked.std()

    def loss_at(values: np.ndarray) -> float:
        return loss(np.tensordot(values[:-1], stacked, 1) + means[0] + spread * values[-1])

    start = np.r_[np.full(len(parts), 1 / len(parts)), 0]
    floor, bounds = 1e-9 * loss_at(start) or 1, [*[limits] * len(parts), (None, None)]
    # By its logarithm, the search ends as near to the best however far from it the start is.
    best = optimize.minimize(lambda v: np.log(loss_at(v) + floor), start, bounds=bounds)
    weights, shift = best.x[:-1], means[0] + spread * best.x[-1]
    return weights.tolist(), float(shift - means @ weights), loss_at(best.x)


def k_means(vectors: np.ndarray, count: int, rounds: int = 10) -> tuple[np.ndarray, np.ndarray]:
    """Centres, and each vector's. Unlike scikit-learn's, they do not depend on the cores."""
    centres = vectors[np.random.default_rng(0).permutation(len(vectors))[:count]]
    blocks = np.array_split(vectors, len(vectors) * len(centres) // _MOST_DISTANCES + 1)
    for _ in range(rounds):
        owners = np.concatenate([distances(block, centres).argmin(axis=1) for block in blocks])
        members = sparse.eye_array(len(centres), dtype=vectors.dtype, format="csr")[owners].T
        sizes = members.sum(axis=1)[:, None]
        centres = np.where(sizes, members @ vectors / np.maximum(sizes, 1), centres)
    return centres, owners
