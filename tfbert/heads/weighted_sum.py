"""Fits the weights of an ensemble, such as that of the encoder and the n-gram model."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize


class WeightedSum(NamedTuple):
    """An ensemble whose outputs are its members' outputs times `weights`, plus `shift`."""

    weights: list[float]
    shift: float
    loss: float  # on the rows that it was fitted to


def fit_weighted_sum(
    parts: Sequence[np.ndarray], loss: Callable[[np.ndarray], float], limits: tuple[float, float]
) -> WeightedSum:
    """Finds the weights and the shift that give the sum of the members' outputs its lowest loss.

    `parts` has each member's outputs. Every weight stays within `limits`.
    """
    member_count = len(parts)
    outputs = np.array(parts, np.float64)  # [members, rows, outputs]
    # Centred and scaled, so that labels such as years or prices are no harder than others.
    means = outputs.mean(axis=(1, 2))
    outputs -= means[:, None, None]
    spread = outputs.std()

    def compute_loss(parameters: np.ndarray) -> float:
        """The parameters are the weights, and then the shift in units of `spread`."""
        weighted_sum = np.tensordot(parameters[:-1], outputs, 1)
        return loss(weighted_sum + means[0] + spread * parameters[-1])

    start = np.r_[np.full(member_count, 1 / member_count), 0]
    epsilon = 1e-9 * compute_loss(start)
    if epsilon == 0:
        epsilon = 1

    def compute_log_loss(parameters: np.ndarray) -> float:
        return np.log(compute_loss(parameters) + epsilon)

    # By the logarithm, the search ends as near to the best however far from it the start is.
    bounds = [*[limits] * member_count, (None, None)]
    best = optimize.minimize(compute_log_loss, start, bounds=bounds).x

    weights = best[:-1]
    centred_shift = means[0] + spread * best[-1]
    shift = float(centred_shift - means @ weights)
    return WeightedSum(weights.tolist(), shift, compute_loss(best))
