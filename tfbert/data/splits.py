"""A task's rows, checked and split, ready to be written. Copies of a text stay together."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tfbert.data.examples import (
    RowsWithTexts,
    label_values,
    labelled,
    open_table,
    review_rows,
    survey,
    with_texts,
)
from tfbert.data.seen import SeenTexts
from tfbert.data.tables.table import MissingColumnsError, Table, find_header
from tfbert.data.tasks import TaskSource, with_train_table
from tfbert.io.console import say
from tfbert.kinds import kind_of
from tfbert.runtime.cells import as_array, as_column
from tfbert.runtime.config import Task
from tfbert.runtime.errors import TfbertError, counted
from tfbert.settings.data import MakeRecordsSettings

_FEW_A_CLASS, _FEW_IN_ALL = 25, 4096

_MOST_HELD_OUT = 0.5  # of the rows that are still free, to make up for those that are not


@dataclass(frozen=True)
class TaskRows:
    task: Task  # with its classes
    tables: dict[str, Table]  # by the split that the task file names each for
    frame: pd.DataFrame  # each row's `table`, `row` and `split`, and its label if it needs one
    unlabelled: int  # rows left out for that
    warnings: tuple[str, ...] = ()

    def source(self, split: str) -> str:
        return self.tables.get(split, self.tables["train"]).path.name

    def chunks(self) -> Iterator[RowsWithTexts]:
        """All of `frame`, a part at a time, with the texts."""
        for name, table in self.tables.items():
            yield from with_texts(table, self.task, self.frame[self.frame["table"] == name])


def gather_rows(
    sources: Sequence[TaskSource], settings: MakeRecordsSettings, seen: SeenTexts
) -> list[TaskRows]:
    """`seen` are the texts of the runs that the records' model starts from or learns from."""
    gathered: list[TaskRows] = []
    for source in sources:
        try:
            gather = _gather_texts if settings.pretraining else _gather_examples
            gathered.append(gather(source, settings, gathered, seen))
        except TfbertError as error:
            if source.place is None:
                raise
            raise TfbertError(f"{source.place}: {error}") from error
    return gathered


def has_few_rows(task: Task, labels: np.ndarray) -> bool:
    counts = np.bincount(kind_of(task).class_ids(labels))
    most = min(_FEW_IN_ALL, 2 * _FEW_A_CLASS * len(counts))
    return bool(np.median(counts) <= _FEW_A_CLASS and len(labels) <= most)


def spare_few_rows(rows: TaskRows, source: TaskSource, may_act: bool) -> TaskRows:
    """With a few rows a class, dev and test would cost much and tell little."""
    can_fold = source.has_default_splits and not kind_of(rows.task).has_windows
    if not (can_fold and has_few_rows(rows.task, as_array(rows.frame["label_id"]))):
        return rows
    few = f"{rows.task.name} has only a few rows a class"
    if not may_act:
        say(f"{few}. With --dev_share 0 --test_share 0, finetune uses all and cross-validates.")
        return rows
    say(f"{few}, so all are for training, and the score comes from cross-validation.")
    return replace(rows, frame=rows.frame.assign(split="train", leaked=False))


def _gather_examples(
    source: TaskSource, settings: MakeRecordsSettings, earlier: Sequence[TaskRows], seen: SeenTexts
) -> TaskRows:
    source, train = with_train_table(source)
    task, tables, parts, total = source.task, {}, {}, 0
    for split, path in source.files.items():
        try:
            table = train if split == "train" else open_table(path, task, source.options)
            rows = survey(table, task)
        except MissingColumnsError as error:
            if split != "test" or error.missing != list(task.label_names):
                raise
            rows = None
        if rows is None or (split == "test" and _is_hidden(task, rows["label"])):
            say(f"{path} has no labels, so it gives no test records. Use it with `predict`.")
        else:
            tables[split], parts[split] = table, labelled(table, rows, task)
            total += len(rows)

    kind = kind_of(task)
    task = kind.fitted(task, parts["train"]["label"].tolist())
    for split, part in parts.items():
        part["label_id"] = as_column(label_values(tables[split], part, task))
    labels = as_array(parts["train"]["label_id"])
    if kind.is_constant(labels):
        raise TfbertError(
            f"Every row of {train.path} has the label {parts['train']['label'][0][:60]!r}, so "
            f"there is nothing to learn. Check that {task.label!r} is the label column."
        )
    rows = _joined(parts)
    rows["label"] = kind.spell(task, as_array(rows["label_id"]))
    warnings = tuple(review_rows(task, tables, rows))
    pool = _with_earlier_splits(train, task, rows[rows["table"] == "train"], seen)
    strata = kind.strata(labels)
    rows.loc[pool.index, "split"] = _splits(pool, strata, source, settings, earlier)
    in_train = rows["split"] == "train"
    rows["group"] = rows["key"].factorize()[0]
    rows["leaked"] = ~in_train & rows["key"].isin(rows["key"][in_train])
    return TaskRows(task, tables, rows, total - len(rows), warnings)


def _is_hidden(task: Task, labels: pd.Series) -> bool:
    """Published test files often have one mark in place of every label, or an empty list."""
    if kind_of(task).reading.label and len(labels) > 1:
        return labels.nunique() == 1
    return set(labels) - {""} in (set(), {"-1"}, {"-"}, {"?"})


