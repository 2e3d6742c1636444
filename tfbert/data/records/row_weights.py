"""Turns the stored weights of train rows into those that a loss is multiplied by."""

import numpy as np
import pandas as pd


def normalize_weights(weights: np.ndarray, counted_rows: np.ndarray | None = None) -> np.ndarray:
    """Scales positive weights to a mean of 1, over all rows or over those with these indices."""
    if len(weights) == 0:
        return weights
    # This makes equal weights exactly 1, and keeps a sum of huge ones finite.
    relative = weights / weights.max()
    counted = relative if counted_rows is None else relative[counted_rows]
    return relative / counted.mean()


def share_largest_weight(weights: np.ndarray, identities: pd.DataFrame) -> np.ndarray:
    """Gives each row the largest weight among the rows that equal it in all of `identities`.

    With a sum, equal weights would no longer give the unweighted run. With a mean, a duplicate of
    almost no weight would halve a row's weight, although one of weight 0 leaves it as it is.
    """
    keys = [identities[column] for column in identities]
    return pd.Series(weights).groupby(keys).transform("max").to_numpy()
