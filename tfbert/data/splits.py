"""A task's rows, checked and split: at random with copies together, by group, or by time."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pandas as pd

from tfbert.data.dates import date_columns, read_dates
from tfbert.data.examples import (
    RowsWithTexts,
    label_values,
    labelled,
    open_table,
    review_rows,
    survey,
    warn_of_unlabelled,
    with_texts,
)
from tfbert.data.groups import assign_units, remove_crossing_groups
from tfbert.data.preprocessing import StartingModel, inherit_preprocessing
from tfbert.data.seen import SeenTexts
from tfbert.data.tables.table import MissingColumnsError, Table
from tfbert.data.tasks import TaskSource, with_train_table
from tfbert.data.unlabelled import (
    RANDOM,
    Pool,
    by_class,
    described_classes,
    names_table,
    pool_texts,
    reasons,
    unlabelled_texts,
)
from tfbert.io.console import say, warn
from tfbert.kinds import kind_of
from tfbert.kinds.labels import check_named_classes, class_key
from tfbert.runtime.cells import as_array, as_column, objects
from tfbert.runtime.config import SPLITS, Task
from tfbert.runtime.errors import TfbertError, counted, listing
from tfbert.settings import TableOptions
from tfbert.settings.data import SPLIT_COLUMNS, MakeRecordsSettings

_FEW_A_CLASS, _FEW_IN_ALL = 25, 4096
_FEW_BESIDE_TEXTS = 300  # labels, up to which unlabelled texts teach, whatever the classes

_MOST_HELD_OUT = 0.5  # of the rows that are still free, to make up for those that are not


@dataclass(frozen=True)
class TaskRows:
    task: Task  # with its classes
    tables: dict[str, Table]  # by the split that the task file names each for
    frame: pd.DataFrame  # each row's `table`, `row` and `split`, and its label if it needs one
    unlabelled: int  # rows left out for that
    warnings: tuple[str, ...] = ()
    note: str = ""  # of how it was split, unless at random
    pool: Pool | None = None

    def source(self, split: str) -> Table:
        return self.tables.get(split, self.tables["train"])

    def chunks(self) -> Iterator[RowsWithTexts]:
        """All of `frame`, a part at a time, with the texts."""
        for name, table in self.tables.items():
            yield from with_texts(table, self.task, self.frame[self.frame["table"] == name])


def gather_rows(
    sources: Sequence[TaskSource],
    settings: MakeRecordsSettings,
    seen: SeenTexts,
    model: StartingModel = StartingModel(),  # noqa: B008  (it is frozen)
) -> list[TaskRows]:
    """Reads, checks and splits the rows of each task.

    `seen` are the texts of the runs that the records' model starts from or learns from.
    """
    gathered: list[TaskRows] = []
    gather = _gather_texts if settings.pretraining else _gather_examples
    for source in sources:
        try:
            source, table = _open_train_table(source, settings, model, gathered)
            gathered.append(gather(source, table, settings, gathered, seen))
        except TfbertError as error:
            if source.place is None:
                raise
            raise TfbertError(f"{source.place}: {error}") from error
    return gathered


def _open_train_table(
    source: TaskSource,
    settings: MakeRecordsSettings,
    model: StartingModel,
    earlier: Sequence[TaskRows],
) -> tuple[TaskSource, Table]:
    """Opens the train table, and completes the task with what the table and the model decide."""
    may_lack_labels = "classes" in source.keys and "label" not in source.keys
    with_labels = not (settings.pretraining or may_lack_labels)
    source, table = with_train_table(source, with_labels)
    source = inherit_preprocessing(source, model.earlier_tasks)

    if earlier:  # tasks find their shared texts by hash, so all must hash alike
        keeps_accents = earlier[0].task.keeps_accents
    else:
        first_chunk = next(table.chunks(source.task.text))
        keeps_accents = model.keeps_accents(list(chain.from_iterable(first_chunk.columns)))
    task = replace(source.task, keeps_accents=keeps_accents)
    if "time_column" in source.keys:
        later_splits = tuple(split for split, share in source.shares.items() if share)
        task = replace(task, later_splits=later_splits)
    return replace(source, task=task), table


def has_few_rows(task: Task, labels: np.ndarray) -> bool:
    counts = np.bincount(kind_of(task).class_ids(labels))
    most = min(_FEW_IN_ALL, 2 * _FEW_A_CLASS * len(counts))
    return bool(np.median(counts) <= _FEW_A_CLASS and len(labels) <= most)


def spare_few_rows(rows: TaskRows, source: TaskSource, may_act: bool) -> TaskRows:
    """With a few rows a class, dev and test would cost much and tell little."""
    can_fold = source.has_default_splits and not kind_of(rows.task).has_windows
    frame, is_pool = rows.frame, rows.frame["table"] == "train"
    has_texts = bool(rows.pool and rows.pool.texts[0])
    has_few = has_texts or has_few_rows(rows.task, as_array(frame["label_id"][is_pool]))
    if not (can_fold and has_few) or (rows.pool and not rows.pool.has_labels):
        return rows
    few = f"The {rows.task.title} has only a few rows a class"
    if not may_act:
        flags = " ".join(f"--{split}_share 0" for split in source.shares)
        say(f"{few}. With {flags}, finetune uses all and cross-validates.")
        return rows
    score = "the score comes from cross-validation" if is_pool.all() else "none for dev"
    say(f"{few}, so all are for training, and {score}.")
    return replace(rows, frame=_with_leaks(frame.assign(split=frame["table"])))


def _with_leaks(rows: pd.DataFrame) -> pd.DataFrame:
    in_train = rows["split"] == "train"
    return rows.assign(leaked=~in_train & rows["key"].isin(rows["key"][in_train]))


def _gather_examples(
    source: TaskSource,
    given: Table,
    settings: MakeRecordsSettings,
    earlier: Sequence[TaskRows],
    seen: SeenTexts,
) -> TaskRows:
    named = described_classes(source.keys.get("classes"))
    task, kind, tables, parts, total = source.task, kind_of(source.task), {}, {}, 0
    if not kind.takes_hints and (named or settings.unlabelled_data is not None):
        flag = "--classes" if named else "--unlabelled_data"
        raise TfbertError(f"{flag} is for one class a text, and the {task.title} is {task.kind}.")
    every = survey(given, task, given.has(*task.label_names))
    train, has_labels = given, not named or bool((every["label"] != "").any())
    if not has_labels:
        train, source = names_table(task, named), replace(source, shares={}, keys={})
    for split, path in source.files.items():
        try:
            table = train if split == "train" else open_table(path, task, source.options)
            rows = every if table is given else survey(table, task)
        except MissingColumnsError as error:
            if split != "test" or error.missing != list(task.label_names):
                raise
            rows = None
        if rows is None or (split == "test" and _is_hidden(task, rows["label"])):
            say(f"{path} has no labels, so it gives no test records. Use it with `predict`.")
        else:
            tables[split], parts[split] = table, labelled(table, rows, task, table is given)
            total += len(rows)

    if has_labels:
        check_named_classes(task, parts["train"]["label"], named)
    task = _fit_classes(task, parts, named)
    for split, part in parts.items():
        part["label_id"] = as_column(label_values(tables[split], part, task))
    labels = as_array(parts["train"]["label_id"])
    if kind.is_constant(labels) and not named:
        raise TfbertError(
            f"Every row of {train.path} has the label {parts['train']['label'][0][:60]!r}, so "
            f"there is nothing to learn. Check that {task.label!r} is the label column."
        )
    rows = _joined(parts)
    rows["label"] = kind.spell(task, as_array(rows["label_id"]))
    rows["is_named"] = rows["label"].isin(by_class(task, named)) if named else False
    warnings = tuple(review_rows(task, tables, rows)) if has_labels else ()
    rows = assign_units(rows, tables, source)
    rows, group_notes = remove_crossing_groups(rows, source)
    free = _to_split(train, task, rows, source, seen)
    rows.loc[free.index, "split"] = _splits(free, kind.strata(labels), source, settings, earlier)
    note = _note(train, free.assign(split=rows["split"]), source)
    warnings += group_notes
    if note or len(parts) > 1:
        warnings += _untrained_classes(task, rows)
    rows["group"] = rows["key" if task.main_text is None else "copies"].factorize()[0]
    if "group_column" in source.keys or task.main_text is not None:
        rows["block"] = rows["unit"].factorize()[0]
    blank, texts = every[every["label"] == ""], [list[str]() for _ in task.text]
    if kind.takes_hints:
        texts = _unlabelled(task, given, blank, rows, settings, source.options, has_labels)
    if not texts[0]:
        warn_of_unlabelled(given, every, task)
    pool = Pool(texts, by_class(task, named), has_labels) if named or texts[0] else None
    unlabelled = total - sum(map(len, parts.values()))
    return TaskRows(task, tables, _with_leaks(rows), unlabelled, warnings, note, pool)


def _fit_classes(task: Task, parts: Mapping[str, pd.DataFrame], named: Iterable[str]) -> Task:
    """Returns the task with its classes, which include any that only a dev or test table has.

    The model can never be right in the rows of such a class, and a warning says so later.
    """
    kind = kind_of(task)
    cells = [*parts["train"]["label"], *named]
    trained = kind.fitted(task, cells)
    has_classes_for_whole_texts = kind.answers_once and kind.activation is not None
    if not has_classes_for_whole_texts:
        return trained

    trained_classes = set(map(class_key, kind.output_names(trained)))
    held_out = [part for split, part in parts.items() if split != "train"]
    for part in held_out:
        labels = part["label"].unique().tolist()
        classes = set(map(class_key, kind.output_names(kind.fitted(task, labels))))
        # A table that has no class in common with train is a mistake, which parsing reports.
        if classes & trained_classes:
            cells += labels
    return kind.fitted(task, cells) if held_out else trained


def _unlabelled(
    task: Task,
    table: Table,
    blank: pd.DataFrame,
    rows: pd.DataFrame,
    settings: MakeRecordsSettings,
    options: TableOptions,
    has_labels: bool,
) -> list[list[str]]:
    """The texts of the table's `blank` rows and of --unlabelled_data, where labels are few."""
    labels, more = as_array(rows["label_id"][rows["table"] == "train"]), settings.unlabelled_data
    has_few = len(labels) <= _FEW_BESIDE_TEXTS or has_few_rows(task, labels)
    if more is not None and not has_few:
        warn(f"The {task.title} has too many labels to gain by --unlabelled_data. Try `distill`.")
    # A few gaps among the labels are no reason to train in another way.
    if not has_few or (more is None and has_labels and len(blank) < len(labels)):
        return [[] for _ in task.text]
    parts = [texts for _, texts in with_texts(table, task, blank)]
    parts += [] if more is None else [unlabelled_texts(more, [task], options)[task.name]]
    texts, count = pool_texts(task, parts, rows["key"]), sum(len(each[0]) for each in parts)
    if not (has_labels or texts[0]):
        raise TfbertError(f"{table.path} has no texts to learn from. Check --text.")
    if len(texts[0]) < count:
        left_out = counted(count - len(texts[0]), "unlabelled row")
        say(task.about(f"passed over {left_out}, as empty, copies of other rows, or too many."))
    return list(map(list, texts))


