"""How the peers pad their batches, and pool over what is not padding. The padding's id is 0."""

import numpy as np


def pad_rows(rows):
    """Returns lists of token ids as one array, padded to the longest of them."""
    length = max(len(row) for row in rows)
    return np.array([row + [0] * (length - len(row)) for row in rows])


def round_up(length, multiple):
    """Rounds a batch's length up, so that a compiler sees few shapes."""
    return (length + multiple - 1) // multiple * multiple


def pool_by_mean(hidden_states, mask):
    """Maps PyTorch's [texts, length, hidden] to [texts, hidden], by the mean of the real tokens."""
    return (hidden_states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
