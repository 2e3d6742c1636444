"""One class for each text or pair. A label is an index into the task's classes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse, special

from tfbert.configs.model import HeadConfig
from tfbert.errors import listing
from tfbert.kinds.class_labels import (
    check_count,
    class_key,
    distinct_classes,
    review_classes,
    short_names,
    task_indices,
)
from tfbert.kinds.classification import baselines, decoding, drawing
from tfbert.kinds.confidence import logit_factor
from tfbert.kinds.decoding import Columns, chances_of, class_values
from tfbert.kinds.interface import (
    LabelFeature,
    Ranked,
    Reading,
    SoftLabels,
    TransformersModel,
    sequence_classifier,
)
from tfbert.kinds.linear import Linear, fit_softmax
from tfbert.kinds.tfidf import TFIDF_METHOD
from tfbert.labels import LabelError, are_numbers
from tfbert.limits import MOST_CLASSES
from tfbert.settings.choices import Divergence, Metric
from tfbert.tasks import Task

LOSS = "cross_entropy"
METRICS = {"accuracy": "accuracy", "macro_f1": "macro-F1"}
OBJECTIVES: tuple[Metric, ...] = ("accuracy", "macro_f1")
ANSWERS_PLOT = drawing.ANSWERS_PLOT
ACTIVATION = "softmax"
READING, BASELINES = Reading(), TFIDF_METHOD
RECIPE: dict[str, float] = {}
OWN_FILES: dict[str, Any] = {}
windowing = None

_CONFUSED_PAIRS, _DEV_ROWS_FOR_THRESHOLDS = 10, 200
# 1 makes all classes equally likely beforehand, and -1 undoes training on balanced classes.
_STRENGTHS = sorted(np.arange(-10, 11) / 10, key=abs)

# Labels and records


def check(keys: Mapping[str, Any]) -> str | None:
    return None


def fitted(task: Task, cells: Sequence[str]) -> Task:
    check_count(task, len(classes := distinct_classes(cells)), MOST_CLASSES, "classes")
    return replace(task, classes=classes)


review = review_classes


def parse(task: Task, cells: Sequence[str]) -> np.ndarray:
    ids = task_indices(task, cells)
    labels = [ids[cell] for cell in cells]
    if None in labels:
        raise LabelError(
            labels.index(None),
            f"is not among those of the training rows ({listing(task.classes)}). "
            "Correct it, train with examples of it, or name it with --missing_label",
        )
    return np.array(labels, np.int64)


def spell(task: Task, labels: np.ndarray) -> np.ndarray:
    return np.array(task.classes, object)[labels]


def strata(labels: np.ndarray) -> np.ndarray:
    return labels


def label_feature(task: Task, max_seq_length: int) -> LabelFeature:
    return LabelFeature("label_ids", np.int32)


def from_records(task: Task, labels: np.ndarray) -> Task:
    if labels.min() < 0:
        raise LabelError(int(labels.argmin()), "Label ids start at 0")
    check_count(task, int(labels.max()) + 1, MOST_CLASSES, "classes")
    return replace(task, classes=tuple(map(str, range(labels.max() + 1))))


def describe(task: Task) -> str:
    return f"classes {short_names(task.classes)}"


# Training


def head(task: Task, labels: np.ndarray) -> HeadConfig:
    return HeadConfig(task.name, len(task.classes))


def shared_outputs(earlier: Task, task: Task) -> dict[int, int]:
    places = {class_key(name): index for index, name in enumerate(earlier.classes)}
    return {n: places[key] for n, key in enumerate(map(class_key, task.classes)) if key in places}


def fit_head(
    head: HeadConfig, vectors: np.ndarray, labels: np.ndarray, start: Linear, free: np.ndarray
) -> Linear:
    return fit_softmax(vectors, labels, start, free)


def class_ids(labels: np.ndarray) -> np.ndarray:
    return labels


def divergence(task: Task) -> Divergence:
    return task.smart_divergence


def _softened(probabilities: np.ndarray, temperature: float) -> np.ndarray:
    powers = probabilities ** (1 / temperature)
    return powers / powers.sum(axis=1, keepdims=True)


SOFT_LABELS = SoftLabels(
    "soft_cross_entropy",
    decoding.probabilities,
    lambda task, labels: labels[:, None] == np.arange(len(task.classes)),
    lambda soft: soft.argmax(axis=1),
    _softened,
)


def prior_shift(
    task: Task, train: np.ndarray, dev: np.ndarray, outputs: np.ndarray
) -> tuple[float, np.ndarray]:
    """The weakest logit adjustment (Menon et al., 2021) with the best accuracy plus macro-F1."""
    rarity = _rarity(task, train)

    def score(strength: float) -> float:
        sums = tally(task, dev, decide(task, outputs + strength * rarity)).sum(axis=0)
        return sum(each[0] for each in from_sums(sums[None]).values())

    strength = max(_STRENGTHS, key=score)
    return float(strength), strength * rarity


def balanced(task: Task, train: np.ndarray, dev: np.ndarray, outputs: np.ndarray) -> Task:
    """Macro-F1 gains if rare classes are named more readily. Accuracy only loses by that."""
    if task.metric != "macro_f1" or len(dev) < _DEV_ROWS_FOR_THRESHOLDS:
        return task
    rarity = _rarity(task, train)

    def score(strength: float) -> float:
        sums = tally(task, dev, decide(task, outputs + strength * rarity)).sum(axis=0)
        return from_sums(sums[None])[task.metric][0]

    strength = max(_STRENGTHS, key=score)
    return replace(task, thresholds=tuple(np.exp(-strength * rarity).tolist()) if strength else ())


def _rarity(task: Task, train: np.ndarray) -> np.ndarray:
    counts = np.bincount(train, minlength=len(task.classes))
    # A class without a train example was never learned, and gains nothing.
    return -np.log(np.where(counts, counts / counts.max(), 1))


def tuned(task: Task, labels: np.ndarray, outputs: np.ndarray) -> Task:
    return task


output_factor = logit_factor

# Answers and scores


decide, answers, probabilities = decoding.decide, decoding.answers, decoding.probabilities


def ranked(task: Task, outputs: np.ndarray, count: int) -> Ranked:
    return likeliest(task, probabilities(outputs), count)


def likeliest(task: Task, chances: np.ndarray, count: int) -> Ranked:
    values, order = class_values(task), np.argsort(-chances, axis=1, kind="stable")[:, :count]
    best = np.take_along_axis(chances, order, axis=1).T.tolist()
    return [([values[n] for n in ids], own) for ids, own in zip(order.T, best, strict=True)]


def tally(task: Task, labels: np.ndarray, predictions: np.ndarray) -> sparse.csr_array:
    one_hot = sparse.eye_array(len(task.classes), format="csr")
    actual, predicted = one_hot[labels], one_hot[predictions]
    return sparse.hstack([actual * predicted, actual, predicted], format="csr")


def from_sums(sums: np.ndarray) -> dict[str, np.ndarray]:
    correct, actual, predicted = np.split(sums, 3, axis=1)
    # As in scikit-learn, a class that is neither present nor predicted does not count.
    f1 = 2 * correct / np.maximum(actual + predicted, 1)
    return {
        "accuracy": correct.sum(axis=1) / actual.sum(axis=1),
        "macro_f1": f1.sum(axis=1) / np.count_nonzero(actual + predicted, axis=1),
    }


def losses(task: Task, labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    log_probabilities = special.log_softmax(outputs.astype(np.float64), axis=1)
    return -log_probabilities[np.arange(len(labels)), labels]


def normalized(value: Any) -> Any:
    return value


# The report


constant_baseline, learned_baselines = baselines.constant_baseline, baselines.learned_baselines


def remarks(task: Task, outputs: np.ndarray) -> list[str]:
    first, *others = spell(task, np.unique(decide(task, outputs)))
    if others or len(outputs) == 1:
        return []
    return [f"It answers {first!r} to everything, so try more steps or another --learning_rate."]


def breakdown(task: Task, labels: np.ndarray, outputs: np.ndarray) -> dict[str, Columns]:
    predictions = decide(task, outputs)
    correct, actual, predicted = np.split(tally(task, labels, predictions).sum(axis=0), 3)
    f1, order = 2 * correct / np.maximum(actual + predicted, 1), np.arange(len(task.classes))
    if is_long := len(task.classes) > drawing.MOST_ANNOTATED_CLASSES:
        order = np.lexsort((-actual, f1, actual == 0))
    scores: Columns = {
        "class": spell(task, order).tolist(),
        "precision": (correct / np.maximum(predicted, 1))[order].tolist(),
        "recall": (correct / np.maximum(actual, 1))[order].tolist(),
        "F1": f1[order].tolist(),
        "support": actual[order].astype(int).tolist(),
    }
    if not is_long:
        return {"Classes": scores}
    wrong = np.c_[labels, predictions][labels != predictions]
    pairs, counts = np.unique(wrong, axis=0, return_counts=True)
    worst = np.argsort(-counts, kind="stable")[:_CONFUSED_PAIRS]
    confused: Columns = {
        "true": spell(task, pairs[worst, 0]).tolist(),
        "predicted": spell(task, pairs[worst, 1]).tolist(),
        "rows": counts[worst].tolist(),
    }
    return {"Classes, the worst first": scores, "Most confused pairs": confused}


def doubts(labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """The log odds of the answer against the label, where the answer is more likely than not."""
    odds = outputs.max(axis=1) - outputs[np.arange(len(labels)), labels]
    return odds * (probabilities(outputs).max(axis=1) > 0.5)


def mistakes(task: Task, labels: np.ndarray, outputs: np.ndarray) -> dict[str, np.ndarray]:
    predictions = decide(task, outputs)
    confidence = chances_of(predictions, probabilities(outputs)) * (labels != predictions)
    if len(task.classes) == 2:
        return {
            f"Most confident false {name} (wrongly “{task.classes[answer]}”)": (
                confidence * (predictions == answer)
            )
            for answer, name in ((1, "positives"), (0, "negatives"))
        }
    lists = {"Most confident mistakes": confidence}
    if are_numbers(task.classes):  # confidence only breaks ties
        lists["Furthest from the truth"] = abs(labels - predictions) + confidence / 2
    return lists


def show(task: Task, labels: np.ndarray, outputs: np.ndarray) -> Columns:
    return {
        "true": spell(task, labels).tolist(),
        "predicted": spell(task, decide(task, outputs)).tolist(),
        "probability": chances_of(decide(task, outputs), probabilities(outputs)).tolist(),
    }


draw_labels, draw_answers = drawing.draw_labels, drawing.draw_answers

# Exports


def served(task: Task, outputs: Any, ops: Any) -> dict[str, Any]:
    names = ops.convert_to_tensor(task.classes, "string")
    scores = outputs - np.log(task.thresholds or 1, dtype=np.float32)
    prediction = ops.take(names, ops.argmax(scores, axis=1), axis=0)
    return {"probabilities": ops.softmax(outputs), "prediction": prediction}


def output_names(task: Task) -> Sequence[str]:
    return task.classes


def transformers_model(task: Task) -> TransformersModel:
    model = sequence_classifier(task, "single_label_classification")
    if not task.thresholds:
        return model
    thresholds = dict(zip(task.classes, task.thresholds, strict=True))
    note = (
        "For its macro-F1, the run answers with the class whose score, divided by its entry under "
        "`thresholds` in config.json, is the highest."
    )
    return model._replace(config={**model.config, "thresholds": thresholds}, notes=[note])


def answer_in_words(task: Task, quote: Callable[[str], str]) -> str:
    return f"one of {', '.join(map(quote, task.classes))}"
