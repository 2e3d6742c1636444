"""A model's weights as NumPy arrays by name: their initial values and their fingerprint."""

import hashlib
import zlib
from collections.abc import Mapping

import numpy as np

from tfbert.pretrained.names import HEADS_PREFIX, POOLER_SCOPE
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.model_config import HIDDEN_HEAD_LAYERS, BertConfig

Weights = Mapping[str, np.ndarray]


def has_pooler(weights: Weights) -> bool:
    """Returns whether the weights include a pooler's."""
    return f"{POOLER_SCOPE}/kernel" in weights


def initialize_weights(
    shapes: Mapping[str, tuple[int, ...]], config: BertConfig, seed: int
) -> Arrays:
    """Returns initial values. Each depends on the seed and its own name, and on no other weight."""
    weights: Arrays = {}
    for name, shape in shapes.items():
        if len(shape) >= 2:
            rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
            values = _choose_stddev(name, shape, config) * _draw_truncated_normal(rng, shape)
        elif name.endswith("gamma"):
            values = np.ones(shape)
        else:
            values = np.zeros(shape)
        weights[name] = values.astype(np.float32)
    return weights


def fingerprint_weights(weights: Weights) -> str:
    """Returns the SHA-256 digest of the weights' values, taken in the order of their names."""
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(np.ascontiguousarray(weights[name]).data)
    return digest.hexdigest()


def _choose_stddev(name: str, shape: tuple[int, ...], config: BertConfig) -> float:
    is_hidden_head_layer = (
        name.startswith(HEADS_PREFIX) and name.split("/")[-2] in HIDDEN_HEAD_LAYERS
    )
    if is_hidden_head_layer:
        # He initialization. An MLP head has no residual or norm, so at BERT's scale a narrow one
        # would pass almost nothing on.
        return (2 / shape[0]) ** 0.5
    return config.initializer_range


def _draw_truncated_normal(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Draws from a standard normal that is cut at two deviations, by inverting its CDF."""
    from scipy.special import ndtr, ndtri  # slow to import, and needed only to train

    return ndtri(rng.uniform(ndtr(-2), ndtr(2), shape))
