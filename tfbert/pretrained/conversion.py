"""Converts the weights of other formats to the names and layouts of Google's checkpoints."""

import re
from collections.abc import Sequence

import numpy as np

from tfbert.runtime.arrays import Arrays

RenameRules = Sequence[tuple[str, str]]  # each a regular expression and its replacement


def apply_renames(name: str, rules: RenameRules) -> str:
    """Returns a name after every rule in turn has been applied to it."""
    for pattern, replacement in rules:
        name = re.sub(pattern, replacement, name)
    return name


def merge_attention_heads(weights: Arrays) -> Arrays:
    """Flattens the axis that Keras gives attention weights for the heads. Others stay the same."""
    return {name: _merge_heads(name, value) for name, value in weights.items()}


def _merge_heads(name: str, value: np.ndarray) -> np.ndarray:
    is_query_key_or_value = "/attention/self/" in name
    if is_query_key_or_value and value.size > 0:
        if name.endswith("/kernel"):
            return value.reshape(len(value), -1)  # from (hidden_size, heads, head_size)
        return value.ravel()  # a bias, from (heads, head_size)
    if name.endswith("/attention/output/dense/kernel") and value.ndim == 3:
        return value.reshape(-1, value.shape[-1])  # from (heads, head_size, hidden_size)
    return value
