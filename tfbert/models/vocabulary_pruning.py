"""Vocabulary pruning: fine-tuning updates only the rows of the embedding matrix that it uses.

The other rows would get no gradient, and yet cost the most of each step's update. All that happens
to them is weight decay, which scales them alike. So one row stands in for them all, and the result
is that of training the whole matrix.
"""

import numpy as np

from tfbert.pretrained.names import KEPT_WORD_IDS, WORD_EMBEDDINGS
from tfbert.pretrained.weights import Weights

MIN_UNUSED_ROWS = 1000  # for pruning to be worth the while


def prune_vocabulary(weights: Weights, used_ids: np.ndarray) -> Weights:
    """Returns the weights with only the rows of these sorted token ids, and then the stand-in."""
    matrix = weights[WORD_EMBEDDINGS]
    unused_ids = np.setdiff1d(np.arange(len(matrix)), used_ids)
    if len(unused_ids) < MIN_UNUSED_ROWS:
        return weights
    rows = np.vstack([matrix[used_ids], _make_stand_in(matrix.shape[1])])
    row_ids = np.append(used_ids, unused_ids[0])
    return {**weights, WORD_EMBEDDINGS: rows, KEPT_WORD_IDS: row_ids.astype(np.float32)}


def restore_vocabulary(weights: Weights, first_matrix: np.ndarray) -> Weights:
    """Returns trained weights with the whole embedding matrix again.

    `first_matrix` is the whole matrix before training. The result is written into it, which spares
    a copy.
    """
    if KEPT_WORD_IDS not in weights:
        return weights
    matrix = np.require(first_matrix, requirements="W")
    decay = np.mean(weights[WORD_EMBEDDINGS][-1] / _make_stand_in(matrix.shape[1]))
    matrix *= decay
    return _fill_used_rows(weights, matrix)


def pad_pruned_vocabulary(weights: Weights, vocab_size: int) -> Weights:
    """Returns the weights with zeros for any pruned rows, for a graph that reads only used ones."""
    if KEPT_WORD_IDS not in weights:
        return weights
    width = weights[WORD_EMBEDDINGS].shape[1]
    return _fill_used_rows(weights, np.zeros((vocab_size, width), np.float32))


def _fill_used_rows(weights: Weights, matrix: np.ndarray) -> Weights:
    filled = dict(weights)
    used_ids = filled.pop(KEPT_WORD_IDS)[:-1].astype(int)
    matrix[used_ids] = weights[WORD_EMBEDDINGS][:-1]
    filled[WORD_EMBEDDINGS] = matrix
    return filled


def _make_stand_in(width: int) -> np.ndarray:
    """Returns the stand-in row. Its values differ, so that their rounding errors cancel."""
    return np.linspace(1, 2, width, dtype=np.float32)
