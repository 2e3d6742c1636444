"""A file for each kind of task, with a subclass of `base.Kind`. Here a task finds its kind."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any, get_args

import numpy as np

from tfbert.kinds.base import Kind
from tfbert.kinds.labels import task_indices
from tfbert.runtime.config import KindName, Task, text_columns
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.tags import OUTSIDE, has_entities
from tfbert.settings import KIND_KEYS, WINDOW_FLAGS

KINDS: dict[str, Kind] = {k: import_module(f"tfbert.kinds.{k}").KIND for k in get_args(KindName)}

_OF_CROSS_ENCODERS = ("sbert_ce_default_activation_function", "sentence_transformers")


def kind_of(task: Task) -> Kind:
    return KINDS[task.kind]


def with_flags(tasks: Sequence[Task], flags: Mapping[str, Any]) -> tuple[Task, ...]:
    """Each task gets those that it has. A flag that none has is refused."""
    given = {key: flags[key] for key in KIND_KEYS if flags.get(key) is not None}
    for key in given:
        if not any(key in kind_of(task).reading.keys for task in tasks):
            raise TfbertError(f"--{key} is for {owners(key)}, and no task here is. Drop it.")
    return tuple(
        replace(task, **{k: v for k, v in given.items() if k in kind_of(task).reading.keys})
        for task in tasks
    )


def labelled_by(task: Task, label: str | Sequence[str] | None) -> Task:
    """The task for a table with this label column, or these."""
    is_multilabel = kind_of(task) is KINDS["multilabel"]
    if (task := task.labelled_by(label)).label_columns and not is_multilabel:
        raise TfbertError("Only the kind multilabel has several label columns. Give one.")
    return task


def owners(key: str) -> str:
    return "the kind " + " or ".join(n for n, kind in KINDS.items() if key in kind.reading.keys)


def aligned(taught: Task, task: Task) -> tuple[Task, list[int] | slice] | None:
    """The teacher's task with the student's classes, and which of its outputs those are."""
    if taught.kind != task.kind or len(task.text) not in taught.widths:
        return None
    if not task.classes:
        return taught, slice(None)
    places = task_indices(taught, task.classes)
    order = [place for name in task.classes if (place := places[name]) is not None]
    if not len(set(order)) == len(taught.classes) == len(task.classes):
        return None
    thresholds = tuple(taught.thresholds[place] for place in order) if taught.thresholds else ()
    return replace(taught, classes=task.classes, thresholds=thresholds), order


def kind_of_features(sizes: Mapping[str, int], label_type: str | None) -> KindName | None:
    """By a record's features. Google's scripts write no manifest, so they are all there is."""
    if "start_positions" in sizes or "tag_ids" in sizes:
        return "span" if "start_positions" in sizes else "tagging"
    if label_type == "int64_list":
        return "multilabel" if sizes["label_ids"] > 1 else "classification"
    return "regression" if label_type == "float_list" else None


def bare_task(kind: KindName, labels: int) -> Task:
    """A task for reading records that have so many values in their `label_ids`."""
    names = tuple(map(str, range(labels))) if labels > 1 else ()
    return Task("label", kind=kind, metric=KINDS[kind].objectives[0], classes=names)


def imported_task(fields: Mapping[str, Any], outputs: int) -> tuple[Task, list[int]] | None:
    """The task of a head with so many outputs, and which of those each of its own is."""
    architecture = "".join(map(str, fields.get("architectures") or ())).rpartition("For")[2]
    labels = fields.get("id2label") or {}
    names = tuple(str(labels.get(str(n), f"LABEL_{n}")) for n in range(outputs))
    order = list(range(outputs))
    if len(set(names)) < outputs:
        return None
    if architecture == "QuestionAnswering" and outputs == 2:
        options = (fields.get("task_specific_params") or {}).get("question-answering") or {}
        task = replace(_hub_task("span"), **{k: v for k, v in options.items() if k in WINDOW_FLAGS})
        return kind_of(task).from_records(task, np.zeros((0, 3))), order
    if architecture == "TokenClassification":
        order.sort(key=lambda n: names[n] != OUTSIDE)
        task = replace(_hub_task("tagging"), classes=tuple(names[n] for n in order))
        return replace(task, metric=task.metric if has_entities(names) else "accuracy"), order
    if architecture != "SequenceClassification":
        return None
    if fields.get("problem_type") == "multi_label_classification":
        thresholds = tuple((fields.get("thresholds") or {}).get(name, 0.5) for name in names)
        task = replace(_hub_task("multilabel"), classes=names, thresholds=thresholds)
    elif outputs == 1:
        task = _hub_task("regression")
    elif fields.get("problem_type") == "regression":
        return None
    else:
        stated = fields.get("thresholds") or {}
        thresholds = tuple(stated[name] for name in names) if stated.keys() == set(names) else ()
        task = replace(_hub_task("classification"), classes=names, thresholds=thresholds)
    is_cross_encoder = any(key in fields for key in _OF_CROSS_ENCODERS)
    has_pairs = is_cross_encoder or "entailment" in map(str.lower, names)
    return replace(task, text=text_columns(2) if has_pairs else task.text), order


def _hub_task(kind: KindName) -> Task:
    return replace(bare_task(kind, 0), is_imported=True)
