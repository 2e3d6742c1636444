"""Reads a task's labelled rows, finds its classes, and checks and splits the rows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import pandas as pd

from tfbert.data.class_names import (
    build_zero_shot_table,
    match_descriptions,
    parse_class_descriptions,
)
from tfbert.data.rows.checks import check_rows, check_untrained_classes
from tfbert.data.rows.labelled import parse_labels, select_labelled_rows, warn_of_unlabelled_rows
from tfbert.data.rows.survey import open_table, survey_rows
from tfbert.data.rows.weights import drop_weightless_rows, has_weights, read_weights
from tfbert.data.splitting.choose import (
    SplitContext,
    choose_splits,
    describe_split,
    mark_chosen_rows,
    select_rows_to_split,
    suggest_time_column,
)
from tfbert.data.splitting.few_shot import TrainSurvey, collect_unlabelled_texts
from tfbert.data.splitting.groups import assign_units, remove_crossing_groups
from tfbert.data.splitting.task_rows import TaskRows, join_tables, mark_leaked_rows
from tfbert.data.tables.header import MissingColumnsError
from tfbert.data.tables.table import Table
from tfbert.data.tasks.source import TaskSource
from tfbert.data.unlabelled import Pool
from tfbert.io.console import say
from tfbert.kinds import kind_of
from tfbert.kinds.label_spelling import make_class_key
from tfbert.kinds.labels import check_named_classes
from tfbert.runtime.arrays import array_to_column, column_to_array
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.probabilities import has_class_probabilities
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts
from tfbert.settings.make_records import MakeRecordsSettings

_HIDDEN_LABEL_MARKS = {"-1", "-", "?"}


@dataclass(frozen=True)
class _LabelledTable:
    table: Table
    rows: pd.DataFrame  # those with a label
    unlabelled_count: int


def gather_finetuning_rows(
    source: TaskSource, train_table: Table, context: SplitContext
) -> TaskRows:
    """Returns the task's labelled rows with their splits, and any texts for self-training."""
    descriptions = parse_class_descriptions(source.keys.get("classes"))
    _check_few_shot_flags(source.task, descriptions, context.settings)
    if source.keys.get("weight_column"):
        train_table = drop_weightless_rows(train_table, source.keys["weight_column"])
    survey = _survey_train_table(train_table, source.task, has_class_names=bool(descriptions))
    if survey.is_zero_shot:  # the classes' names are its train rows, and none can be held out
        source = replace(source, shares={}, keys={})

    parts = _read_labelled_tables(source, survey, descriptions)
    if not survey.is_zero_shot:
        check_named_classes(source.task, parts["train"].rows["label"], descriptions)
    task = _fit_classes(source.task, parts, descriptions)
    source = replace(source, task=task)
    if descriptions:
        descriptions = match_descriptions(task, descriptions)

    tables = {split: part.table for split, part in parts.items()}
    rows = _parse_and_join(task, parts, descriptions)
    warnings = [] if survey.is_zero_shot else check_rows(task, tables, rows)

    rows = assign_units(rows, tables, source)
    rows, group_warnings = remove_crossing_groups(rows, source)
    warnings += group_warnings
    rows, note = _split_train_table(rows, tables["train"], source, context)
    # Only a task's own random split puts every class in train.
    if note or len(tables) > 1 or context.other_tasks:
        warnings += check_untrained_classes(task, rows)

    pool = _build_pool(source, survey, rows, descriptions, settings=context.settings)
    return TaskRows(
        task=task,
        tables=tables,
        frame=mark_leaked_rows(_number_groups(rows, source)),
        unlabelled=sum(part.unlabelled_count for part in parts.values()),
        warnings=tuple(warnings),
        note=note,
        pool=pool,
    )


