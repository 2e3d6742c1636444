"""Infers the task of what other programs wrote: Google's records, and Transformers' models."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tfbert.kinds import KINDS, kind_of
from tfbert.runtime.choices import KindName
from tfbert.runtime.tags import OUTSIDE, has_entities
from tfbert.runtime.task import Task
from tfbert.runtime.texts import name_text_columns
from tfbert.settings.windows import WINDOW_FLAGS

# Sentence Transformers writes one of these into the config of a model that reads pairs.
_CROSS_ENCODER_KEYS = ("sbert_ce_default_activation_function", "sentence_transformers")


class ImportedTask(NamedTuple):
    """The task of a Transformers model, and how its outputs map to that model's."""

    task: Task
    output_order: list[int]  # for each of the task's outputs, its index in the model's head


def infer_kind_from_features(sizes: Mapping[str, int], label_type: str | None) -> KindName | None:
    """Returns the task type of a record, or None if the record has no label.

    Google's scripts write no manifest, so the features' sizes and the type of `label_ids` are all
    there is to go by.
    """
    if "start_positions" in sizes:
        return "span"
    if "tag_ids" in sizes:
        return "tagging"
    if label_type == "int64_list":
        return "multilabel" if sizes["label_ids"] > 1 else "classification"
    if label_type == "float_list":
        return "regression"
    return None


def build_placeholder_task(kind: KindName, labels: int) -> Task:
    """Builds a task that suffices to read records with `labels` values in their `label_ids`."""
    classes = tuple(str(index) for index in range(labels)) if labels > 1 else ()
    return Task("label", kind=kind, metric=KINDS[kind].objectives[0], classes=classes)


def import_transformers_task(fields: Mapping[str, Any], outputs: int) -> ImportedTask | None:
    """Returns the task of a model, from the `fields` of its config.json and its head's width.

    Returns None for a head that matches no task type.
    """
    architectures = "".join(map(str, fields.get("architectures") or ()))
    architecture = architectures.rpartition("For")[2]
    names_by_id = fields.get("id2label") or {}
    names = tuple(str(names_by_id.get(str(index), f"LABEL_{index}")) for index in range(outputs))
    if len(set(names)) < outputs:
        return None

    if architecture == "QuestionAnswering" and outputs == 2:
        return ImportedTask(_import_span_task(fields), [0, 1])
    if architecture == "TokenClassification":
        return _import_tagging_task(names)
    if architecture != "SequenceClassification":
        return None

    task = _import_sequence_task(fields, names)
    if task is None:
        return None
    is_cross_encoder = any(key in fields for key in _CROSS_ENCODER_KEYS)
    is_nli_model = "entailment" in map(str.lower, names)
    if is_cross_encoder or is_nli_model:
        task = replace(task, text=name_text_columns(2))
    return ImportedTask(task, list(range(outputs)))


def _import_span_task(fields: Mapping[str, Any]) -> Task:
    task_parameters = fields.get("task_specific_params") or {}
    options = task_parameters.get("question-answering") or {}
    window_options = {key: value for key, value in options.items() if key in WINDOW_FLAGS}
    task = replace(_build_imported_task("span"), **window_options)
    no_targets = np.zeros((0, 3))
    return kind_of(task).infer_task_from_targets(task, no_targets)


def _import_tagging_task(names: tuple[str, ...]) -> ImportedTask:
    outside_first = sorted(range(len(names)), key=lambda index: names[index] != OUTSIDE)
    classes = tuple(names[index] for index in outside_first)
    task = replace(_build_imported_task("tagging"), classes=classes)
    if not has_entities(names):
        task = replace(task, metric="accuracy")
    return ImportedTask(task, outside_first)


def _import_sequence_task(fields: Mapping[str, Any], names: tuple[str, ...]) -> Task | None:
    problem_type = fields.get("problem_type")
    thresholds_by_name = fields.get("thresholds") or {}
    if problem_type == "multi_label_classification":
        thresholds = tuple(thresholds_by_name.get(name, 0.5) for name in names)
        return replace(_build_imported_task("multilabel"), classes=names, thresholds=thresholds)
    if len(names) == 1:
        return _build_imported_task("regression")
    if problem_type == "regression":  # of several numbers
        return None
    thresholds = ()
    if thresholds_by_name.keys() == set(names):
        thresholds = tuple(thresholds_by_name[name] for name in names)
    return replace(_build_imported_task("classification"), classes=names, thresholds=thresholds)


def _build_imported_task(kind: KindName) -> Task:
    return replace(build_placeholder_task(kind, labels=0), is_imported=True)