def _is_hidden(task: Task, labels: pd.Series) -> bool:
    """Published test files often have one mark in place of every label, or an empty list."""
    if kind_of(task).reading.label and len(labels) > 1:
        return labels.nunique() == 1
    return set(labels) - {""} in (set(), {"-1"}, {"-"}, {"?"})


def _gather_texts(
    source: TaskSource,
    train: Table,
    settings: MakeRecordsSettings,
    earlier: Sequence[TaskRows],
    seen: SeenTexts,
) -> TaskRows:
    """Every row. One with a label has the split that `_gather_examples` gives it."""
    task = source.task
    tables = {
        split: train if split == "train" else open_table(path, task, source.options, False)
        for split, path in source.files.items()
    }
    has_labels = {s: t.has(*task.label_names) for s, t in tables.items()}
    if settings.label and not has_labels["train"]:
        raise MissingColumnsError(train.path, [train.header], task.label_names, is_sure=True)
    rows = _joined({split: survey(t, task, has_labels[split]) for split, t in tables.items()})

    rows = assign_units(rows, tables, source)
    pool = _to_split(train, task, rows, source, seen)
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


def _to_split(
    table: Table, task: Task, rows: pd.DataFrame, source: TaskSource, seen: SeenTexts
) -> pd.DataFrame:
    """Returns the rows of the train table, with any `time` and the split that they had `before`."""
    is_pool = rows["table"] == "train"
    pool = _with_earlier_splits(table, task, rows[is_pool], seen)
    if picked := [n for n, why in reasons(table).items() if why != RANDOM]:
        rows["chosen"] = is_pool & rows["row"].isin(picked) & (rows["label"] != "")
        pool.loc[pool["key"].isin(rows["key"][rows["chosen"]]), "before"] = "train"
        pool["chosen"], count = rows["chosen"], counted(rows["chosen"].sum(), "row")
        if rows["chosen"].any():
            reason = "are no fair sample, and are not scored"
            say(task.about(f"the {count} that review chose {reason}."))
    if column := source.keys.get("time_column"):
        pool["time"] = read_dates(table, column, "--time_column")[pool["row"]].to_numpy()
    return pool


