"""Seeded splits that keep the copies of a text together."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd


def copy_keys(texts: Sequence[Sequence[str]]) -> np.ndarray:
    """A hash for each row, shared by copies. Case, spacing and a pair's order do not count."""
    plain = [
        "\n".join(sorted(" ".join(text.casefold().split()) for text in row))
        for row in zip(*texts, strict=True)
    ]
    return pd.util.hash_array(np.array(plain, object), categorize=False).view(np.int64)


def group_copies(texts: Sequence[Sequence[str]]) -> np.ndarray:
    """A number for each row, shared by copies."""
    return pd.factorize(copy_keys(texts))[0]


def assign_splits(
    groups: np.ndarray,
    classes: np.ndarray,
    shares: Mapping[str, float],
    seed: int,
    settled: Sequence[str | None] = (),
) -> np.ndarray:
    """Each row's split. A group stays whole, every class reaches train, and the rest is train.

    Each split gets its share of every class, as nearly as whole groups allow. `settled` has the
    split of each row that another task has placed already, and None for the others.
    """
    rng = np.random.default_rng(seed)
    _, first_rows, groups, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    given = np.array(settled or [None] * len(groups), dtype=object)[first_rows]
    # Spread each class's groups evenly over [0, 1), so that any stretch holds all classes fairly.
    drawn = pd.Series(rng.random(len(sizes))).groupby(classes[first_rows])
    position = ((drawn.rank() - rng.random(len(sizes))) / drawn.transform("size")).to_numpy()
    position = position + np.where(given == "train", 1, np.where(pd.isna(given), 0, -1))
    kept_for_train = set(pd.Series(position[groups], groups).groupby(classes).idxmax())

    room = {split: round(share * len(groups)) for split, share in shares.items()}
    splits = np.full(len(sizes), "train", dtype=object)
    for group in np.argsort(position, kind="stable"):
        split = given[group] or next((name for name in room if sizes[group] <= room[name]), "train")
        if shares.get(split) and group not in kept_for_train:
            splits[group] = split
            room[split] -= sizes[group]
    return splits[groups]
