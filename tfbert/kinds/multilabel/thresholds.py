"""How likely each label must be, to be given."""

import numpy as np
from scipy import ndimage, special

_GRID = np.linspace(-6, 3, 91)  # log odds
_SMOOTHING = 4  # steps of the grid
_EVIDENCE = 10  # rows of a label, at which its own threshold counts as much as the shared one


def choose_thresholds(labels: np.ndarray, logits: np.ndarray, is_shared: bool) -> np.ndarray:
    """Those with the best F1: of each label or, if `is_shared`, of all of them together.

    The best of a jagged curve is a lucky point. So each curve is smoothed, and a rare label's
    threshold stays near the one that suits all.
    """
    actual = labels.sum(axis=0, dtype=np.int64)
    if not actual.any():
        return np.full(len(actual), 0.5)
    given = (logits >= each for each in _GRID)
    counts = np.array([[(own & (labels > 0)).sum(axis=0), own.sum(axis=0)] for own in given])
    correct, total = counts[:, 0], counts[:, 1] + actual
    if is_shared:
        return np.full(len(actual), special.expit(_best(correct.sum(axis=1) / total.sum(axis=1))))
    curves = correct / np.maximum(total, 1)
    own = np.where(curves.any(axis=0), actual / (actual + _EVIDENCE), 0)
    return special.expit(own * _best(curves) + (1 - own) * _best(curves.mean(axis=1)))


def _best(curves: np.ndarray) -> np.ndarray:
    smooth = ndimage.gaussian_filter1d(curves, _SMOOTHING, axis=0, mode="nearest")
    # Where many are as good, the one nearest to even odds.
    return _GRID[(smooth.T - 1e-6 * abs(_GRID)).argmax(axis=-1)]
