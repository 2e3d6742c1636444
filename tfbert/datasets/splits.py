"""Seeded splits that keep the copies of a text together."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd


def group_copies(texts: Sequence[Sequence[str]]) -> np.ndarray:
    """A number for each row, shared by copies. Case, spacing and a pair's order do not count."""
    keys = [
        "\n".join(sorted(" ".join(text.casefold().split()) for text in row))
        for row in zip(*texts, strict=True)
    ]
    return pd.factorize(np.array(keys, dtype=object))[0]


def assign_splits(
    groups: np.ndarray, classes: np.ndarray, shares: Mapping[str, float], seed: int
) -> np.ndarray:
    """Each row's split. A group stays whole, every class reaches train, and the rest is train.

    Each split gets its share of every class, as nearly as whole groups allow.
    """
    rng = np.random.default_rng(seed)
    _, first_rows, groups, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    # Spread each class's groups evenly over [0, 1), so that any stretch holds all classes fairly.
    drawn = pd.Series(rng.random(len(sizes))).groupby(classes[first_rows])
    position = (drawn.rank() - rng.random(len(sizes))) / drawn.transform("size")
    order = np.argsort(position.to_numpy(), kind="stable")
    kept_for_train = set(pd.Series(position.to_numpy()[groups], groups).groupby(classes).idxmax())

    room = {split: round(share * len(groups)) for split, share in shares.items()}
    splits = np.full(len(sizes), "train", dtype=object)
    for group in order:
        if not any(room.values()):
            break
        split = next((name for name in room if sizes[group] <= room[name]), None)
        if split is not None and group not in kept_for_train:
            splits[group] = split
            room[split] -= sizes[group]
    return splits[groups]
