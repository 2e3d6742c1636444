"""The task of a model that Transformers has fine-tuned, from its config."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tfbert.kinds import KINDS, span
from tfbert.kinds.tagging.schemes import OUTSIDE, has_entities
from tfbert.settings.choices import KindName
from tfbert.settings.windows import WINDOW_FLAGS
from tfbert.tasks import TEXT_COLUMNS, Task

_OF_CROSS_ENCODERS = ("sbert_ce_default_activation_function", "sentence_transformers")


def imported_task(fields: Mapping[str, Any], outputs: int) -> tuple[Task, list[int]] | None:
    """The task of a head with so many outputs, and which of those each of its own is."""
    architecture = "".join(map(str, fields.get("architectures") or ())).rpartition("For")[2]
    labels = fields.get("id2label") or {}
    names = tuple(str(labels.get(str(n), f"LABEL_{n}")) for n in range(outputs))
    order = list(range(outputs))
    if len(set(names)) < outputs:
        return None
    if architecture == "QuestionAnswering" and outputs == 2:
        own = (fields.get("task_specific_params") or {}).get("question-answering") or {}
        task = replace(_task("span"), **{name: own[name] for name in WINDOW_FLAGS if name in own})
        return span.from_records(task, np.zeros((0, 3))), order
    if architecture == "TokenClassification":
        order.sort(key=lambda n: names[n] != OUTSIDE)
        task = replace(_task("tagging"), classes=tuple(names[n] for n in order))
        return replace(task, metric=task.metric if has_entities(names) else "accuracy"), order
    if architecture != "SequenceClassification":
        return None
    if fields.get("problem_type") == "multi_label_classification":
        thresholds = tuple((fields.get("thresholds") or {}).get(name, 0.5) for name in names)
        task = replace(_task("multilabel"), classes=names, thresholds=thresholds)
    elif outputs == 1:
        task = _task("regression")
    elif fields.get("problem_type") == "regression":
        return None
    else:
        own = fields.get("thresholds") or {}
        thresholds = tuple(own[name] for name in names) if own.keys() == set(names) else ()
        task = replace(_task("classification"), classes=names, thresholds=thresholds)
    is_cross_encoder = any(key in fields for key in _OF_CROSS_ENCODERS)
    has_pairs = is_cross_encoder or "entailment" in map(str.lower, names)
    return replace(task, text=TEXT_COLUMNS if has_pairs else task.text), order


def _task(kind: KindName) -> Task:
    return Task("label", kind=kind, metric=KINDS[kind].OBJECTIVES[0], is_imported=True)
