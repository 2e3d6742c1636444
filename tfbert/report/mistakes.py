"""Error analysis: where a model goes wrong, by class and by example."""

from dataclasses import dataclass

import numpy as np
from sklearn.metrics import precision_recall_fscore_support

from tfbert.datasets.examples import texts_of
from tfbert.datasets.labels import are_numbers
from tfbert.datasets.tasks import Task
from tfbert.report.findings import Scored
from tfbert.scoring.metrics import decide, probabilities

_SHOWN = 10


@dataclass(frozen=True)
class Mistake:
    row: int
    texts: tuple[str, ...]
    label: str
    prediction: str
    probability: float | None


def per_class(task: Task, scored: Scored) -> list[tuple[str, float, float, float, int]]:
    """Each class's name, precision, recall, F1 and support."""
    columns = precision_recall_fscore_support(
        scored.labels,
        decide(task, scored.outputs),
        labels=range(len(task.classes)),
        zero_division=0,
    )
    return list(zip(task.classes, *columns, strict=True))


def mistakes(task: Task, scored: Scored) -> dict[str, list[Mistake]]:
    """The lists that suit the task, by their titles."""
    labels, predictions = scored.labels, decide(task, scored.outputs)
    wrong = labels != predictions
    if task.kind == "regression":
        return {"Furthest from the truth": _worst(task, scored, wrong, abs(labels - predictions))}

    confidence = probabilities(scored.outputs).max(axis=1)
    if len(task.classes) == 2:
        return {
            f"Most confident false {name} (wrongly “{task.classes[answer]}”)": _worst(
                task, scored, wrong & (predictions == answer), confidence
            )
            for answer, name in ((1, "positives"), (0, "negatives"))
        }
    lists = {"Most confident mistakes": _worst(task, scored, wrong, confidence)}
    if are_numbers(task.classes):
        distance = abs(labels - predictions) + confidence / 2  # confidence only breaks ties
        lists["Furthest from the truth"] = _worst(task, scored, wrong, distance)
    return lists


def _worst(task: Task, scored: Scored, among: np.ndarray, badness: np.ndarray) -> list[Mistake]:
    ranked = scored.rows.assign(badness=badness)[among].sort_values("badness", ascending=False)
    rows = ranked.drop_duplicates("group").head(_SHOWN)
    outputs, labels = scored.outputs[rows.index], scored.labels[rows.index]

    def name(value: float) -> str:
        return task.classes[int(value)] if task.classes else f"{value:.4g}"

    confidences = probabilities(outputs).max(axis=1) if task.classes else [None] * len(rows)
    texts = zip(*texts_of(rows), strict=True)
    names = map(name, labels), map(name, decide(task, outputs))
    return list(map(Mistake, rows["row"], texts, *names, confidences))
