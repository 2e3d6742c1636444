"""The groups of --group_column, such as customers, whose rows must all stand in one split."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from tfbert.data.tables.table import Table
from tfbert.data.tasks.source import TaskSource
from tfbert.io.console import say, warn
from tfbert.kinds.label_spelling import MISSING_VALUE_WORDS, make_class_key, normalize_labels
from tfbert.runtime.arrays import make_object_array
from tfbert.runtime.cells import as_text
from tfbert.runtime.errors import TfbertError, counted


def assign_units(
    rows: pd.DataFrame, tables: Mapping[str, Table], source: TaskSource
) -> pd.DataFrame:
    """Gives each row its `unit`, a hash that it shares with the rows that stay in its split.

    That is the hash of its group or, for a row without a group, of its text.
    """
    units = rows["key"].to_numpy(copy=True)
    column = source.keys.get("group_column")
    if not column:
        return rows.assign(unit=units)

    for split, table in tables.items():
        if split != "train" and not table.with_nested([column]).has(column):
            warn(f"{table.path} has no column {column!r}, so its groups may stand in train too.")
            continue
        indices = np.flatnonzero(rows["table"] == split)
        cells = table.cells(column, "--group_column")
        names = normalize_labels([as_text(cells[place]) for place in rows["row"].iloc[indices]])
        has_group = np.array(
            [bool(name) and name.casefold() not in MISSING_VALUE_WORDS for name in names]
        )
        hashes = pd.util.hash_array(make_object_array(map(make_class_key, names))).view(np.int64)
        units[indices[has_group]] = hashes[has_group]
        if not has_group.all():
            alone = counted(int((~has_group).sum()), "row")
            say(f"{table.path}: {alone} without a {column!r} stand alone.")
    return rows.assign(unit=units)


def remove_crossing_groups(
    rows: pd.DataFrame, source: TaskSource
) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Leaves out the rows of a dev or test table whose group stands in an earlier table too.

    Returns the other rows, and a warning for each table that lost some.
    """
    column = source.keys.get("group_column")
    if not column:
        return rows, ()

    warnings = []
    has_group = rows["unit"] != rows["key"]
    is_kept = pd.Series(True, rows.index)
    for split, earlier_tables in (("dev", ["train"]), ("test", ["train", "dev"])):
        in_table = rows["table"] == split
        earlier_units = rows["unit"][rows["table"].isin(earlier_tables) & is_kept]
        crosses = in_table & has_group & rows["unit"].isin(earlier_units)
        if crosses.any():
            groups = counted(rows["unit"][crosses].nunique(), "group")
            warnings.append(
                f"Left out {crosses.sum():,} of the {counted(in_table.sum(), f'{split} row')}, "
                f"which belong to {groups} of {column!r} that another split has too."
            )
        is_kept &= ~crosses
    return rows[is_kept].reset_index(drop=True), tuple(warnings)


def fill_empty_splits(
    splits: np.ndarray, groups: np.ndarray, is_movable: np.ndarray, source: TaskSource
) -> np.ndarray:
    """Gives the smallest group in train to a split whose share was too small for any group."""
    splits = splits.copy()
    for split in ("test", "dev"):
        if not source.shares.get(split) or split in splits:
            continue
        in_train = splits == "train"
        if len(set(groups[in_train])) < 2:
            raise TfbertError(
                f"{source.keys['group_column']!r} has {counted(len(set(groups)), 'group')}, which "
                f"is too few to give {split} its own. Name another --group_column, or add "
                f"--{split}_share 0."
            )
        group_sizes = pd.Series(groups[is_movable & in_train]).value_counts()
        if len(group_sizes) > 0:
            splits[groups == group_sizes.idxmin()] = split
    return splits