def _note(table: Table, pool: pd.DataFrame, source: TaskSource) -> str:
    """Says how the rows were split or, of a random split, that it could have been by time."""
    parts = {s: rows for s in SPLITS if len(rows := pool[pool["split"] == s])}
    if column := source.keys.get("time_column"):
        ends = {split: rows["time"].dropna().agg(["min", "max"]) for split, rows in parts.items()}
        spans = (f"{s} is from {a:%Y-%m-%d} to {b:%Y-%m-%d}" for s, (a, b) in ends.items())
        note = f"Split by {column!r}: {listing(spans)}."
        if undated := pool["time"].isna().sum():
            note += f" Train also has the {counted(undated, 'row')} without a date."
    elif column := source.keys.get("group_column"):
        sizes = (f"{s} has {counted(rows['unit'].nunique(), 'group')}" for s, rows in parts.items())
        note = f"Split by {column!r}: {listing(sizes)}."
    else:
        read = set(map(table.index, (*source.task.text, *source.task.label_names)))
        others = [n for n in range(len(table.header)) if n not in read and len(parts) > 1]
        for column in date_columns(table, others)[:1]:
            flag = shlex.join(["--time_column", column])
            say(f"The split is random, but {column!r} has dates. To test on later rows: {flag}")
        return ""
    say(note)
    return note


