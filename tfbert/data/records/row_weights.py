"""Turns the stored weights of train rows into those that a loss is multiplied by."""

import numpy as np
import pandas as pd

from tfbert.runtime.decoder import Encoded

# Of the largest weight. A smaller one could round to 0 in float32, and leave a fit without rows.
_MIN_RELATIVE_WEIGHT = 1e-12


def normalize_weights(weights: np.ndarray, counted_rows: np.ndarray | None = None) -> np.ndarray:
    """Scales positive weights to a mean of 1, over all rows or over those with these indices."""
    if len(weights) == 0:
        return np.ones(0, np.float32)
    # This makes equal weights exactly 1, and keeps a sum of huge ones finite.
    relative = np.maximum(weights / weights.max(), _MIN_RELATIVE_WEIGHT)
    counted = relative if counted_rows is None else relative[counted_rows]
    return (relative / counted.mean()).astype(np.float32)


def get_weights(rows: pd.DataFrame) -> np.ndarray:
    """Returns the weights of stored rows, with a mean of 1. Rows without any all get 1."""
    if "weight" not in rows:
        return np.ones(len(rows), np.float32)
    return normalize_weights(rows["weight"].to_numpy())


def count_windows(encoded: Encoded) -> list[int]:
    """Returns how many records each example is, for a task type with windows."""
    return [len(windows.tokens) for windows in encoded.windows]


def share_largest_weight(weights: np.ndarray, identities: pd.DataFrame) -> np.ndarray:
    """Gives each row the largest weight among the rows that equal it in all of `identities`.

    With a sum, equal weights would no longer give the unweighted run. With a mean, a duplicate of
    almost no weight would halve a row's weight, although one of weight 0 leaves it as it is.
    """
    keys = [identities[column] for column in identities]
    return pd.Series(weights).groupby(keys).transform("max").to_numpy()
