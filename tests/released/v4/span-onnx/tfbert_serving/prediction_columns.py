"""Turns outputs into columns: the predictions, and those of --top_k and --min_confidence."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .class_decoder import parse_class_values
from .decoder import Columns, Decoder
from .errors import TfbertError
from .probabilities import compute_confidence, compute_probabilities, has_class_probabilities
from .span_decoder import list_n_best
from .task import Task

PROBABILITY_PREFIX = "probability_"  # of the heading of a class's column


class _Rank(NamedTuple):
    """Each example's prediction at one rank, such as the second likeliest."""

    predictions: list[Any]
    probabilities: list[float]


def apply_min_confidence(task: Task, min_confidence: float | None) -> Task:
    """Returns the task with a caller's threshold in place of its own, if one is given."""
    if min_confidence is None:
        return task
    if task.kind in ("multilabel", "span"):
        raise TfbertError(f"The {task.title} has thresholds of its own. Drop --min_confidence.")
    if task.kind == "tagging":
        raise TfbertError(
            f"The {task.title} cannot abstain on a whole text. Drop --min_confidence, and go by "
            "each entity's `confidence`."
        )
    if task.kind != "classification":
        raise TfbertError(f"The {task.title} gives no probabilities. Drop --min_confidence.")
    return replace(task, min_confidence=min_confidence)


def build_prediction_columns(
    task: Task, decoder: Decoder, outputs: np.ndarray, top_k: int | None, *, nests: bool = False
) -> Columns:
    """Returns the task's prediction columns.

    `top_k` adds so many of the likeliest predictions. Below the task's `min_confidence`, if it has
    one, the model abstains. Each class has an array of probabilities, unless `nests` asks for one
    column of dicts.
    """
    columns = decoder.decode_columns(task, outputs)
    if has_class_probabilities(task):
        columns |= _build_probability_columns(task, outputs, nests=nests)
    if top_k:
        for number, rank in enumerate(_rank_predictions(task, outputs, top_k), start=1):
            columns[f"top_{number}"] = rank.predictions
            columns[f"top_{number}_probability"] = rank.probabilities
    if task.min_confidence is not None:
        confidence = compute_confidence(task, outputs)
        abstained = (confidence < task.min_confidence).tolist()
        columns["prediction"] = [
            None if is_unsure else prediction
            for prediction, is_unsure in zip(columns["prediction"], abstained, strict=True)
        ]
        columns["confidence"] = confidence.tolist()
        columns["abstained"] = abstained
    return columns


def _build_probability_columns(task: Task, outputs: np.ndarray, *, nests: bool) -> Columns:
    probabilities = compute_probabilities(task, outputs)
    if nests:
        rows = probabilities.tolist()
        return {"probabilities": [dict(zip(task.classes, row, strict=True)) for row in rows]}
    columns = zip(task.classes, np.ascontiguousarray(probabilities.T), strict=True)
    return {PROBABILITY_PREFIX + name: column for name, column in columns}


def _rank_predictions(task: Task, outputs: np.ndarray, count: int) -> list[_Rank]:
    if has_class_probabilities(task):
        return _rank_classes(task, outputs, count)
    if task.kind == "span":
        return _rank_answers(task, outputs, count)
    raise TfbertError(f"The {task.title} gives no probabilities, so drop --top_k.")


def _rank_classes(task: Task, outputs: np.ndarray, count: int) -> list[_Rank]:
    classes = parse_class_values(task)
    probabilities = compute_probabilities(task, outputs)
    likeliest_first = np.argsort(-probabilities, axis=1, kind="stable")[:, :count]
    rows = np.arange(len(outputs))
    ranks = []
    for class_ids in likeliest_first.T:
        predictions = [classes[class_id] for class_id in class_ids]
        ranks.append(_Rank(predictions, probabilities[rows, class_ids].tolist()))
    return ranks


def _rank_answers(task: Task, outputs: np.ndarray, count: int) -> list[_Rank]:
    if task.n_best_size:
        count = min(count, task.n_best_size)
    padding = [{"text": None, "probability": 0.0}] * count
    answer_lists = [list_n_best(task, output) + padding for output in outputs]
    ranks = []
    for rank in range(count):
        texts = [answers[rank]["text"] for answers in answer_lists]
        probabilities = [answers[rank]["probability"] for answers in answer_lists]
        ranks.append(_Rank(texts, probabilities))
    return ranks
