"""Any number of labels for each text or pair. A label is a row of 0 and 1, one for each class."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import ndimage, sparse, special

from tfbert.kinds import base
from tfbert.kinds.base import (
    Kind,
    LabelCell,
    LabelFeature,
    NewLabels,
    Ranked,
    Reading,
    TransformersModel,
)
from tfbert.kinds.labels import (
    LabelError,
    Where,
    as_number,
    check_count,
    distinct_classes,
    rarest_first,
    review_names,
    short_names,
    task_indices,
    tidy,
)
from tfbert.kinds.linear import Linear, fit_sigmoids
from tfbert.kinds.ngrams import Output, machines
from tfbert.kinds.plots import f1_scores, macro_f1, name_ticks, scores_by_name
from tfbert.runtime import decoding
from tfbert.runtime.cells import (
    MOST_LABELS,
    MOST_ROWS_TIMES_LABELS,
    Arrays,
    CellError,
    as_text,
    label_list,
)
from tfbert.runtime.config import HeadConfig, Task
from tfbert.runtime.decoding import Columns, MultilabelDecoder
from tfbert.runtime.errors import TfbertError, listing
from tfbert.runtime.features import Array
from tfbert.settings import SEPARATOR_WORDS

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_MOST_DRAWN = 40

_ANY_SEPARATOR = "[,;|]"
_YES = {"true", "yes", "y", "x"}
_NO = {"false", "no", "n"}
_BLANK = {"", "null", "nan", "#n/a", "<na>"}  # as programs write a missing value


_GRID = np.linspace(-6, 3, 91)  # log odds
_SMOOTHING = 4  # steps of the grid
_EVIDENCE = 10  # rows of a label, at which its own threshold counts as much as the shared one


def _read_labels(task: Task, texts: Sequence[str], cells: Sequence[Any]) -> LabelCell:
    """An empty list, or a 0, says that a text lacks a label. Empty cells say nothing."""
    value = cells if task.label_columns else label_list(cells[0])
    if isinstance(value, dict):  # such as spaCy's `cats`
        marks = value
    elif task.label_columns:
        marks = dict(zip(task.label_columns, cells, strict=True))
    else:
        names = _listed(task, value)
        return _cell(names) if names or value == [] else LabelCell("")
    if all(map(_is_blank, marks.values())):
        return LabelCell("")
    return _cell(tidy([str(name)])[0] for name, cell in marks.items() if _is_set(name, cell))


def _listed(task: Task, value: Any) -> list[str]:
    if isinstance(value, list):
        if any(isinstance(each, list | dict) for each in value):
            raise CellError("holds lists or objects. For spans of the text, use --kind tagging")
        numbers = [each for each in value if isinstance(each, int | float)]
        if any(each % 1 for each in numbers) or (len(numbers) > 2 and set(numbers) <= {0, 1}):
            raise CellError(
                f"holds {str(value)[:40]}. Give the labels' names or, in every row, a 0 or a 1 for "
                "each label"
            )
        names = list(map(as_text, value))
    else:
        given = task.label_separator
        separator = re.escape(SEPARATOR_WORDS.get(given, given)) if given else _ANY_SEPARATOR
        names = [] if _is_blank(value) else re.split(separator, as_text(value))
    return [each for name in names for each in tidy([name]) if each]


def _cell(names: Iterable[str]) -> LabelCell:
    return LabelCell(json.dumps(sorted(set(names) - {""}), ensure_ascii=False))


def _is_blank(cell: Any) -> bool:
    return as_text(cell).strip().casefold() in _BLANK


def _is_set(name: str, cell: Any) -> bool:
    word = as_text(cell).strip().casefold()
    if (number := as_number(word)) in (0, 1):
        return number == 1
    if word not in _YES | _NO | _BLANK:
        raise CellError(
            f"has {word[:40]!r} for {name!r}, and must have 0 or 1 for each label. "
            "If it marks a row without labels, name it with --missing_label"
        )
    return word in _YES


class Multilabel(MultilabelDecoder, Kind):
    metrics = {"macro_f1": "macro-F1", "micro_f1": "micro-F1"}
    objectives = ("macro_f1", "micro_f1")
    reading = Reading(
        columns=(("text",), ("label", "labels", "tags")),
        label=lambda _: _read_labels,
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
        names = (name for cell in cells for name in json.loads(cell))
        classes = task.label_columns or distinct_classes(names)
        check_count(task, len(classes), MOST_LABELS, "labels")
        if len(cells) * len(classes) > MOST_ROWS_TIMES_LABELS:
            raise TfbertError(
                f"{len(cells):,} rows times {len(classes):,} labels is more than the limit of "
                f"{MOST_ROWS_TIMES_LABELS:,}. Take fewer rows, or leave out the rarest labels."
            )
        return replace(task, classes=classes)

    def parse(self, task: Task, cells: Sequence[str]) -> np.ndarray:
        names = {cell: json.loads(cell) for cell in set(cells)}
        ids = task_indices(task, set().union(*names.values()))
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

    def parse_new(self, task: Task, cells: Sequence[str]) -> NewLabels:
        rows = list(map(json.loads, cells))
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
        return decoding.listed_labels(task.classes, labels)

    def strata(self, labels: np.ndarray) -> np.ndarray:
        return rarest_first([column.nonzero()[0] for column in labels.T], len(labels))

    def class_rows(self, task: Task, labels: np.ndarray) -> Arrays:
        return dict(zip(task.classes, map(np.flatnonzero, labels.T), strict=True))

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
        share = (targets.sum(dtype=np.int64) + 1) / (targets.size + 2)
        return HeadConfig(task.name, len(task.classes), center=float(special.logit(share)))

    def training_loss(self, head: HeadConfig, outputs: Array, targets: Array, ops: Any) -> Array:
        each = ops.binary_crossentropy(ops.cast(targets, "float32"), outputs, from_logits=True)
        return ops.sum(each, axis=1)

    def fit_head(
        self, head: HeadConfig, vectors: np.ndarray, targets: np.ndarray, start: Linear, free: Any
    ) -> Linear:
        return fit_sigmoids(vectors, targets, start, free, head.center)

    def fit_ngrams(self, task: Task, x: sparse.csr_array, labels: np.ndarray) -> Iterator[Output]:
        return machines(x, [np.flatnonzero(column) for column in labels.T])

    def tuned(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> Task:
        thresholds = choose_thresholds(labels, outputs, task.metric == "micro_f1")
        return replace(task, thresholds=tuple(thresholds.round(4).tolist()))

    def soft_of_outputs(self, outputs: np.ndarray) -> np.ndarray:
        return decoding.sigmoid(outputs)

    def hardened(self, soft: np.ndarray) -> np.ndarray:
        return np.round(soft)

    # --- Answers and scores

    def ranked(self, task: Task, outputs: np.ndarray, count: int) -> Ranked:
        return base.likeliest(task, decoding.sigmoid(outputs), count)

    def margins(self, task: Task, outputs: np.ndarray) -> np.ndarray:
        return abs(outputs - special.logit(decoding.label_thresholds(task))).min(axis=1)

    def tally(self, task: Task, labels: np.ndarray, predictions: np.ndarray) -> sparse.csr_array:
        actual, predicted = (sparse.csr_array(each).astype(float) for each in (labels, predictions))
        return sparse.hstack([actual * predicted, actual, predicted], format="csr")

    def from_sums(self, sums: np.ndarray) -> Arrays:
        correct, actual, predicted = np.split(sums, 3, axis=1)
        micro = f1_scores(*(each.sum(axis=1) for each in (correct, actual, predicted)))
        return {"macro_f1": macro_f1(correct, actual, predicted), "micro_f1": micro}

    def losses(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return (np.logaddexp(0, outputs) - labels * outputs).sum(axis=1, dtype=np.float64)

    # --- The report

    def constant_baseline(self, labels: np.ndarray, count: int) -> Arrays:
        commonest = np.arange(labels.shape[1]) == labels.sum(axis=0).argmax()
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
            "Most confident false labels": (chances * (given > labels)).max(axis=1),
            "Labels missed by the most": ((1 - chances) * (given < labels)).max(axis=1),
        }

    def show(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> Columns:
        columns = {"true": labels, "predicted": self.decide(task, outputs)}
        return {
            k: [", ".join(names) or "(none)" for names in self.spell(task, v)]
            for k, v in columns.items()
        }

    def draw_labels(self, axes: "Axes", task: Task, by_split: Mapping[str, np.ndarray]) -> None:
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
    """Those with the best F1: of each label or, if `is_shared`, of all of them together.

    The best of a jagged curve is a lucky point. So each curve is smoothed, and a rare label's
    threshold stays near the one that suits all.
    """
    actual = labels.sum(axis=0, dtype=np.int64)
    if not actual.any():
        return np.full(len(actual), 0.5)
    given = (logits >= each for each in _GRID)
    counts = np.array([[(says & (labels > 0)).sum(axis=0), says.sum(axis=0)] for says in given])
    correct, total = counts[:, 0], counts[:, 1] + actual
    if is_shared:
        best = _best_threshold(correct.sum(axis=1) / total.sum(axis=1))
        return np.full(len(actual), special.expit(best))
    curves = correct / np.maximum(total, 1)
    trust = np.where(curves.any(axis=0), actual / (actual + _EVIDENCE), 0)
    shared = _best_threshold(curves.mean(axis=1))
    return special.expit(trust * _best_threshold(curves) + (1 - trust) * shared)


def _best_threshold(curves: np.ndarray) -> np.ndarray:
    smooth = ndimage.gaussian_filter1d(curves, _SMOOTHING, axis=0, mode="nearest")
    # Where many are as good, the one nearest to even odds.
    return _GRID[(smooth.T - 1e-6 * abs(_GRID)).argmax(axis=-1)]
