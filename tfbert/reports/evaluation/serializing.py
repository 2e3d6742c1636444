"""The parts of an evaluation that a program reads, as JSON values."""

from dataclasses import asdict
from typing import Any

from tfbert.reports.evaluation.predictions import EvaluatedModel
from tfbert.reports.task_types import view_of
from tfbert.reports.task_types.class_scores import tabulate_class_scores
from tfbert.reports.verdict import Standing

VERDICT_NAMES = {
    Standing.BEATS: "better",
    Standing.NOT_CLEARLY_BETTER: "not clearly better",
    Standing.NO_BETTER: "no better",
    Standing.WORSE: "worse",
}


def serialize_details(model: EvaluatedModel) -> dict[str, Any]:
    """Returns the intervals, the scores by class and the drift, under `evaluate`'s keys.

    Each key has a space, so that no task's name can clash with it.
    """
    estimates = model.scored.model_scores
    return {
        "scored rows": len(model.labels),
        "confidence intervals": {name: asdict(each.bounded) for name, each in estimates.items()},
        "scores by class": _serialize_class_scores(model),
        "drift from dev": None if model.drift is None else asdict(model.drift),
    }


def _serialize_class_scores(model: EvaluatedModel) -> dict[str, dict[str, float]] | None:
    counted_classes = view_of(model.task).count_classes(model.labels, model.model_predictions)
    if counted_classes is None:
        return None
    table = tabulate_class_scores("class", *counted_classes)
    return {
        name: {"precision": precision, "recall": recall, "f1": f1, "support": support}
        for name, precision, recall, f1, support in zip(*table.values(), strict=True)
    }
