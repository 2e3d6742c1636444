"""Any number of labels for each text or pair. A label is a row of 0 and 1, one for each class."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from tfbert.configs.model import HeadConfig
from tfbert.errors import TfbertError, listing
from tfbert.kinds import class_labels, classification, regression
from tfbert.kinds.checks import of_one_class
from tfbert.kinds.decoding import Columns
from tfbert.kinds.interface import (
    LabelFeature,
    Ranked,
    Reading,
    SoftLabels,
    TransformersModel,
    sequence_classifier,
)
from tfbert.kinds.linear import Linear, fit_sigmoids
from tfbert.kinds.multilabel import baselines, decoding
from tfbert.kinds.multilabel.cells import read_labels
from tfbert.kinds.multilabel.thresholds import choose_thresholds
from tfbert.kinds.plots import name_ticks, scores_by_name
from tfbert.labels import LabelError, Where
from tfbert.limits import MOST_LABELS, MOST_ROWS_TIMES_LABELS
from tfbert.settings.choices import Metric
from tfbert.tasks import Task

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LOSS = "binary_cross_entropy"
METRICS = {"macro_f1": "macro-F1", "micro_f1": "micro-F1"}
OBJECTIVES: tuple[Metric, ...] = ("macro_f1", "micro_f1")
ANSWERS_PLOT = "F1 of each label"
ACTIVATION = "sigmoid"
READING = Reading(
    columns=(("text",), ("label", "labels", "tags")),
    label=read_labels,
    unlabelled_hint="For a text with none of the labels, write [], or 0 in a label's column.",
    keys=("label_separator",),
)
BASELINES = (
    "For several labels, TF-IDF has a linear model for each, and its thresholds are chosen on dev "
    "as BERT's are."
)
RECIPE = {"epochs": 3.0, "steps": 5.0}  # a rare label comes up in few steps
OWN_FILES: dict[str, Any] = {}
windowing = prior_shift = balanced = output_factor = probabilities = None

_MOST_DRAWN = 40


# Labels and records


def check(keys: Mapping[str, Any]) -> str | None:
    return of_one_class("multilabel", keys)


def fitted(task: Task, cells: Sequence[str]) -> Task:
    names = (name for cell in cells for name in json.loads(cell))
    classes = task.label_columns or class_labels.distinct_classes(names)
    class_labels.check_count(task, len(classes), MOST_LABELS, "labels")
    if len(cells) * len(classes) > MOST_ROWS_TIMES_LABELS:
        raise TfbertError(
            f"{len(cells):,} rows times {len(classes):,} labels is more than the limit of "
            f"{MOST_ROWS_TIMES_LABELS:,}. Take fewer rows, or leave out the rarest labels."
        )
    return replace(task, classes=classes)


def review(task: Task, rows: pd.DataFrame, where: Where) -> list[str]:
    found = class_labels.review_names(rows, rows["label"], where, "label")
    sizes, seen = rows["label"].map(len), set().union(*rows["label"])
    if unused := [name for name in task.classes if name not in seen]:
        found.append(f"No row has {listing(map(repr, unused))}, so it cannot be learned.")
    if sizes.max() < 2 and len(task.classes) > 1 and not task.label_columns:
        found.append(
            f"No row has two labels. If cells such as {max(task.classes, key=len)[:60]!r} hold "
            "several, give --label_separator what stands between them."
        )
    return found


def parse(task: Task, cells: Sequence[str]) -> np.ndarray:
    names = {cell: json.loads(cell) for cell in set(cells)}
    ids = class_labels.task_indices(task, set().union(*names.values()))
    labels = np.zeros((len(cells), len(task.classes)), np.int8)
    for row, cell in enumerate(cells):
        for name in names[cell]:
            if ids[name] is None:
                raise LabelError(
                    row,
                    f"is not among those of the training rows ({listing(task.classes)}). "
                    "Correct it, or train with examples of it",
                    name,
                )
            labels[row, ids[name]] = 1
    return labels


def spell(task: Task, labels: np.ndarray) -> np.ndarray:
    return decoding.listed(task.classes, labels)


def strata(labels: np.ndarray) -> np.ndarray:
    return class_labels.rarest_first([column.nonzero()[0] for column in labels.T], len(labels))


def label_feature(task: Task, max_seq_length: int) -> LabelFeature:
    return LabelFeature("label_ids", np.int8, (len(task.classes),))


def from_records(task: Task, labels: np.ndarray) -> Task:
    if len(others := np.flatnonzero(((labels != 0) & (labels != 1)).any(axis=1))):
        raise LabelError(int(others[0]), "Several ids in a record must each be 0 or 1")
    class_labels.check_count(task, labels.shape[1], MOST_LABELS, "labels")
    return replace(task, classes=tuple(map(str, range(labels.shape[1]))))


def describe(task: Task) -> str:
    return f"any of the labels {class_labels.short_names(task.classes)}"


# Training


def head(task: Task, labels: np.ndarray) -> HeadConfig:
    # Most labels are absent, and a head that starts at even odds spends its first steps on that.
    share = (labels.sum(dtype=np.int64) + 1) / (labels.size + 2)
    return HeadConfig(task.name, len(task.classes), center=float(special.logit(share)))


def fit_head(
    head: HeadConfig, vectors: np.ndarray, labels: np.ndarray, start: Linear, free: np.ndarray
) -> Linear:
    return fit_sigmoids(vectors, labels, start, free, head.center)


shared_outputs, class_ids = classification.shared_outputs, regression.class_ids


def divergence(task: Task) -> str:
    return "binary_kl"


SOFT_LABELS = SoftLabels(LOSS, decoding.chances, lambda task, labels: labels, np.round)


def tuned(task: Task, labels: np.ndarray, outputs: np.ndarray) -> Task:
    thresholds = choose_thresholds(labels, outputs, task.metric == "micro_f1")
    return replace(task, thresholds=tuple(thresholds.round(4).tolist()))


# Answers and scores


decide, answers = decoding.decide, decoding.answers


def ranked(task: Task, outputs: np.ndarray, count: int) -> Ranked:
    return classification.likeliest(task, decoding.chances(outputs), count)


def tally(task: Task, labels: np.ndarray, predictions: np.ndarray) -> sparse.csr_array:
    actual, predicted = (sparse.csr_array(each).astype(float) for each in (labels, predictions))
    return sparse.hstack([actual * predicted, actual, predicted], format="csr")


def from_sums(sums: np.ndarray) -> dict[str, np.ndarray]:
    correct, actual, predicted = np.split(sums, 3, axis=1)
    total = actual + predicted
    # A label that is neither present nor predicted does not count.
    f1 = (2 * correct / np.maximum(total, 1)).sum(axis=1)
    return {
        "macro_f1": f1 / np.maximum(np.count_nonzero(total, axis=1), 1),
        "micro_f1": 2 * correct.sum(axis=1) / np.maximum(total.sum(axis=1), 1),
    }


def losses(task: Task, labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    return (np.logaddexp(0, outputs) - labels * outputs).sum(axis=1, dtype=np.float64)


normalized = classification.normalized


# The report

constant_baseline, learned_baselines = baselines.constant_baseline, baselines.learned_baselines
doubts = regression.doubts


def remarks(task: Task, outputs: np.ndarray) -> list[str]:
    if decide(task, outputs).any():
        return []
    return ["It gives no label to any text, so try more steps or another --learning_rate."]


def breakdown(task: Task, labels: np.ndarray, outputs: np.ndarray) -> dict[str, Columns]:
    counts = tally(task, labels, decide(task, outputs)).sum(axis=0).reshape(3, -1)
    scores = scores_by_name("label", task.classes, counts)
    thresholds = dict(zip(task.classes, decoding.thresholds(task).tolist(), strict=True))
    return {"Labels": {**scores, "threshold": [thresholds[name] for name in scores["label"]]}}


def mistakes(task: Task, labels: np.ndarray, outputs: np.ndarray) -> dict[str, np.ndarray]:
    chances, given = decoding.chances(outputs), decide(task, outputs)
    return {
        "Most confident false labels": (chances * (given > labels)).max(axis=1),
        "Labels missed by the most": ((1 - chances) * (given < labels)).max(axis=1),
    }


def show(task: Task, labels: np.ndarray, outputs: np.ndarray) -> Columns:
    columns = {"true": labels, "predicted": decide(task, outputs)}
    return {k: [", ".join(own) or "(none)" for own in spell(task, v)] for k, v in columns.items()}


def draw_labels(axes: "Axes", task: Task, by_split: Mapping[str, np.ndarray]) -> None:
    drawn = np.argsort(-by_split["train"].sum(axis=0), kind="stable")[:_MOST_DRAWN]
    width = 0.8 / len(by_split)
    for n, (split, labels) in enumerate(by_split.items()):
        places = np.arange(len(drawn)) - 0.4 + width * (n + 0.5)
        shares = 100 * labels[:, drawn].mean(axis=0)
        axes.bar(places, shares, width, label=f"{split} ({len(labels):,})")
    name_ticks(axes, "x", [task.classes[index] for index in drawn])
    axes.set(ylabel="% of the split's rows")


def draw_answers(axes: "Axes", task: Task, labels: np.ndarray, outputs: np.ndarray) -> None:
    scores = breakdown(task, labels, outputs)["Labels"]
    names, values = scores["label"][:_MOST_DRAWN], scores["F1"][:_MOST_DRAWN]
    axes.bar(range(len(names)), values, color="#1f6fb2")
    name_ticks(axes, "x", names)
    some = f"the {len(names)} commonest" if len(names) < len(task.classes) else "commonest first"
    axes.set(title=f"{ANSWERS_PLOT} ({some})", ylim=(0, 1))


# Exports


def served(task: Task, outputs: Any, ops: Any) -> dict[str, Any]:
    """A tensor holds no lists, so `prediction` has each label in its column, or an empty string."""
    chances, names = ops.sigmoid(outputs), ops.convert_to_tensor(("", *task.classes), "string")
    given = ops.cast(chances >= decoding.thresholds(task).astype(np.float32), "int32")
    ids = given * ops.arange(1, len(task.classes) + 1, dtype="int32")
    return {"probabilities": chances, "prediction": ops.take(names, ids, axis=0)}


output_names = classification.output_names


def transformers_model(task: Task) -> TransformersModel:
    model = sequence_classifier(task, "multi_label_classification")
    thresholds = dict(zip(task.classes, decoding.thresholds(task).tolist(), strict=True))
    note = "A text has each label whose score reaches its entry under `thresholds` in config.json."
    return model._replace(config={**model.config, "thresholds": thresholds}, notes=[note])


def answer_in_words(task: Task, quote: Callable[[str], str]) -> str:
    return f"any of {', '.join(map(quote, task.classes))}"
