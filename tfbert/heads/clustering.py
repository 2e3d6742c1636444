"""K-means clustering of an encoder's vectors."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from tfbert.runtime.out_of_distribution import compute_distances

_ROUNDS = 10
_MAX_DISTANCES_IN_MEMORY = 10_000_000


class Clusters(NamedTuple):
    """The result of k-means."""

    centres: np.ndarray  # [clusters, width]
    assignments: np.ndarray  # the index of each vector's cluster


def fit_k_means(vectors: np.ndarray, count: int) -> Clusters:
    """Finds up to `count` clusters. Unlike scikit-learn's, they do not depend on the core count."""
    first_centres = np.random.default_rng(0).permutation(len(vectors))[:count]
    centres = vectors[first_centres]
    block_count = len(vectors) * len(centres) // _MAX_DISTANCES_IN_MEMORY + 1
    blocks = np.array_split(vectors, block_count)
    one_hot = sparse.eye_array(len(centres), dtype=vectors.dtype, format="csr")
    for _ in range(_ROUNDS):
        assignments = np.concatenate(
            [compute_distances(block, centres).argmin(axis=1) for block in blocks]
        )
        membership = one_hot[assignments].T  # [clusters, vectors]
        sizes = membership.sum(axis=1)[:, None]
        means = membership @ vectors / np.maximum(sizes, 1)
        centres = np.where(sizes > 0, means, centres)  # an empty cluster stays where it is
    return Clusters(centres, assignments)
