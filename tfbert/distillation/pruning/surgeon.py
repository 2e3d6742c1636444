"""Optimal Brain Surgeon (Hassibi and Stork, 1993), for whole attention heads and units.

Take a sublayer with the output kernel W, whose features have the covariance H, and at whose output
the gradients have the second moment G. If the features S are removed, and the other rows of W are
refitted by least squares, the loss rises by about

    trace(inverse(inverse(H)[S, S]) @ W[S] @ G @ W[S].T)

What costs the least for the time that it saves is removed first, over all layers together.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import linalg

from tfbert.distillation.pruning.cost_model import UNIT_MULTIPLE, CostModel
from tfbert.distillation.pruning.curvature import Curvature
from tfbert.distillation.pruning.sublayers import Cut, Sublayer, apply_cuts
from tfbert.models.model import Model

# This share of the mean variance, times a whole layer's units for each token, is added to each
# variance. That is 1% for a full sample, and far more where a refit would only learn the sample.
_DAMPING = 0.05
_MIN_DAMPING = 1e-12  # for features that never vary
# Of two features that repeat each other, each looks cheap to remove. So the costs are computed
# again after every portion.
_PORTIONS = 10


class _Removal(NamedTuple):
    """A head, or some units, that a sublayer could lose next."""

    loss_per_second: float
    seconds: float  # that it saves on a text
    sublayer: Sublayer
    features: np.ndarray  # as indices among those that the sublayer still has


def prune_to_seconds(
    model: Model, curvatures: Mapping[Sublayer, Curvature], costs: CostModel, seconds: float
) -> Model:
    """Removes heads and units until they take `seconds` for a text, and refits the rest.

    Every layer keeps at least one head and a few units.
    """
    surgeries = [
        _Surgery(model, sublayer, curvature, costs) for sublayer, curvature in curvatures.items()
    ]
    first_seconds = sum(surgery.seconds for surgery in surgeries)
    for portion_seconds in np.geomspace(first_seconds, seconds, _PORTIONS + 1)[1:]:
        _remove_portion(surgeries, portion_seconds)
    return apply_cuts(model, {surgery.sublayer: surgery.finish() for surgery in surgeries})


class _Surgery:
    """One sublayer's output layer, while it loses features."""

    def __init__(
        self, model: Model, sublayer: Sublayer, curvature: Curvature, costs: CostModel
    ) -> None:
        self.sublayer = sublayer
        self._curvature = curvature
        self._first_kernel = model.weights[f"{sublayer.output_scope}/kernel"]
        self._first_bias = model.weights[f"{sublayer.output_scope}/bias"]
        if sublayer.part == "attention":
            self._group_size = model.encoder.head_size
            self._groups_at_once = 1
            self._feature_seconds = costs.head_seconds / self._group_size
        else:
            self._group_size = 1
            self._groups_at_once = UNIT_MULTIPLE
            self._feature_seconds = costs.unit_seconds

        covariance = curvature.feature_covariance
        damping_share = _DAMPING * model.encoder.intermediate_size / curvature.token_count
        damping = max(damping_share * covariance.diagonal().mean(), _MIN_DAMPING)
        self._features = np.arange(len(covariance))
        self._kernel = self._first_kernel.astype(np.float64)
        self._inverse = linalg.inv(covariance + damping * np.eye(len(covariance)))

    @property
    def seconds(self) -> float:
        """The time that the remaining features take for a text."""
        return len(self._features) * self._feature_seconds

    def list_removals(self) -> list[_Removal]:
        """Returns all that the sublayer could lose, from the cheapest up."""
        groups = np.arange(len(self._features)).reshape(-1, self._group_size)
        rows = self._kernel[groups]  # (groups, group size, hidden_size)
        weighted_rows = (self._kernel @ self._curvature.gradient_moment)[groups]
        inverse_blocks = self._inverse[groups[:, :, None], groups[:, None, :]]
        losses = (np.linalg.solve(inverse_blocks, rows) * weighted_rows).sum(axis=(1, 2))

        # Each removal leaves a multiple of `_groups_at_once`, and the dearest groups always stay.
        first_count = (len(groups) - 1) % self._groups_at_once + 1
        boundaries = range(first_count, len(groups), self._groups_at_once)
        cheapest_first = np.argsort(losses, kind="stable")
        removals = []
        for chosen in np.split(cheapest_first, boundaries)[:-1]:
            features = groups[chosen].ravel()
            seconds = len(features) * self._feature_seconds
            loss_per_second = losses[chosen].sum() / seconds
            removals.append(_Removal(loss_per_second, seconds, self.sublayer, features))
        return removals

    def remove(self, features: np.ndarray) -> None:
        """Removes these features, and lets the others make up for them by least squares."""
        kept = np.setdiff1d(np.arange(len(self._features)), features)
        removed_block = self._inverse[np.ix_(features, features)]
        removed_by_kept = self._inverse[np.ix_(features, kept)]
        compensation = linalg.solve(removed_block, removed_by_kept, assume_a="pos").T
        self._kernel = self._kernel[kept] - compensation @ self._kernel[features]
        self._inverse = self._inverse[np.ix_(kept, kept)] - compensation @ removed_by_kept
        self._features = self._features[kept]

    def finish(self) -> Cut:
        """Returns the refitted layer, whose bias restores the mean of the first layer's output."""
        mean = self._curvature.feature_mean
        lost_mean = mean @ self._first_kernel - mean[self._features] @ self._kernel
        return Cut(self._features, self._kernel, self._first_bias + lost_mean)


def _remove_portion(surgeries: list[_Surgery], seconds: float) -> None:
    """Takes the cheapest removals of all sublayers, until what is left takes `seconds`."""
    removals = [removal for surgery in surgeries for removal in surgery.list_removals()]
    removals.sort(key=lambda removal: removal.loss_per_second)

    excess_seconds = sum(surgery.seconds for surgery in surgeries) - seconds
    chosen: dict[Sublayer, list[np.ndarray]] = {}
    for removal in removals:
        if excess_seconds <= 0:
            break
        chosen.setdefault(removal.sublayer, []).append(removal.features)
        excess_seconds -= removal.seconds

    for surgery in surgeries:
        if surgery.sublayer in chosen:
            surgery.remove(np.concatenate(chosen[surgery.sublayer]))
