"""Fine-tuning only the rows of the table of words that the records use.

The other rows would get no gradient, and yet cost the most of each step's update. All that happens
to them is weight decay, which scales them alike. So one row stands in for them all, and the result
is that of training the whole table.
"""

import numpy as np

from tfbert.configs.model import ModelConfig
from tfbert.configs.weights import KEPT_WORDS, WORDS, Weights
from tfbert.records.record_set import RecordSet

LEAST_UNUSED = 1000  # rows, for it to be worth the while


def trimmed(weights: Weights, model: ModelConfig, *record_sets: RecordSet) -> Weights:
    table = weights[WORDS]
    splits = (split for records in record_sets for split in records.splits.values())
    used = [own.used_ids for split in splits for own in split.values()]
    prefixes = [head.prefix_id or 0 for head in model.heads]
    kept = np.unique(np.concatenate([*used, [0, *prefixes]])).astype(int)
    if len(unused := np.setdiff1d(np.arange(len(table)), kept)) < LEAST_UNUSED:
        return weights
    rows, ids = np.vstack([table[kept], _stand_in(table)]), np.r_[kept, unused[0]]
    return {**weights, WORDS: rows, KEPT_WORDS: ids.astype(np.float32)}


def restored(weights: Weights, table: np.ndarray) -> Weights:
    """With the whole `table` again. The result is written into it, which spares a copy."""
    if KEPT_WORDS not in weights:
        return weights
    whole, rest = np.require(table, requirements="W"), dict(weights)
    whole *= np.mean(rest[WORDS][-1] / _stand_in(table))
    whole[rest.pop(KEPT_WORDS)[:-1].astype(int)] = rest[WORDS][:-1]
    return rest | {WORDS: whole}


def _stand_in(table: np.ndarray) -> np.ndarray:
    """Its values differ, so that their rounding errors cancel."""
    return np.linspace(1, 2, table.shape[1], dtype=np.float32)
