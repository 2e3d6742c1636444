"""Which tasks `evaluate` scores, and each one's labelled rows in the table."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tfbert.data.rows.labelled import select_labelled_rows
from tfbert.data.rows.survey import open_table, survey_rows
from tfbert.data.tables.header import MissingColumnsError
from tfbert.io.console import warn
from tfbert.kinds import kind_of
from tfbert.kinds.task_flags import apply_label_flag, apply_task_flags
from tfbert.models.model import Model
from tfbert.reports.evaluation.predicting import LabelledRows, parse_labelled_rows
from tfbert.runtime.errors import TfbertError, counted, list_quoted, listing
from tfbert.runtime.prediction_columns import apply_min_confidence
from tfbert.runtime.task import Task
from tfbert.runtime.texts import as_column_names
from tfbert.settings.inference import EvaluateSettings
from tfbert.settings.table import build_table_options

_MAX_LISTED = 20  # tasks or columns, in a message

# By the name of a task, that task in each model.
_TasksByName = Mapping[str, Sequence[Task]]


class ChosenTasks(NamedTuple):
    """The tasks that a table can score, and the others. Both are by the task's name."""

    rows: dict[str, list[LabelledRows]]  # for each model
    skipped: dict[str, str]  # the reason


class _NoLabelsError(TfbertError):
    """A table has a task's label column, and no label in it."""


def wants_every_task(models: Sequence[Model], settings: EvaluateSettings) -> bool:
    """Returns whether a model has several tasks, and --task names none."""
    return settings.task is None and any(len(model.tasks) > 1 for model in models)


def read_one_task(models: Sequence[Model], settings: EvaluateSettings) -> ChosenTasks:
    """Reads the table for the task that --task names, or for each model's only task."""
    tasks = []
    for model in models:
        task = model.find_task(settings.task).with_text_columns(settings.text)
        task = apply_label_flag(task, settings.label)
        [task] = apply_task_flags([task], vars(settings))
        tasks.append(apply_min_confidence(task, settings.min_confidence))
    tasks = _align_with_first(models, tasks)
    return ChosenTasks({tasks[0].name: _read_rows(tasks, settings)}, skipped={})


def read_every_task(models: Sequence[Model], settings: EvaluateSettings) -> ChosenTasks:
    """Reads the table for each task that all models have, and that the table has labels for."""
    tasks_by_name, skipped = _find_shared_tasks(models)
    if as_column_names(settings.label):
        raise TfbertError(
            "--label names the column of one task, and there are several. "
            f"Give --task one of: {listing(tasks_by_name, _MAX_LISTED)}."
        )
    tasks_by_name = _apply_flags_where_they_fit(tasks_by_name, settings)

    rows_by_name = {}
    columns_sentence = ""
    for name, tasks in tasks_by_name.items():
        try:
            aligned_tasks = _align_with_first(models, tasks)
            rows_by_name[name] = _read_rows(aligned_tasks, settings, is_one_of_several=True)
        except MissingColumnsError as error:
            skipped[name] = f"the table has no column {' or '.join(map(repr, error.missing))}"
            columns = list_quoted((str(cell)[:40] for cell in error.header), _MAX_LISTED)
            columns_sentence = f" Its columns are {columns}."
        except _NoLabelsError as error:
            skipped[name] = str(error)
        except TfbertError as error:
            raise TfbertError(
                f"For the task {name}: {error} To score only one task, give --task."
            ) from error

    if not rows_by_name:
        reasons = " ".join(f"For {name}, {reason}." for name, reason in skipped.items())
        raise TfbertError(
            f"No task can be scored on this table.{columns_sentence} {reasons} "
            "To use other columns, give --task with --text and --label."
        )
    scored_tasks = [rows[0].task for rows in rows_by_name.values()]
    if not any(task.kind == "classification" for task in scored_tasks):
        apply_min_confidence(scored_tasks[0], settings.min_confidence)  # refuses the flag
    _warn_of_shared_labels(scored_tasks)
    return ChosenTasks(rows_by_name, skipped)


