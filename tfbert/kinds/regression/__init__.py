"""One number for each text or pair."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from tfbert.configs.model import HeadConfig
from tfbert.console import counted
from tfbert.errors import TfbertError
from tfbert.kinds.decoding import Columns
from tfbert.kinds.interface import (
    LabelFeature,
    Reading,
    SoftLabels,
    TransformersModel,
    sequence_classifier,
)
from tfbert.kinds.linear import Linear, fit_ridge
from tfbert.kinds.plots import histogram
from tfbert.kinds.regression import decoding
from tfbert.kinds.tfidf import TFIDF_METHOD, tfidf
from tfbert.labels import LabelError, Where, as_number, missing_label_flag
from tfbert.settings.choices import Divergence, Metric
from tfbert.tasks import Task, Texts

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LOSS = "squared_error"
METRICS = {"pearson": "Pearson r", "rmse": "RMSE"}
OBJECTIVES: tuple[Metric, ...] = ("pearson",)
ANSWERS_PLOT = "Predicted against true"
ACTIVATION = None
READING, BASELINES = Reading(), TFIDF_METHOD
RECIPE: dict[str, float] = {}
OWN_FILES: dict[str, Any] = {}

_MOST_POINTS = 3000
_MOST_ROUNDING = 0.1  # of the labels' standard deviation
_NO_LABEL_MARKS, _FEW_VALUES = (-1, -9, -99, -999, -9999), 3

# Labels and records


def check(keys: Mapping[str, Any]) -> str | None:
    if keys.get("class_weights") == "balanced" or keys.get("smart_divergence") == "kl":
        return "regression has no class weights and no KL. Drop that key"
    return None


def fitted(task: Task, cells: Sequence[str]) -> Task:
    return task


def review(task: Task, rows: pd.DataFrame, where: Where) -> list[str]:
    labels = np.array(rows["label_id"].tolist())
    with np.errstate(over="ignore"):
        lost = abs(labels.astype(np.float32) - labels).max()
    if not lost <= _MOST_ROUNDING * labels.std() < np.inf:
        raise TfbertError(
            f"The labels under {task.label!r} run from {labels.min():.15g} to {labels.max():.15g}, "
            "and float32, in which a model computes, cannot tell them apart. "
            "Subtract a number near them from each, or give them in another unit."
        )
    marks = np.unique(labels[labels < 0])
    if len(marks) == 1 and marks[0] in _NO_LABEL_MARKS and len(np.unique(labels)) > _FEW_VALUES:
        marked, mark = rows[labels == marks[0]], f"{marks[0]:g}"
        return [
            f"{mark} is the only negative label, in {counted(len(marked), 'row')} "
            f"({where(marked)}). If it means no label, add {missing_label_flag([mark])}."
        ]
    return []


def parse(task: Task, cells: Sequence[str]) -> np.ndarray:
    labels = list(map(as_number, cells))
    if None in labels:
        problem = "is not a plain number, which regression needs. Write it like 1234.5"
        problem += ", or name it with --missing_label"
        raise LabelError(labels.index(None), problem)
    return np.array(labels, np.float64)


def spell(task: Task, labels: np.ndarray) -> np.ndarray:
    return labels


def strata(labels: np.ndarray) -> np.ndarray:
    """The two halves, so that train is never constant."""
    return labels > labels.mean()


def label_feature(task: Task, max_seq_length: int) -> LabelFeature:
    return LabelFeature("label_ids", np.float32)


def from_records(task: Task, labels: np.ndarray) -> Task:
    return task


def describe(task: Task) -> str:
    return "regression"


# Training


def head(task: Task, labels: np.ndarray) -> HeadConfig:
    # A power of ten leaves the usual scales, such as 0 to 5, and their losses as they are.
    scale = 10.0 ** round(math.log10(labels.std(dtype=np.float64)))
    return HeadConfig(task.name, 1, float(labels.mean(dtype=np.float64)), scale)


def shared_outputs(earlier: Task, task: Task) -> dict[int, int]:
    return {0: 0}


def fit_head(
    head: HeadConfig, vectors: np.ndarray, labels: np.ndarray, start: Linear, free: np.ndarray
) -> Linear:
    return fit_ridge(vectors, (labels - head.center) / head.scale)


def class_ids(labels: np.ndarray) -> np.ndarray:
    return np.zeros(len(labels), np.int32)


def divergence(task: Task) -> Divergence:
    return "squared"


SOFT_LABELS = SoftLabels(LOSS, lambda outputs: outputs[:, 0], spell, np.asarray)


def tuned(task: Task, labels: np.ndarray, outputs: np.ndarray) -> Task:
    return task


windowing = prior_shift = balanced = output_factor = probabilities = ranked = None

# Answers and scores


decide, answers = decoding.decide, decoding.answers


def tally(task: Task, labels: np.ndarray, predictions: np.ndarray) -> sparse.csr_array:
    # Centred, or the squares of large labels would swamp their variance.
    center = labels.mean(dtype=np.float64)
    x, y = labels - center, predictions - center
    return sparse.csr_array(np.stack([np.ones_like(x), x, y, x * x, y * y, x * y], axis=1))


def from_sums(sums: np.ndarray) -> dict[str, np.ndarray]:
    _, x, y, xx, yy, xy = (sums / sums[:, :1]).T
    variances = np.stack([xx - x * x, yy - y * y])
    # A constant has no correlation. It counts as 0.
    varies = (variances > 1e-12 * np.stack([xx, yy])).all(axis=0)
    spread = np.sqrt(np.where(varies, variances.prod(axis=0), 1))
    pearson = np.where(varies, np.clip((xy - x * y) / spread, -1, 1), 0)
    return {"pearson": pearson, "rmse": np.sqrt(np.maximum(xx + yy - 2 * xy, 0))}


def losses(task: Task, labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    return (decide(task, outputs).astype(np.float64) - labels) ** 2


def normalized(value: Any) -> Any:
    return (value + 1) / 2


# The report


def constant_baseline(labels: np.ndarray, count: int) -> dict[str, np.ndarray]:
    return {"Mean label": np.full(count, labels.mean(dtype=np.float64))}


def learned_baselines(
    task: Task, train: Texts, labels: np.ndarray, unseen: Texts, dev: np.ndarray
) -> dict[str, np.ndarray]:
    from sklearn.linear_model import Ridge  # slow to import

    if (features := tfidf(train, unseen)) is None:
        return {}
    return {"TF-IDF": Ridge().fit(features[0], labels).predict(features[1])}


def remarks(task: Task, outputs: np.ndarray) -> list[str]:
    return []


def breakdown(task: Task, labels: np.ndarray, outputs: np.ndarray) -> dict[str, Columns]:
    return {}


def doubts(labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    return np.zeros(len(labels))  # the furthest misses are listed as such


def mistakes(task: Task, labels: np.ndarray, outputs: np.ndarray) -> dict[str, np.ndarray]:
    return {"Furthest from the truth": abs(labels - decide(task, outputs))}


def show(task: Task, labels: np.ndarray, outputs: np.ndarray) -> Columns:
    columns = {"true": labels, "predicted": decide(task, outputs)}
    return {name: [f"{value:.4g}" for value in values] for name, values in columns.items()}


def draw_labels(axes: "Axes", task: Task, by_split: Mapping[str, np.ndarray]) -> None:
    histogram(axes, by_split, 10)


def draw_answers(axes: "Axes", task: Task, labels: np.ndarray, outputs: np.ndarray) -> None:
    shown = np.random.default_rng(0).permutation(len(labels))[:_MOST_POINTS]
    axes.scatter(labels[shown], decide(task, outputs)[shown], s=9, alpha=0.4, linewidths=0)
    ends = [labels.min(), labels.max()]
    axes.plot(ends, ends, color="#444", linestyle=":", linewidth=1)
    sample = f" ({len(shown):,} at random)" if len(shown) < len(labels) else ""
    axes.set(title=f"{ANSWERS_PLOT}{sample}", xlabel="true", ylabel="predicted")


# Exports


def served(task: Task, outputs: Any, ops: Any) -> dict[str, Any]:
    return {"prediction": outputs[:, 0]}


def output_names(task: Task) -> Sequence[str]:
    return (task.label,)


def transformers_model(task: Task) -> TransformersModel:
    return sequence_classifier(task, "regression")


def answer_in_words(task: Task, quote: Callable[[str], str]) -> str:
    return "a number"
