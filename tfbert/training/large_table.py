"""Fine-tuning only the rows of a large table of words that the records use.

A multilingual model's table has several times the weights of all its layers, and one language uses
few of its rows. The others would get no gradient, and yet cost the most of each step's update.
"""

import numpy as np

from tfbert.configs.model import ModelConfig
from tfbert.configs.weights import KEPT_WORDS, WORDS, Weights
from tfbert.records.record_set import RecordSet

# Multilingual BERT's table is smaller. Its unused rows decay, as in Google's script.
LARGE_ROWS = 128_000


def trimmed(weights: Weights, model: ModelConfig, *record_sets: RecordSet) -> Weights:
    if len(weights[WORDS]) < LARGE_ROWS:
        return weights
    splits = (split for records in record_sets for split in records.splits.values())
    used = [own.used_ids for split in splits for own in split.values()]
    prefixes = [head.prefix_id or 0 for head in model.heads]
    kept = np.unique(np.concatenate([*used, [0, *prefixes]])).astype(int)
    return {**weights, WORDS: weights[WORDS][kept], KEPT_WORDS: kept.astype(np.float32)}


def restored(weights: Weights, table: np.ndarray) -> Weights:
    """With the whole `table` again. The trained rows are written into it, which spares a copy."""
    if KEPT_WORDS not in weights:
        return weights
    whole, rest = np.require(table, requirements="W"), dict(weights)
    whole[rest.pop(KEPT_WORDS).astype(int)] = rest[WORDS]
    return rest | {WORDS: whole}