def _untrained_classes(task: Task, rows: pd.DataFrame) -> tuple[str, ...]:
    is_train = (rows["split"] == "train").to_numpy()
    members = kind_of(task).class_rows(task, as_array(rows["label_id"])).items()
    if not (unmet := {name: own for name, own in members if len(own) and not is_train[own].any()}):
        return ()
    count = counted(len(set().union(*unmet.values())), "dev or test row")
    names = listing(map(repr, unmet))
    return (f"No train row has {names}, so the model cannot be right in {count}.",)


def _with_earlier_splits(
    table: Table, task: Task, pool: pd.DataFrame, seen: SeenTexts
) -> pd.DataFrame:
    """`before` is the split that a row had in an earlier run, and keeps."""
    if seen.is_empty:
        return pool.assign(before=None)
    found = np.concatenate([seen.splits_of(task, t) for _, t in with_texts(table, task, pool)])
    before = np.full(len(pool), None, object)
    for split in ("test", "dev", "train"):  # one trained row takes its whole group to train
        before[pool["unit"].isin(pool["unit"][found == split])] = split
    trained = int((before == "train").sum())
    if trained and not task.later_splits:  # by time, only the dates tell which rows those are
        say(task.about(f"train gets the {counted(trained, 'row')} that a model trained on before."))
    return pool.assign(before=pd.Series(before, pool.index, object))


def _splits(
    pool: pd.DataFrame,
    strata: np.ndarray,
    source: TaskSource,
    settings: MakeRecordsSettings,
    earlier: Sequence[TaskRows],
) -> np.ndarray:
    before, seed = pool["before"].tolist(), settings.random_seed
    if settings.split_by == "row" and not source.keys.keys() & set(SPLIT_COLUMNS):
        return assign_splits(np.arange(len(pool)), strata, source.shares, seed, before)
    placed = _placed(earlier)
    units = zip(pool["unit"], pool["key"], strict=True)
    others = [placed.get(unit) or placed.get(key) for unit, key in units]
    if "time" in pool:
        return _splits_by_time(pool, source, objects(others), earlier)
    given = [old if old == "train" else new or old for old, new in zip(before, others, strict=True)]
    groups = pool["unit"].factorize()[0]
    most = 1 if "chosen" in pool else _MOST_HELD_OUT  # the others were labelled to be scored on
    splits = assign_splits(groups, strata, source.shares, seed, given, most)
    if column := source.keys.get("group_column"):
        _fill_empty_splits(splits, groups, pd.isna(objects(given)), source.shares, column)
    return splits


