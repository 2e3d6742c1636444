"""Stratifies by class: the random split, which keeps groups of rows whole, and samples."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

# Of the rows that have no split yet, dev and test take at most this much to reach their shares.
MAX_HELD_OUT_SHARE = 0.5


def assign_splits(
    groups: np.ndarray,
    classes: np.ndarray,
    shares: Mapping[str, float],
    seed: int,
    placed: Sequence[str | None] = (),
    max_held_out_share: float = MAX_HELD_OUT_SHARE,
) -> np.ndarray:
    """Returns each row's split. A group stays whole, and every class reaches train.

    Dev and test each get their share of every class, as nearly as whole groups allow, and the rest
    is train. `placed` has the split of each row that has one already, and None for the others.
    """
    _, first_rows, group_of_row, group_sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    placed_splits = np.full(len(group_sizes), None, dtype=object)
    if placed:
        placed_splits = np.array(placed, dtype=object)[first_rows]

    positions = _draw_positions(classes[first_rows], placed_splits, seed)
    # The last group of each class is kept for train.
    row_positions = pd.Series(positions[group_of_row], index=group_of_row)
    kept_for_train = set(row_positions.groupby(classes).idxmax())

    room = _count_room(group_sizes, placed_splits, shares, max_held_out_share=max_held_out_share)
    splits = np.full(len(group_sizes), "train", dtype=object)
    for group in np.argsort(positions, kind="stable"):
        split = placed_splits[group]
        if split is None:
            split = _find_split_with_room(room, group_sizes[group])
        if shares.get(split) and group not in kept_for_train:
            splits[group] = split
            room[split] -= group_sizes[group]
    return splits[group_of_row]


def _draw_positions(classes: np.ndarray, placed_splits: np.ndarray, seed: int) -> np.ndarray:
    """Returns each group's position in the queue from which dev and test are filled."""
    rng = np.random.default_rng(seed)
    # Spread each class's groups evenly over [0, 1), so that any stretch holds all classes fairly.
    draws_by_class = pd.Series(rng.random(len(classes))).groupby(classes)
    jittered_ranks = draws_by_class.rank() - rng.random(len(classes))
    positions = (jittered_ranks / draws_by_class.transform("size")).to_numpy()
    # Groups that are bound to dev or test come first, and those that are bound to train last.
    shifts = np.select([placed_splits == "train", pd.isna(placed_splits)], [1, 0], default=-1)
    return positions + shifts


def _count_room(
    group_sizes: np.ndarray,
    placed_splits: np.ndarray,
    shares: Mapping[str, float],
    max_held_out_share: float,
) -> dict[str, int]:
    """Returns how many rows dev and test may each take."""
    row_count = int(group_sizes.sum())
    # Where most rows are bound to train, dev and test must not take all that is new.
    total_share = sum(shares.values()) or 1
    max_stretch = max(max_held_out_share / total_share, 1)
    available = group_sizes[pd.isna(placed_splits)].sum() * max_stretch
    room = {}
    for split, share in shares.items():
        placed_count = group_sizes[placed_splits == split].sum()
        room[split] = min(round(share * row_count), placed_count + round(share * available))
    return room


def _find_split_with_room(room: Mapping[str, int], size: int) -> str:
    for split, free_rows in room.items():
        if size <= free_rows:
            return split
    return "train"


def put_one_of_each_class_first(rows: np.ndarray, class_ids: np.ndarray) -> np.ndarray:
    """Moves the first row of each class to the front, and otherwise keeps the rows' order."""
    repeats_a_class = pd.Series(class_ids).duplicated().to_numpy()
    return rows[np.argsort(repeats_a_class, kind="stable")]