def _check_few_shot_flags(
    task: Task, descriptions: Mapping[str, str], settings: MakeRecordsSettings
) -> None:
    if task.kind == "classification":
        return
    if descriptions or settings.unlabelled_data is not None:
        flag = "--classes" if descriptions else "--unlabelled_data"
        raise TfbertError(
            f"{flag} is for single-label classification, and the {task.title} is {task.kind}."
        )


def _survey_train_table(table: Table, task: Task, has_class_names: bool) -> TrainSurvey:
    rows = survey_rows(table, task, with_labels=table.has(*task.label_names))
    has_labels = bool((rows["label"] != "").any())
    return TrainSurvey(table, rows, is_zero_shot=has_class_names and not has_labels)


def _read_labelled_tables(
    source: TaskSource, survey: TrainSurvey, descriptions: Mapping[str, str]
) -> dict[str, _LabelledTable]:
    """Returns each of the task's tables by its split, except for a test table without labels."""
    parts = {}
    for split, path in source.files.items():
        if split == "train":
            parts[split] = _select_train_rows(source, survey, descriptions)
            continue
        part = _read_held_out_table(source, split)
        if part is None:
            say(f"{path} has no labels, so it gives no test records. Use it with `predict`.")
        else:
            parts[split] = part
    return parts


def _select_train_rows(
    source: TaskSource, survey: TrainSurvey, descriptions: Mapping[str, str]
) -> _LabelledTable:
    task = source.task
    if survey.is_zero_shot:
        table = build_zero_shot_table(task, descriptions)
        return _select_labelled(table, survey_rows(table, task), task)
    # The warning waits until it is known whether the unlabelled rows serve for self-training.
    part = _select_labelled(survey.table, survey.rows, task, warns_of_unlabelled=False)
    return _add_weights(part, source.keys.get("weight_column"))


def _read_held_out_table(source: TaskSource, split: str) -> _LabelledTable | None:
    """Reads a dev or test table. Returns None for a test table that has no labels."""
    task = source.task
    try:
        table = open_table(source.files[split], task, source.options)
        weight_column = _find_held_out_weights(table, source, split)
        if weight_column:
            table = drop_weightless_rows(table, weight_column)
        rows = survey_rows(table, task)
    except MissingColumnsError as error:
        if split == "test" and error.missing == list(task.label_names):
            return None
        raise
    if split == "test" and _are_labels_hidden(task, rows["label"]):
        return None
    return _add_weights(_select_labelled(table, rows, task), weight_column)


def _find_held_out_weights(table: Table, source: TaskSource, split: str) -> str | None:
    """Returns the name of the weight column if this dev or test table has it, which it need not."""
    column = source.keys.get("weight_column")
    if not column or has_weights(table, column):
        return column
    if split == "dev":
        say(f"{table.path} has no weights under {column!r}, so calibration counts its rows alike.")
    return None


def _add_weights(part: _LabelledTable, column: str | None) -> _LabelledTable:
    if not column:
        return part
    weights = read_weights(part.table, part.rows, column)
    return replace(part, rows=part.rows.assign(weight=weights))


def _select_labelled(
    table: Table, rows: pd.DataFrame, task: Task, warns_of_unlabelled: bool = True
) -> _LabelledTable:
    labelled = select_labelled_rows(table, rows, task, warns_of_unlabelled=warns_of_unlabelled)
    return _LabelledTable(table, labelled, unlabelled_count=len(rows) - len(labelled))


def _are_labels_hidden(task: Task, labels: pd.Series) -> bool:
    """Tells whether every label is one mark or an empty list, as in many published test files."""
    has_structured_labels = kind_of(task).reading.label is not None
    if has_structured_labels and len(labels) > 1:
        return labels.nunique() == 1
    marks = set(labels) - {""}
    return len(marks) <= 1 and marks <= _HIDDEN_LABEL_MARKS