def _splits_by_time(
    pool: pd.DataFrame, source: TaskSource, others: np.ndarray, earlier: Sequence[TaskRows]
) -> np.ndarray:
    """Splits the rows by time, except for those that are bound to another split.

    `others` has the split that an `earlier` task gave each row's text, or None. A text that an
    earlier run trained on is bound to train. What that run tested on may be the past by now.
    """
    splits = _by_time(pool["time"], source.shares, source.keys["time_column"])
    bound_to = np.where(pool["before"] == "train", "train", others)

    # A text that recurs has rows in several periods. If one of them is where the text is bound to,
    # the others are new rows, and stay in their own periods.
    texts_by_period = set(zip(pool["key"], splits, strict=True))
    must_move = np.array(
        [
            split is not None and (key, split) not in texts_by_period
            for key, split in zip(pool["key"], bound_to, strict=True)
        ]
    )
    trained = int((must_move & (pool["before"] == "train")).sum())
    if trained:
        rows = counted(trained, "later row")
        say(source.task.about(f"train gets the {rows} that a model trained on before."))
    if not all(rows.task.later_splits for rows in earlier):
        # A task that is split at random scores only texts that the shared encoder has never read.
        must_move |= pd.notna(others)
    if "chosen" in pool:  # `review` chose these very rows
        must_move |= pool["chosen"].to_numpy()
    return np.where(must_move, bound_to, splits)


def _placed(earlier: Sequence[TaskRows]) -> dict[int, str]:
    """The encoder is shared, so a text or a group that several tasks read has one split in all."""
    placed: dict[int, str] = {}
    for rows in (each.frame for each in earlier):
        # As in fine-tuning, rows without a label have no say, unless the task has no others.
        has_label = rows["label"] != ""
        rows = rows[has_label] if has_label.any() else rows
        rows = rows.sort_values("split", key=lambda split: split != "train", kind="stable")
        for unit, key, split in zip(rows["unit"], rows["key"], rows["split"], strict=True):
            placed.setdefault(unit, split)
            placed.setdefault(key, split)
    return placed


def _by_time(times: pd.Series, shares: Mapping[str, float], column: str) -> np.ndarray:
    """Rows of one moment stay together, so each split gets the nearest to its share."""
    splits, counts = np.full(len(times), "train", object), times.value_counts().sort_index()[::-1]
    wanted = [split for split in ("test", "dev") if shares.get(split)]
    if len(counts) <= len(wanted):
        raise TfbertError(
            f"{column!r} has {counted(len(counts), 'different date')}, and each of the "
            f"{len(wanted) + 1} splits needs its own. Name another --time_column, or drop it."
        )
    for later, split in enumerate(wanted):
        sums = counts.cumsum()[: len(counts) - len(wanted) + later]
        taken = int(np.argmin(abs(sums - shares[split] * len(times)))) + 1
        splits[times.isin(counts.index[:taken])], counts = split, counts[taken:]
    return splits


def _fill_empty_splits(
    splits: np.ndarray,
    groups: np.ndarray,
    is_free: np.ndarray,
    shares: Mapping[str, float],
    column: str,
) -> None:
    """Where every group is larger than a split's share, the smallest goes there."""
    for split in (s for s in ("test", "dev") if shares.get(s) and s not in splits):
        if len(set(groups[splits == "train"])) < 2:
            raise TfbertError(
                f"{column!r} has {counted(len(set(groups)), 'group')}, which is too few to give "
                f"{split} its own. Name another --group_column, or add --{split}_share 0."
            )
        if len(free := pd.Series(groups[is_free & (splits == "train")]).value_counts()):
            splits[groups == free.idxmin()] = split


def assign_splits(
    groups: np.ndarray,
    classes: np.ndarray,
    shares: Mapping[str, float],
    seed: int,
    placed: Sequence[str | None] = (),
    most_held_out: float = _MOST_HELD_OUT,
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
    free = sizes[pd.isna(given)].sum() * max(most_held_out / (sum(shares.values()) or 1), 1)
    for split, share in shares.items():
        room[split] = min(room[split], sizes[given == split].sum() + round(share * free))
    splits = np.full(len(sizes), "train", dtype=object)
    for group in np.argsort(position, kind="stable"):
        split = given[group] or next((name for name in room if sizes[group] <= room[name]), "train")
        if shares.get(split) and group not in kept_for_train:
            splits[group] = split
            room[split] -= sizes[group]
    return splits[groups]
