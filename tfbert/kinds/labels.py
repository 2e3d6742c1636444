"""Finds a task's classes among a table's labels, and maps the labels to class ids."""

import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from tfbert.kinds.label_spelling import (
    are_numbers,
    make_class_key,
    parse_number,
    quote_labels,
    unwrap_label,
)
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.task import Task


class LabelError(ValueError):
    """A label that a task cannot take. The code that knows the table adds the file and line.

    `index` says which of the labels it is. If that label has several parts, `part` is the bad one.
    """

    def __init__(self, index: int, problem: str, part: str | None = None) -> None:
        super().__init__(problem)
        self.index = index
        self.part = part


def find_distinct_classes(names: Iterable[str]) -> tuple[str, ...]:
    """Returns the classes among labels, each in its commonest spelling.

    They are sorted as texts or, if all are numbers, by value.
    """
    spelling_by_key: dict[str, str] = {}
    for name, _ in Counter(names).most_common():
        spelling_by_key.setdefault(make_class_key(name), name)
    classes = sorted(spelling_by_key.values())
    if are_numbers(classes):
        classes.sort(key=lambda name: parse_number(name) or 0)
    return tuple(classes)


def check_class_count(task: Task, count: int, limit: int, noun: str) -> None:
    """Refuses a task with more than `limit` classes. `noun` is what the message calls them."""
    if count > limit:
        raise TfbertError(
            f"{task.label[:60]!r} has {count:,} different {noun}, and the limit is {limit:,}. "
            "Check --label and --kind, or merge the rarest."
        )


def check_named_classes(task: Task, labels: Iterable[str], named: Collection[str]) -> None:
    """Refuses --classes that have nothing in common with the table's labels, such as its ids."""
    if not named:
        return
    in_table = find_distinct_classes(labels)
    keys_in_table = {make_class_key(name) for name in in_table}
    if any(make_class_key(name) in keys_in_table for name in named):
        return
    examples = [f"{label}={name}" for label, name in zip(in_table[:3], named, strict=False)]
    raise TfbertError(
        f"--classes names {quote_labels(named)}, but the labels under {task.label!r} are "
        f"{quote_labels(in_table)}. Name the classes as the table does. To say what a label "
        f"stands for, describe it, as in --classes {shlex.join(examples)}."
    )


def map_names_to_classes(classes: Sequence[str], names: Iterable[str]) -> dict[str, int | None]:
    """Returns the class id of each distinct name, in any spelling, or None if it is no class."""
    # A run of release 1 may hold two classes that now count as one. An exact match comes first, so
    # that each of them keeps its own rows.
    id_by_name = {name: index for index, name in enumerate(classes)}
    id_by_key = {make_class_key(unwrap_label(name)): index for index, name in enumerate(classes)}
    class_ids: dict[str, int | None] = {}
    for name in set(names):
        if name in id_by_name:
            class_ids[name] = id_by_name[name]
        else:
            class_ids[name] = id_by_key.get(make_class_key(name))
    return class_ids


def map_labels_to_ids(task: Task, names: Iterable[str]) -> dict[str, int | None]:
    """Returns the task's class id for each distinct label, or None if the task lacks that class.

    Data for a hub's model often holds its label ids in place of their names, so those count too.
    """
    class_ids = map_names_to_classes(task.classes, names)
    if task.is_imported:
        id_by_digits = {str(index): index for index in range(len(task.classes))}
        for name, class_id in class_ids.items():
            if class_id is None:
                class_ids[name] = id_by_digits.get(name)
    return class_ids


def stratify_by_rarest_class(rows_by_class: Sequence[np.ndarray], row_count: int) -> np.ndarray:
    """Returns a stratum for each row that may have several classes: the id of its rarest class.

    Rows without a class share one more stratum. A split keeps a row of each stratum in train, so a
    class whose rows have all gone to rarer classes takes one of them back.
    """
    no_class = len(rows_by_class)
    strata = np.full(row_count, no_class)
    rarest_first = sorted(range(len(rows_by_class)), key=lambda index: len(rows_by_class[index]))
    for class_id in rarest_first:
        rows = rows_by_class[class_id]
        free_rows = rows[strata[rows] == no_class]
        if len(free_rows) > 0:
            strata[free_rows] = class_id
        else:
            strata[rows[:1]] = class_id
    return strata
