"""Any number of labels for each text or pair.

An example's label is a row with a value for each class: 0, 1, or `UNKNOWN` where nobody has judged
the class. An unknown value is neither trained on nor scored.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import ndimage, sparse, special

from tfbert.kinds import base
from tfbert.kinds.base import (
    Kind,
    LabelFeature,
    NewLabels,
    Ranked,
    Reading,
    TransformersModel,
)
from tfbert.kinds.labels import (
    LabelError,
    Where,
    check_count,
    distinct_classes,
    rarest_first,
    review_names,
    short_names,
    task_indices,
)
from tfbert.kinds.linear import Linear, fit_sigmoids
from tfbert.kinds.multilabel_cells import decode_cell, label_reader
from tfbert.kinds.ngrams import Output, machines
from tfbert.kinds.plots import f1_scores, macro_f1, name_ticks, scores_by_name
from tfbert.runtime import decoding
from tfbert.runtime.cells import (
    MOST_LABELS,
    MOST_ROWS_TIMES_LABELS,
    Arrays,
)
from tfbert.runtime.config import HeadConfig, Task
from tfbert.runtime.decoding import Columns, MultilabelDecoder
from tfbert.runtime.errors import TfbertError, listing
from tfbert.runtime.features import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes


UNKNOWN = 2
_MOST_DRAWN = 40

_GRID = np.linspace(-6, 3, 91)  # log odds
_SMOOTHING = 4  # steps of the grid
_EVIDENCE = 10  # rows of a label, at which its own threshold counts as much as the shared one
_ROWS_TO_TRUST = 50  # with fewer, all thresholds stay nearer to 0.5


class Multilabel(MultilabelDecoder, Kind):
    metrics = {"macro_f1": "macro-F1", "micro_f1": "micro-F1"}
    objectives = ("macro_f1", "micro_f1")
    reading = Reading(
        columns=(("text",), ("label", "labels", "tags")),
        label=label_reader,
        unlabelled_hint="For a text with none of the labels, write [], or 0 in a label's column.",
        keys=("label_separator",),
    )
    epochs, steps_factor = 3.0, 5.0  # a rare label comes up in few steps
    has_margins = True
    divergence = "binary_kl"
    activation = "sigmoid"
    answers_plot = "F1 of each label"
    why_no_confidence = "has thresholds of its own"

    # --- Labels and records

    def fitted(self, task: Task, cells: Sequence[str]) -> Task:
        names = (name for cell in cells for name in decode_cell(cell).present)
        classes = task.label_columns or distinct_classes(names)
        check_count(task, len(classes), MOST_LABELS, "labels")
        if len(cells) * len(classes) > MOST_ROWS_TIMES_LABELS:
            raise TfbertError(
                f"{len(cells):,} rows times {len(classes):,} labels is more than the limit of "
                f"{MOST_ROWS_TIMES_LABELS:,}. Take fewer rows, or leave out the rarest labels."
            )
        return replace(task, classes=classes)

    def parse(self, task: Task, cells: Sequence[str]) -> np.ndarray:
        decoded = {cell: decode_cell(cell) for cell in set(cells)}
        names = (name for each in decoded.values() for name in (*each.present, *each.unknown))
        ids = task_indices(task, list(names))
        labels = np.zeros((len(cells), len(task.classes)), np.int8)
        for row, cell in enumerate(cells):
            for name in decoded[cell].unknown:
                if ids[name] is not None:
                    labels[row, ids[name]] = UNKNOWN
            for name in decoded[cell].present:
                if ids[name] is None:
                    raise LabelError(
                        row,
                        f"is not among those of the training rows ({listing(task.classes)}). "
                        "Correct it, or train with examples of it",
                        name,
                    )
                labels[row, ids[name]] = 1
        return labels

    def parse_new(self, task: Task, cells: Sequence[str]) -> NewLabels:
        rows = [decode_cell(cell).present for cell in cells]
        task, unknown = base.widened(task, [name for row in rows for name in row], 0.5)
        found = {n: sorted(names) for n, row in enumerate(rows) if (names := unknown & set(row))}
        return NewLabels(task, self.parse(task, cells), found)

    def review(self, task: Task, rows: pd.DataFrame, where: Where) -> list[str]:
        found = review_names(rows, rows["label"], where, "label")
        sizes, seen = rows["label"].map(len), set().union(*rows["label"])
        if unused := [name for name in task.classes if name not in seen]:
            found.append(f"No row has {listing(map(repr, unused))}, so it cannot be learned.")
        if sizes.max() < 2 and len(task.classes) > 1 and not task.label_columns:
            found.append(
                f"No row has two labels. If cells such as {max(task.classes, key=len)[:60]!r} hold "
                "several, give --label_separator what stands between them."
            )
        return found

    def spell(self, task: Task, labels: np.ndarray) -> np.ndarray:
        return decoding.listed_labels(task.classes, labels == 1)

    def strata(self, labels: np.ndarray) -> np.ndarray:
        return rarest_first(list(map(np.flatnonzero, labels.T == 1)), len(labels))

    def class_rows(self, task: Task, labels: np.ndarray) -> Arrays:
        return dict(zip(task.classes, map(np.flatnonzero, labels.T == 1), strict=True))

    def describe(self, task: Task) -> str:
        return f"any of the labels {short_names(task.classes)}"

    def label_feature(self, task: Task, max_seq_length: int) -> LabelFeature:
        return LabelFeature("label_ids", np.int8, (len(task.classes),))

    def from_records(self, task: Task, targets: np.ndarray) -> Task:
        if len(others := np.flatnonzero(((targets != 0) & (targets != 1)).any(axis=1))):
            raise LabelError(int(others[0]), "Several ids in a record must each be 0 or 1")
        check_count(task, targets.shape[1], MOST_LABELS, "labels")
        return replace(task, classes=tuple(map(str, range(targets.shape[1]))))

    # --- Training

    def head(self, task: Task, targets: np.ndarray) -> HeadConfig:
        # Most labels are absent, and a head that starts at even odds spends its first steps there.
        share = (np.count_nonzero(targets == 1) + 1) / (np.count_nonzero(targets != UNKNOWN) + 2)
        return HeadConfig(task.name, len(task.classes), center=float(special.logit(share)))

    def training_loss(self, head: HeadConfig, outputs: Array, targets: Array, ops: Any) -> Array:
        targets = ops.cast(targets, "float32")
        each = ops.binary_crossentropy(targets, outputs, from_logits=True)
        return ops.sum(ops.where(ops.equal(targets, UNKNOWN), 0.0, each), axis=1)

    def fit_head(
        self, head: HeadConfig, vectors: np.ndarray, targets: np.ndarray, start: Linear, free: Any
    ) -> Linear:
        return fit_sigmoids(vectors, targets, start, free, head.center, targets != UNKNOWN)

    def fit_ngrams(self, task: Task, x: sparse.csr_array, labels: np.ndarray) -> Iterator[Output]:
        if not (labels == UNKNOWN).any():
            yield from machines(x, [np.flatnonzero(column) for column in labels.T])
            return
        for column in labels.T:
            known_rows = np.flatnonzero(column != UNKNOWN)
            yield from machines(x[known_rows], [np.flatnonzero(column[known_rows])])

    def tuned(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> Task:
        thresholds = choose_thresholds(labels, outputs, task.metric == "micro_f1")
        return replace(task, thresholds=tuple(thresholds.round(4).tolist()))

    def soft_of_outputs(self, outputs: np.ndarray) -> np.ndarray:
        return decoding.sigmoid(outputs)

    def known_labels(self, task: Task, labels: np.ndarray) -> np.ndarray:
        return labels != UNKNOWN

    def hardened(self, soft: np.ndarray) -> np.ndarray:
        return np.round(soft)

    # --- Answers and scores

    def ranked(self, task: Task, outputs: np.ndarray, count: int) -> Ranked:
        return base.likeliest(task, decoding.sigmoid(outputs), count)

    def margins(self, task: Task, outputs: np.ndarray) -> np.ndarray:
        return abs(outputs - special.logit(decoding.label_thresholds(task))).min(axis=1)

    def tally(self, task: Task, labels: np.ndarray, predictions: np.ndarray) -> sparse.csr_array:
        actual = sparse.csr_array(labels == 1).astype(float)
        predicted = sparse.csr_array((predictions == 1) & (labels != UNKNOWN)).astype(float)
        return sparse.hstack([actual * predicted, actual, predicted], format="csr")

    def from_sums(self, sums: np.ndarray) -> Arrays:
        correct, actual, predicted = np.split(sums, 3, axis=1)
        micro = f1_scores(*(each.sum(axis=1) for each in (correct, actual, predicted)))
        return {"macro_f1": macro_f1(correct, actual, predicted), "micro_f1": micro}

    def losses(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        each = np.logaddexp(0, outputs) - labels * outputs
        return each.sum(axis=1, dtype=np.float64, where=labels != UNKNOWN)

    def errors(self, task: Task, labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return ((labels != predictions) & (labels != UNKNOWN)).sum(axis=1, dtype=float)

    # --- The report

    def constant_baseline(self, labels: np.ndarray, count: int) -> Arrays:
        commonest = np.arange(labels.shape[1]) == (labels == 1).sum(axis=0).argmax()
        return {"Commonest label": np.tile(commonest, (count, 1))}

    def remarks(self, task: Task, outputs: np.ndarray) -> list[str]:
        if self.decide(task, outputs).any():
            return []
        return [f"It gives no label to any text{base.TRY_MORE}"]

    def breakdown(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> dict[str, Columns]:
        counts = self.tally(task, labels, self.decide(task, outputs)).sum(axis=0).reshape(3, -1)
        scores = scores_by_name("label", task.classes, counts)
        thresholds = dict(zip(task.classes, decoding.label_thresholds(task).tolist(), strict=True))
        return {"Labels": {**scores, "threshold": [thresholds[name] for name in scores["label"]]}}

    def mistakes(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> Arrays:
        chances, given = decoding.sigmoid(outputs), self.decide(task, outputs)
        return {
            "Most confident false labels": (chances * (given & (labels == 0))).max(axis=1),
            "Labels missed by the most": ((1 - chances) * (~given & (labels == 1))).max(axis=1),
        }

    def show(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> Columns:
        columns = {"true": labels, "predicted": self.decide(task, outputs)}
        return {
            k: [", ".join(names) or "(none)" for names in self.spell(task, v)]
            for k, v in columns.items()
        }

    def draw_labels(self, axes: "Axes", task: Task, by_split: Mapping[str, np.ndarray]) -> None:
        by_split = {split: labels == 1 for split, labels in by_split.items()}
        drawn = np.argsort(-next(iter(by_split.values())).sum(axis=0), kind="stable")[:_MOST_DRAWN]
        width = 0.8 / len(by_split)
        for n, (split, labels) in enumerate(by_split.items()):
            places = np.arange(len(drawn)) - 0.4 + width * (n + 0.5)
            shares = 100 * labels[:, drawn].mean(axis=0)
            axes.bar(places, shares, width, label=f"{split} ({len(labels):,})")
        name_ticks(axes, "x", [task.classes[index] for index in drawn])
        axes.set(ylabel="% of the split's rows")

    def draw_answers(self, axes: "Axes", task: Task, labels: np.ndarray, outputs: Any) -> None:
        scores = self.breakdown(task, labels, outputs)["Labels"]
        names, values = scores["label"][:_MOST_DRAWN], scores["F1"][:_MOST_DRAWN]
        axes.bar(range(len(names)), values, color="#1f6fb2")
        name_ticks(axes, "x", names)
        is_cut = len(names) < len(task.classes)
        some = f"the {len(names)} commonest" if is_cut else "commonest first"
        axes.set(title=f"{self.answers_plot} ({some})", ylim=(0, 1))

    # --- Exports

    def served(self, task: Task, outputs: Any, ops: Any) -> dict[str, Any]:
        """A tensor holds no lists, so `prediction` has each label in its column, or a blank."""
        chances, names = ops.sigmoid(outputs), ops.convert_to_tensor(("", *task.classes), "string")
        given = ops.cast(chances >= decoding.label_thresholds(task).astype(np.float32), "int32")
        ids = given * ops.arange(1, len(task.classes) + 1, dtype="int32")
        return {"probabilities": chances, "prediction": ops.take(names, ids, axis=0)}

    def transformers_model(self, task: Task) -> TransformersModel:
        model = base.sequence_classifier(task, "multi_label_classification")
        thresholds = dict(zip(task.classes, decoding.label_thresholds(task).tolist(), strict=True))
        note = "A text has each label whose score reaches its `thresholds` entry in config.json."
        return model._replace(config={**model.config, "thresholds": thresholds}, notes=[note])

    def answer_in_words(self, task: Task, quote: Callable[[str], str]) -> str:
        return f"any of {', '.join(map(quote, task.classes))}"


KIND = Multilabel()


def choose_thresholds(labels: np.ndarray, logits: np.ndarray, is_shared: bool) -> np.ndarray:
    """Returns the thresholds with the best F1: each label's or, if `is_shared`, that of all.

    The best of a jagged curve is a lucky point. So each curve is smoothed, a rare label's
    threshold stays near the one that suits all, and from a few rows that one stays near 0.5.
    """
    is_present = labels == 1
    is_known = labels != UNKNOWN
    actual = is_present.sum(axis=0)
    if not actual.any():
        return np.full(len(actual), 0.5)

    # Both have the shape (thresholds, labels). Their ratio is half of the F1.
    correct = np.array([((logits >= each) & is_present).sum(axis=0) for each in _GRID])
    total = np.array([((logits >= each) & is_known).sum(axis=0) for each in _GRID]) + actual
    if is_shared:
        best = _best_threshold(correct.sum(axis=1) / total.sum(axis=1))
        log_odds = np.full(len(actual), best)
    else:
        curves = correct / np.maximum(total, 1)
        trust = np.where(curves.any(axis=0), actual / (actual + _EVIDENCE), 0)
        shared = _best_threshold(curves.mean(axis=1))
        log_odds = trust * _best_threshold(curves) + (1 - trust) * shared
    return special.expit(min(len(labels) / _ROWS_TO_TRUST, 1) * log_odds)


def _best_threshold(curves: np.ndarray) -> np.ndarray:
    smooth = ndimage.gaussian_filter1d(curves, _SMOOTHING, axis=0, mode="nearest")
    # Where many are as good, the one nearest to even odds.
    return _GRID[(smooth.T - 1e-6 * abs(_GRID)).argmax(axis=-1)]