def _gather_texts(
    source: TaskSource, settings: MakeRecordsSettings, earlier: Sequence[TaskRows], seen: SeenTexts
) -> TaskRows:
    """Every row. One with a label has the split that `_gather_examples` gives it."""
    source, train = with_train_table(source, with_labels=False)
    task = source.task
    tables = {
        split: train if split == "train" else open_table(path, task, source.options, False)
        for split, path in source.files.items()
    }
    has_labels = {s: find_header([t.header], task.label_names) == 0 for s, t in tables.items()}
    if settings.label and not has_labels["train"]:
        raise MissingColumnsError(train.path, [train.header], task.label_names, is_sure=True)
    rows = _joined({split: survey(t, task, has_labels[split]) for split, t in tables.items()})

    pool = _with_earlier_splits(train, task, rows[rows["table"] == "train"], seen)
    if (has_label := pool["label"] != "").any():
        pool = pool[has_label]
        known = kind_of(task).fitted(task, pool["label"].tolist())
        strata = kind_of(task).strata(label_values(train, pool, known))
    else:
        strata = np.zeros(len(pool), int)
        say(
            f"{train.path} has no labels under {task.label!r}. If you will fine-tune on it, name "
            "them with --label, so that the split is the same and its test text stays unseen."
        )
    rows.loc[pool.index, "split"] = _splits(pool, strata, source, settings, earlier)
    return TaskRows(task, tables, rows, unlabelled=0)


def _joined(parts: dict[str, pd.DataFrame]) -> pd.DataFrame:
    named = (part.assign(table=split, split=split) for split, part in parts.items())
    return pd.concat(named, ignore_index=True)


def _with_earlier_splits(
    table: Table, task: Task, pool: pd.DataFrame, seen: SeenTexts
) -> pd.DataFrame:
    """`before` is the split that a row had in an earlier run, and keeps."""
    if seen.is_empty:
        return pool.assign(before=None)
    found = np.concatenate([seen.splits_of(task, t) for _, t in with_texts(table, task, pool)])
    before = np.full(len(pool), None, object)
    for split in ("test", "dev", "train"):  # one trained row takes its whole group to train
        before[pool["key"].isin(pool["key"][found == split])] = split
    if trained := int((before == "train").sum()):
        say(
            f"{task.name}: train gets the {counted(trained, 'row')} that a model trained on before."
        )
    return pool.assign(before=pd.Series(before, pool.index, object))


def _splits(
    pool: pd.DataFrame,
    strata: np.ndarray,
    source: TaskSource,
    settings: MakeRecordsSettings,
    earlier: Sequence[TaskRows],
) -> np.ndarray:
    before, seed = pool["before"].tolist(), settings.random_seed
    if settings.split_by == "row":
        return assign_splits(np.arange(len(pool)), strata, source.shares, seed, before)
    # The encoder is shared, so a text that several tasks read gets the same split in each.
    placed: dict[int, str] = {}
    for rows in (each.frame for each in earlier):
        # As in fine-tuning, rows without a label have no say, unless the task has no others.
        has_label = rows["label"] != ""
        rows = rows[has_label] if has_label.any() else rows
        for key, split in zip(rows["key"], rows["split"], strict=True):
            placed.setdefault(key, split)
    pairs = zip(before, map(placed.get, pool["key"]), strict=True)
    given = [old if old == "train" else new or old for old, new in pairs]
    groups = pool["key"].factorize()[0]
    return assign_splits(groups, strata, source.shares, seed, given)


def assign_splits(
    groups: np.ndarray,
    classes: np.ndarray,
    shares: Mapping[str, float],
    seed: int,
    placed: Sequence[str | None] = (),
) -> np.ndarray:
    """Each row's split. A group stays whole, every class reaches train, and the rest is train.

    Each split gets its share of every class, as nearly as whole groups allow. `placed` has the
    split of each row that has its place already, and None for the others.
    """
    rng = np.random.default_rng(seed)
    _, first_rows, groups, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    given = np.array(placed or [None] * len(groups), dtype=object)[first_rows]
    # Spread each class's groups evenly over [0, 1), so that any stretch holds all classes fairly.
    drawn = pd.Series(rng.random(len(sizes))).groupby(classes[first_rows])
    position = ((drawn.rank() - rng.random(len(sizes))) / drawn.transform("size")).to_numpy()
    position = position + np.where(given == "train", 1, np.where(pd.isna(given), 0, -1))
    kept_for_train = set(pd.Series(position[groups], groups).groupby(classes).idxmax())

    room = {split: round(share * len(groups)) for split, share in shares.items()}
    # Where most rows are bound to train, dev and test must not take all that is new.
    free = sizes[pd.isna(given)].sum() * max(_MOST_HELD_OUT / (sum(shares.values()) or 1), 1)
    for split, share in shares.items():
        room[split] = min(room[split], sizes[given == split].sum() + round(share * free))
    splits = np.full(len(sizes), "train", dtype=object)
    for group in np.argsort(position, kind="stable"):
        split = given[group] or next((name for name in room if sizes[group] <= room[name]), "train")
        if shares.get(split) and group not in kept_for_train:
            splits[group] = split
            room[split] -= sizes[group]
    return splits[groups]