def _find_shared_tasks(models: Sequence[Model]) -> tuple[_TasksByName, dict[str, str]]:
    """Returns the tasks that all models have, and for each other task, which models lack it."""
    for model in models:
        if not model.tasks:
            model.find_task(None)  # refuses the model, and says why it has no task

    names = dict.fromkeys(task.name for model in models for task in model.tasks)
    shared = {}
    skipped = {}
    for name in names:
        lacking = [model for model in models if all(task.name != name for task in model.tasks)]
        if lacking:
            skipped[name] = f"it is no task of {listing(model.display_name for model in lacking)}"
        else:
            shared[name] = [model.find_task(name) for model in models]
    if not shared:
        contents = [
            f"{model.display_name} has {listing((task.name for task in model.tasks), _MAX_LISTED)}."
            for model in models
        ]
        raise TfbertError(f"The runs have no task in common to compare. {' '.join(contents)}")
    return shared, skipped


def _apply_flags_where_they_fit(
    tasks_by_name: _TasksByName, settings: EvaluateSettings
) -> _TasksByName:
    """Gives each task the flags that suit it. One that suits no task is refused."""
    tasks = [task for same_tasks in tasks_by_name.values() for task in same_tasks]
    text_count = len(as_column_names(settings.text))
    if not any(text_count in task.text_column_counts for task in tasks):
        tasks[0].with_text_columns(settings.text)  # refuses the flag, if it was given

    changed = defaultdict(list)
    for task in apply_task_flags(tasks, vars(settings)):
        if text_count in task.text_column_counts:
            task = task.with_text_columns(settings.text)
        if task.kind == "classification":
            task = apply_min_confidence(task, settings.min_confidence)
        changed[task.name].append(task)
    return changed


def _align_with_first(models: Sequence[Model], tasks: Sequence[Task]) -> list[Task]:
    """Gives each model's task the first's label and metric, if the two can be compared."""
    first_task = tasks[0]
    for model, task in zip(models, tasks, strict=True):
        both_models = f"{models[0].display_name} and {model.display_name}"
        if kind_of(task) is not kind_of(first_task):
            raise TfbertError(
                f"{both_models} have different task types, so they cannot be compared."
            )
        if task.label_names != first_task.label_names and not task.is_imported:
            raise TfbertError(
                f"{both_models} learned the columns {first_task.label!r} and {task.label!r}. "
                "Name one with --label."
            )
    return [
        replace(apply_label_flag(task, first_task.label_names), metric=first_task.metric)
        for task in tasks
    ]


def _read_rows(
    tasks: Sequence[Task], settings: EvaluateSettings, *, is_one_of_several: bool = False
) -> list[LabelledRows]:
    """Reads one task's rows. Each model has its own text columns, and all share the labels."""
    table_options = build_table_options(vars(settings))
    tables = [open_table(settings.data, task, table_options) for task in tasks]
    first_table = tables[0]
    first_task = tasks[0]
    survey = survey_rows(first_table, first_task)

    # A row with a note had a label that could not be used, and gets a message of its own.
    is_blank = (survey["label"] == "") & (survey["note"] == "")
    if is_one_of_several and is_blank.all():
        raise _NoLabelsError(f"no row has a label under {first_task.label!r}")
    if is_one_of_several and is_blank.any():
        places = first_table.places(survey["row"][is_blank])
        count = counted(is_blank.sum(), "row")
        hint = kind_of(first_task).reading.unlabelled_hint
        warn(f"{first_task.name}: left out {count} without its label ({places}). {hint}".strip())
    rows = select_labelled_rows(
        first_table, survey, first_task, warns_of_unlabelled=not is_one_of_several
    )
    all_places = survey["row"].to_numpy()
    return [
        parse_labelled_rows(task, table, all_places, rows)
        for task, table in zip(tasks, tables, strict=True)
    ]


def _warn_of_shared_labels(tasks: Sequence[Task]) -> None:
    """Warns of tasks that may have learned from different tables with the same headings."""
    names_by_label = defaultdict(list)
    for task in tasks:
        names_by_label[task.label].append(task.name)
    for label, names in names_by_label.items():
        if len(names) > 1:
            warn(
                f"The tasks {listing(names)} are all scored against the column {label!r}. "
                "If it holds the labels of only one, name that with --task."
            )
