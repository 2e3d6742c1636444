"""Works out the columns that an export gives for a table, without loading its model."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from .caller_tables import Header, ResultPlan
from .cells import fold_name
from .column_plan import ColumnOptions, ColumnPlan, plan_columns
from .column_types import CellType, choose_cell_type
from .decoder_registry import DECODERS
from .errors import TfbertError, list_quoted
from .model_config import ModelConfig
from .pipeline import group_by_input, make_no_extra_columns_error
from .prediction_columns import build_prediction_columns
from .task import Task

EMBEDDING_TYPES: dict[str, CellType] = {"embedding": [np.float32]}


def find_source_columns(text: str, header: Header) -> list[Any]:
    """Returns the columns that may hold a text: under its name, or as "a" holds "a.b"."""
    path = fold_name(text) + "."
    return [name for name in header.names if path.startswith(fold_name(name) + ".")]


def select_readable_tasks(tasks: Sequence[Task], header: Header) -> list[Task]:
    """Returns the tasks that the table has texts for, in the order of their columns."""
    readable = [
        task for task in tasks if all(find_source_columns(text, header) for text in task.text)
    ]
    if not readable:
        needs = dict.fromkeys(list_quoted(task.text) for task in tasks)
        raise TfbertError(
            f"The model reads {' or '.join(needs)}, and the table has "
            f"{list_quoted(header.names) or 'no columns'}. Rename the table's columns."
        )
    return [task for group in group_by_input(readable) for task in group]


def choose_new_types(
    config: ModelConfig,
    tasks: Sequence[Task],
    options: ColumnOptions,
    *,
    names_tasks: bool,
    list_names: Collection[str] = (),
) -> dict[str, CellType]:
    """Returns the type of each new column by its name. Options that suit no task are refused."""
    types = {}
    for plan in plan_columns(tasks, options, names_tasks=names_tasks).values():
        has_words = fold_name(plan.task.text[0]) in map(fold_name, list_names)
        for name in _name_columns(config, plan):
            cell_type = choose_cell_type(plan.task, name, are_words={has_words})
            assert cell_type is not None, f"column_types.py has no type for {name}"
            types[plan.prefix + name] = cell_type
    return types


def plan_result(
    header: Header, new_types: Mapping[str, CellType], output_columns: Sequence[str]
) -> ResultPlan:
    """Chooses the result's columns: the named ones, or else the table's and then the new ones."""
    available = [*header.names, *new_types]
    names = list(output_columns) or available
    unknown = [name for name in names if name not in available]
    if unknown:
        raise TfbertError(
            f"There is no column {list_quoted(unknown)} to output. "
            f"The columns are {list_quoted(available)}."
        )
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise TfbertError(
            f"The result would have the column {list_quoted(repeated)} twice. "
            "Rename the table's own, or name each column once in output_columns."
        )
    return ResultPlan(names, {name: new_types[name] for name in names if name in new_types})


def _name_columns(config: ModelConfig, plan: ColumnPlan) -> list[str]:
    task = plan.task
    options = plan.options
    head = config.head(task.name)
    if head.per_token and (options.explain or options.unfamiliar):
        raise make_no_extra_columns_error(task.title, explain=options.explain)
    no_outputs = np.zeros((0, head.outputs), np.float32)
    names = list(build_prediction_columns(task, DECODERS[task.kind], no_outputs, options.top_k))
    if options.with_confidence and task.kind == "classification":
        names.append("confidence")
    if options.explain:
        names.append("evidence")
    if options.unfamiliar:
        names.append("unfamiliar")
    return names
