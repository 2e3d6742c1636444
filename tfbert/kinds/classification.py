"""One class for each text or pair. A label is an index into the task's classes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import optimize, sparse, special

from tfbert.io.console import say
from tfbert.kinds import base
from tfbert.kinds.base import Kind, LabelFeature, NewLabels, Ranked, Remedy, TransformersModel
from tfbert.kinds.labels import (
    LabelError,
    Where,
    are_numbers,
    as_number,
    check_count,
    distinct_classes,
    review_classes,
    short_names,
    task_indices,
)
from tfbert.kinds.linear import Linear, fit_softmax
from tfbert.kinds.ngrams import Output, machines
from tfbert.kinds.plots import (
    MOST_ANNOTATED_CLASSES,
    Confusion,
    draw_classes,
    f1_scores,
    macro_f1,
    scores_by_name,
)
from tfbert.runtime.cells import MOST_CLASSES, Arrays
from tfbert.runtime.config import HeadConfig, Task
from tfbert.runtime.decoding import ClassDecoder, Columns, softmax
from tfbert.runtime.errors import listing
from tfbert.runtime.features import Array
from tfbert.runtime.ngrams import margins

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_CONFUSED_PAIRS, _DEV_ROWS_FOR_THRESHOLDS = 10, 200
# 1 makes all classes equally likely beforehand, and -1 undoes training on balanced classes.
_STRENGTHS = sorted(np.arange(-10, 11) / 10, key=abs)
_ROWS_TO_SEEM_CONSTANT = 10
_DOMINANT_SHARE = 2 / 3  # of the train rows, at which a constant model is due to class imbalance
_LOST_BY_EXIT = 0.002  # the accuracy that an early exit may be expected to cost
_MOST_FACTOR = 20  # by which calibration may scale the logits, either way


class Classification(ClassDecoder, Kind):
    metrics = {"accuracy": "accuracy", "macro_f1": "macro-F1"}
    objectives = ("accuracy", "macro_f1")
    is_calibrated = takes_hints = has_margins = exits_early = True
    divergence = ""  # the task's own `smart_divergence`
    activation = "softmax"
    answers_plot = "Confusion matrix"

    # --- Labels and records

    def check(self, keys: Mapping[str, Any]) -> str | None:
        return None

    def fitted(self, task: Task, cells: Sequence[str]) -> Task:
        check_count(task, len(classes := distinct_classes(cells)), MOST_CLASSES, "classes")
        return replace(task, classes=classes)

    def parse(self, task: Task, cells: Sequence[str]) -> np.ndarray:
        ids = task_indices(task, cells)
        labels = [ids[cell] for cell in cells]
        if None in labels:
            raise LabelError(
                labels.index(None),
                f"is not among those of the training rows ({listing(task.classes)}). "
                "Correct it, train with examples of it, or name it with --missing_label",
            )
        return np.array(labels, np.int64)

    def parse_new(self, task: Task, cells: Sequence[str]) -> NewLabels:
        task, unknown = base.widened(task, cells, 1)
        labels = self.parse(task, cells)
        rows = {n: [task.classes[labels[n]]] for n, cell in enumerate(cells) if cell in unknown}
        return NewLabels(task, labels, rows)

    def review(self, task: Task, rows: pd.DataFrame, where: Where) -> list[str]:
        return review_classes(task, rows, where)

    def spell(self, task: Task, labels: np.ndarray) -> np.ndarray:
        return np.array(task.classes, object)[labels]

    def class_ids(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def class_rows(self, task: Task, labels: np.ndarray) -> Arrays:
        return {task.classes[n]: np.flatnonzero(labels == n) for n in np.unique(labels)}

    def describe(self, task: Task) -> str:
        return f"classes {short_names(task.classes)}"

    def label_feature(self, task: Task, max_seq_length: int) -> LabelFeature:
        return LabelFeature("label_ids", np.int32)

    def from_records(self, task: Task, targets: np.ndarray) -> Task:
        if targets.min() < 0:
            raise LabelError(int(targets.argmin()), "Label ids start at 0")
        check_count(task, int(targets.max()) + 1, MOST_CLASSES, "classes")
        return replace(task, classes=tuple(map(str, range(targets.max() + 1))))

    # --- Training

    def training_loss(self, head: HeadConfig, outputs: Array, targets: Array, ops: Any) -> Array:
        return ops.sparse_categorical_crossentropy(targets, outputs, from_logits=True)

    def fit_head(
        self, head: HeadConfig, vectors: np.ndarray, targets: np.ndarray, start: Linear, free: Any
    ) -> Linear:
        return fit_softmax(vectors, targets, start, free)

    def fit_ngrams(self, task: Task, x: sparse.csr_array, labels: np.ndarray) -> Iterator[Output]:
        members = [np.flatnonzero(labels == each) for each in range(len(task.classes))]
        if len(members) != 2:
            return machines(x, members)
        [second] = machines(x, members[1:])
        return iter((second.negated(), second))

    def calibration_losses(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return _doubting_losses(labels, outputs)

    def calibration(self, labels: np.ndarray, outputs: np.ndarray, weights: Any = None) -> float:
        """One over the temperature that gives the lowest loss (Guo et al., 2017)."""

        def loss(logits: np.ndarray) -> float:
            return float(np.average(_doubting_losses(labels, logits), weights=weights))

        return _best_factor(loss, outputs.astype(np.float64))

    def early_exit(self, task: Task, own: np.ndarray, whole: np.ndarray) -> tuple[float, float]:
        """By the whole model's probabilities. Labels would show only a few rows' luck."""
        chances, leads, rows = softmax(whole), margins(own), np.arange(len(own))

        def scale(some: np.ndarray) -> float:
            def loss(logits: np.ndarray) -> float:
                return -(chances[some] * special.log_softmax(logits, axis=1)).sum(dtype=np.float64)

            return _best_factor(loss, own[some])

        theirs, ours = (chances[rows, self.decide(task, v)] for v in (whole, scale(rows) * own))
        order = np.argsort(-leads, kind="stable")
        sure = order[np.abs(theirs - ours)[order].cumsum() <= _LOST_BY_EXIT * len(rows)]
        return (float(leads[sure[-1]]), scale(sure)) if len(sure) else (float(leads.max() + 1), 1)

    def prior_shift(
        self, task: Task, train: np.ndarray, dev: np.ndarray, outputs: np.ndarray
    ) -> np.ndarray:
        """The weakest logit adjustment (Menon et al., 2021) that is best by both metrics."""
        rarity = _rarity(task, train)
        strength = self._best_strength(task, dev, outputs, rarity, self.objectives)
        say(task.about(f"dev chose to correct the class priors with strength {strength:.1f}."))
        return strength * rarity

    def balanced(self, task: Task, train: np.ndarray, dev: np.ndarray, outputs: np.ndarray) -> Task:
        """Macro-F1 gains if rare classes are named more readily. Accuracy only loses by that."""
        if task.metric != "macro_f1" or len(dev) < _DEV_ROWS_FOR_THRESHOLDS:
            return task
        rarity = _rarity(task, train)
        strength = self._best_strength(task, dev, outputs, rarity, [task.metric])
        thresholds = tuple(np.exp(-strength * rarity).tolist()) if strength else ()
        return replace(task, thresholds=thresholds)

    def _best_strength(
        self, task: Task, dev: np.ndarray, outputs: np.ndarray, shift: Any, metrics: Sequence[str]
    ) -> float:
        def score(strength: float) -> float:
            sums = self.tally(task, dev, self.decide(task, outputs + strength * shift)).sum(axis=0)
            return sum(self.from_sums(sums[None])[name][0] for name in metrics)

        return max(_STRENGTHS, key=score)

    # --- Distillation

    def soft_of_outputs(self, outputs: np.ndarray) -> np.ndarray:
        return softmax(outputs)

    def soft_of_labels(self, task: Task, labels: np.ndarray) -> np.ndarray:
        return labels[:, None] == np.arange(len(task.classes))

    def softened(self, taught: np.ndarray, temperature: float) -> tuple[np.ndarray, float]:
        powers = taught ** (1 / temperature)
        return powers / powers.sum(axis=1, keepdims=True), temperature

    def hardened(self, soft: np.ndarray) -> np.ndarray:
        return soft.argmax(axis=1)

    def soft_loss(self, head: HeadConfig, outputs: Array, soft: Array, ops: Any) -> Array:
        return -ops.sum(soft * ops.log_softmax(outputs), axis=1)

    # --- Answers and scores

    def ranked(self, task: Task, outputs: np.ndarray, count: int) -> Ranked:
        return base.likeliest(task, softmax(outputs), count)

    def confidence(self, task: Task, outputs: np.ndarray) -> np.ndarray:
        """With thresholds, the answer need not be the likeliest class."""
        return softmax(outputs)[np.arange(len(outputs)), self.decide(task, outputs)]

    def margins(self, task: Task, outputs: np.ndarray) -> np.ndarray:
        return margins(outputs)

    def tally(self, task: Task, labels: np.ndarray, predictions: np.ndarray) -> sparse.csr_array:
        one_hot = sparse.eye_array(len(task.classes), format="csr")
        actual, predicted = one_hot[labels], one_hot[predictions]
        return sparse.hstack([actual * predicted, actual, predicted], format="csr")

    def from_sums(self, sums: np.ndarray) -> Arrays:
        correct, actual, predicted = np.split(sums, 3, axis=1)
        accuracy = correct.sum(axis=1) / actual.sum(axis=1)
        return {"accuracy": accuracy, "macro_f1": macro_f1(correct, actual, predicted)}

    def losses(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        log_probabilities = special.log_softmax(outputs.astype(np.float64), axis=1)
        return -log_probabilities[np.arange(len(labels)), labels]

    def errors(self, task: Task, labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return (labels != predictions).astype(float)

    def answer_sums(self, task: Task, outputs: np.ndarray) -> np.ndarray:
        return np.tile(np.bincount(self.decide(task, outputs), minlength=outputs.shape[1]), (2, 1))

    # --- The report

    def constant_baseline(self, labels: np.ndarray, count: int) -> Arrays:
        return {"Majority class": np.full(count, np.bincount(labels).argmax())}

    def remarks(self, task: Task, outputs: np.ndarray) -> list[str]:
        first, *others = self.spell(task, np.unique(self.decide(task, outputs)))
        if others or len(outputs) == 1:
            return []
        return [f"It predicts {first!r} for every row."]

    def remedy(self, task: Task, labels: Arrays, outputs: np.ndarray) -> Remedy | None:
        predicted = np.unique(self.decide(task, outputs))
        if len(predicted) > 1 or len(outputs) < _ROWS_TO_SEEM_CONSTANT:
            return None
        share = np.mean(labels["train"] == predicted[0])
        if share < _DOMINANT_SHARE or task.class_weights == "balanced":
            return Remedy(f"the model has learned nothing{base.TRY_MORE}", {})
        reason = (
            f"the class {task.classes[predicted[0]]!r} has {share:.0%} of the train rows, so the "
            "model loses little by never predicting another. Class weights make the rare classes "
            "count as much:"
        )
        return Remedy(reason, {"class_weights": "balanced"})

    def breakdown(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> dict[str, Columns]:
        predictions = self.decide(task, outputs)
        counts = self.tally(task, labels, predictions).sum(axis=0).reshape(3, -1)
        if len(task.classes) <= MOST_ANNOTATED_CLASSES:
            return {"Classes": scores_by_name("class", task.classes, counts, range(len(counts[1])))}
        order = np.lexsort((-counts[1], f1_scores(*counts), counts[1] == 0))
        scores = scores_by_name("class", task.classes, counts, order)
        wrong = np.c_[labels, predictions][labels != predictions]
        pairs, counts = np.unique(wrong, axis=0, return_counts=True)
        worst = np.argsort(-counts, kind="stable")[:_CONFUSED_PAIRS]
        confused: Columns = {
            "true": self.spell(task, pairs[worst, 0]).tolist(),
            "predicted": self.spell(task, pairs[worst, 1]).tolist(),
            "rows": counts[worst].tolist(),
        }
        return {"Classes, the worst first": scores, "Most confused pairs": confused}

    def doubts(self, labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """The log odds of the answer against the label, where the answer is over a half."""
        odds = outputs.max(axis=1) - outputs[np.arange(len(labels)), labels]
        return odds * (softmax(outputs).max(axis=1) > 0.5)

    def mistakes(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> Arrays:
        predictions = self.decide(task, outputs)
        confidence = self.confidence(task, outputs) * (labels != predictions)
        if len(task.classes) == 2:
            return {
                f"Most confident false {name} (wrongly “{task.classes[answer]}”)": (
                    confidence * (predictions == answer)
                )
                for answer, name in ((1, "positives"), (0, "negatives"))
            }
        lists = {"Most confident mistakes": confidence}
        if are_numbers(task.classes):  # confidence only breaks ties
            ranks = np.argsort(np.argsort([as_number(name) or 0 for name in task.classes]))
            distances = abs(ranks[labels] - ranks[predictions])
            lists["Furthest from the truth"] = distances + confidence / 2
        return lists

    def show(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> Columns:
        return {
            "true": self.spell(task, labels).tolist(),
            "predicted": self.spell(task, self.decide(task, outputs)).tolist(),
            "probability": self.confidence(task, outputs).tolist(),
        }

    def draw_labels(self, axes: "Axes", task: Task, by_split: Mapping[str, np.ndarray]) -> None:
        draw_classes(axes, task.classes, by_split)

    def confusion(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> Confusion:
        return task.classes, labels, self.decide(task, outputs)

    # --- Exports

    def served(self, task: Task, outputs: Any, ops: Any) -> dict[str, Any]:
        names = ops.convert_to_tensor(task.classes, "string")
        scores = outputs - np.log(task.thresholds or 1, dtype=np.float32)
        prediction = ops.take(names, ops.argmax(scores, axis=1), axis=0)
        return {"probabilities": ops.softmax(outputs), "prediction": prediction}

    def transformers_model(self, task: Task) -> TransformersModel:
        model = base.sequence_classifier(task, "single_label_classification")
        if not task.thresholds:
            return model
        thresholds = dict(zip(task.classes, task.thresholds, strict=True))
        note = (
            "For its macro-F1, the run answers with the class whose score, divided by its entry "
            "under `thresholds` in config.json, is the highest."
        )
        return model._replace(config={**model.config, "thresholds": thresholds}, notes=[note])

    def answer_in_words(self, task: Task, quote: Callable[[str], str]) -> str:
        return f"one of {', '.join(map(quote, task.classes))}"


KIND = Classification()


def _best_factor(loss: Callable[[np.ndarray], float], logits: np.ndarray) -> float:
    bounds = -np.log(_MOST_FACTOR), np.log(_MOST_FACTOR)
    best = optimize.minimize_scalar(lambda log: loss(np.exp(log) * logits), bounds=bounds)
    return float(np.exp(best.x))


def _doubting_losses(labels: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """A few right answers prove no certainty, so one row's worth of each label is doubted."""
    true, doubt = logits[np.arange(len(labels)), labels], 1 / (len(labels) + 1)
    return special.logsumexp(logits, axis=1) - (1 - doubt) * true - doubt * logits.mean(axis=1)


def _rarity(task: Task, train: np.ndarray) -> np.ndarray:
    counts = np.bincount(train, minlength=len(task.classes))
    # A class without a train example was never learned, and gains nothing.
    return -np.log(np.where(counts, counts / counts.max(), 1))