def _fit_classes(
    task: Task, parts: Mapping[str, _LabelledTable], named_classes: Iterable[str]
) -> Task:
    """Returns the task with its classes, which include any that only a dev or test table has.

    The model can never be right in the rows of such a class, and a warning says so later.
    """
    kind = kind_of(task)
    cells = [*parts["train"].rows["label"], *named_classes]
    trained = kind.fit_task(task, cells)
    held_out = [part.rows for split, part in parts.items() if split != "train"]
    if not held_out or not has_class_probabilities(task):
        return trained

    trained_classes = set(map(make_class_key, kind.get_output_names(trained)))
    for rows in held_out:
        labels = rows["label"].unique().tolist()
        classes = set(map(make_class_key, kind.get_output_names(kind.fit_task(task, labels))))
        # A table that has no class in common with train is a mistake, which parsing reports.
        if classes & trained_classes:
            cells += labels
    return kind.fit_task(task, cells)


def _parse_and_join(
    task: Task, parts: Mapping[str, _LabelledTable], named_classes: Iterable[str]
) -> pd.DataFrame:
    """Joins the tables' rows, with each label parsed, and spelled as the task spells it."""
    kind = kind_of(task)
    named_classes = list(named_classes)
    rows_by_table = {}
    for split, part in parts.items():
        labels = parse_labels(part.table, part.rows, task)
        rows_by_table[split] = part.rows.assign(label_id=array_to_column(labels))

    train_rows = rows_by_table["train"]
    if kind.is_constant(column_to_array(train_rows["label_id"])) and not named_classes:
        raise TfbertError(
            f"Every row of {parts['train'].table.path} has the label "
            f"{train_rows['label'][0][:60]!r}, so there is nothing to learn. Check that "
            f"{task.label!r} is the label column."
        )
    rows = join_tables(rows_by_table)
    if "weight" in rows:
        rows["weight"] = rows["weight"].fillna(1.0)  # of a table without the column
    rows["label"] = kind.format_labels(task, column_to_array(rows["label_id"]))
    rows["is_named"] = rows["label"].isin(named_classes) if named_classes else False
    return rows


def _split_train_table(
    rows: pd.DataFrame, train_table: Table, source: TaskSource, context: SplitContext
) -> tuple[pd.DataFrame, str]:
    """Returns the rows with their splits, and a note on how they were split, unless at random."""
    rows = mark_chosen_rows(rows, train_table)
    to_split = select_rows_to_split(rows, train_table, source, seen=context.seen)
    strata = kind_of(source.task).assign_strata(column_to_array(to_split["label_id"]))
    splits = choose_splits(to_split, strata, source, context)
    rows.loc[to_split.index, "split"] = splits

    note = describe_split(to_split.assign(split=splits), source)
    if note:
        say(note)
    elif len(set(splits)) > 1:
        suggest_time_column(train_table, source)
    return rows, note


def _number_groups(rows: pd.DataFrame, source: TaskSource) -> pd.DataFrame:
    """Adds the columns `group` and `block`, which the record set stores in place of hashes."""
    has_main_text = source.task.main_text is not None
    rows = rows.assign(group=rows["digest" if has_main_text else "key"].factorize()[0])
    if has_main_text or "group_column" in source.keys:
        rows = rows.assign(block=rows["unit"].factorize()[0])
    return rows


def _build_pool(
    source: TaskSource,
    survey: TrainSurvey,
    labelled_rows: pd.DataFrame,
    descriptions: Mapping[str, str],
    settings: MakeRecordsSettings,
) -> Pool | None:
    """Returns what the task learns from beside its labels, and warns of rows that have no use."""
    task = source.task
    texts: Texts = [[] for _ in task.text]
    if task.kind == "classification":
        texts = collect_unlabelled_texts(source, survey, labelled_rows, settings.unlabelled_data)
    if not texts[0]:
        warn_of_unlabelled_rows(survey.table, survey.rows, task)
    if not texts[0] and not descriptions:
        return None
    return Pool(texts, descriptions, has_labels=not survey.is_zero_shot)
