"""From the kept weights to all that a fine-tuning run stores: temperatures, thresholds and scores.

A temperature and any priors go into the head's last layer, so nothing that reads a run knows of
them.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfbert.data.record_set import RecordSet
from tfbert.kinds import kind_of
from tfbert.kinds.metrics import score, with_overall
from tfbert.models.results import Outputs
from tfbert.models.run import CROSS_VALIDATION, SUSPECTS
from tfbert.pretrained.weights import Weights
from tfbert.runtime.cells import as_array, as_column
from tfbert.runtime.config import Task
from tfbert.training.evaluation import TaskEvaluator, with_rows
from tfbert.training.linear_probe import fit_order, has_small_dev, rescaled_head
from tfbert.training.plan import FinetuningPlan

Folded = Mapping[str, pd.DataFrame]  # the linear probe's cross-validated rows, by task
# The folds have many rows, but are those of a weaker model, so together they count as only so many.
_FOLDS_WORTH = 50
_ROWS_FOR_SPREAD = 1024

_LEAST_CHECKED, _MOST_CHECKED, _SUSPECTS_KEPT = 512, 20_000, 20
_SHARE_OF_TRAINED = 0.15  # which takes about a twentieth of the time of training


class Closing(NamedTuple):
    weights: Weights
    tables: Outputs
    metrics: dict[str, Any]
    tasks: tuple[Task, ...] = ()  # with their thresholds


def calibrated(
    weights: Weights,
    records: RecordSet,
    evaluator: TaskEvaluator,
    folded: Folded,
    plan: FinetuningPlan,
) -> Closing:
    outputs = {split: dict(evaluator.outputs(weights, split)) for split in ("dev", "test")}
    weights = dict(weights)
    seed, tasks, scores = plan.settings.random_seed, [], {}
    for task in records.tasks:
        kind, rows = kind_of(task), folded.get(task.name)
        if kind.is_calibrated and (task.name in outputs["dev"] or rows is not None):
            if rows is not None and task.name not in outputs["dev"] and plan.num_train_steps:
                some = fit_order(records, task, seed)[: min(len(rows), _ROWS_FOR_SPREAD)]
                rows = _as_spread_as(rows, evaluator.train_outputs(weights, task.name, some))
            factor, shift = _calibration(task, records, outputs["dev"].get(task.name), rows, plan)
            weights |= rescaled_head(weights, task.name, factor, shift)
            for by_task in (each for each in outputs.values() if task.name in each):
                by_task[task.name] = (factor * by_task[task.name] + shift).astype(np.float32)
        tasks.append(_with_thresholds(task, records, outputs["dev"].get(task.name), rows, plan))

    metrics = {s: with_overall(tasks, evaluator.scores(tasks, outputs[s], s)) for s in outputs}
    tables = with_rows(records, outputs)
    for task in tasks:
        is_scored, rows = len(tables[task.name]) > 1, folded.get(task.name)
        if is_scored and kind_of(task).is_calibrated:
            count = checked_rows(plan.num_train_steps * plan.pace.batch_sizes[task.name])
            indices = fit_order(records, task, seed)[:count]
            found = evaluator.train_outputs(weights, task.name, indices)
            tables[task.name][SUSPECTS] = _suspects(records, task, indices, found)
        elif not is_scored and rows is not None:
            labels, found = _labels_and_outputs(rows)
            found = found * _factor(task, labels, found, plan)
            tables[task.name][CROSS_VALIDATION] = rows.assign(output=as_column(found))
            scores[task.name] = score(task, labels, found)
    if scores:
        metrics[CROSS_VALIDATION] = with_overall(records.tasks, scores)
    return Closing(weights, tables, metrics, tuple(tasks))


def _calibration(
    task: Task,
    records: RecordSet,
    outputs: np.ndarray | None,
    folded: pd.DataFrame | None,
    plan: FinetuningPlan,
) -> tuple[float, np.ndarray]:
    """A factor for the outputs and what to add to them, from those on dev, the folds, or both."""
    kind, dev = kind_of(task), records.labels("dev", task)
    if outputs is None:
        return _factor(task, *_labels_and_outputs(folded), plan), np.zeros(1)

    def factor_for(outputs: np.ndarray) -> float:
        if not has_small_dev(task, records, plan):
            return _factor(task, dev, outputs, plan)
        if folded is None:  # so few rows can show that a model is too sure, but not the opposite
            return min(kind.calibration(dev, outputs), 1)
        labels, more = _labels_and_outputs(_as_spread_as(folded, outputs))
        weights = np.r_[np.ones(len(dev)), np.full(len(more), min(_FOLDS_WORTH / len(more), 1))]
        return kind.calibration(np.r_[dev, labels], np.r_[outputs, more], weights)

    factor = factor_for(outputs)
    if not plan.correct_priors:
        return factor, np.zeros(outputs.shape[1])
    shift = kind.prior_shift(task, records.labels("train", task), dev, factor * outputs)
    again = factor_for(factor * outputs + shift)
    return again * factor, again * shift


def _factor(task: Task, labels: np.ndarray, outputs: np.ndarray, plan: FinetuningPlan) -> float:
    return 1 if plan.calibrate is False else kind_of(task).calibration(labels, outputs)


def _as_spread_as(folded: pd.DataFrame, trained: np.ndarray) -> pd.DataFrame:
    """The folds' outputs on the trained head's scale, so that their temperature suits it."""
    outputs = as_array(folded["output"])
    spread, wanted = (max(float(each.std(axis=1).mean()), 1e-6) for each in (outputs, trained))
    return folded.assign(output=as_column(outputs * wanted / spread))


def _with_thresholds(
    task: Task,
    records: RecordSet,
    outputs: np.ndarray | None,
    folded: pd.DataFrame | None,
    plan: FinetuningPlan,
) -> Task:
    kind = kind_of(task)
    if outputs is None:
        return task if folded is None else kind.tuned(task, *_labels_and_outputs(folded))
    task = kind.tuned(task, dev := records.labels("dev", task), outputs)
    if plan.correct_priors is not None:
        return task
    return kind.balanced(task, records.splits["train"][task.name].labels, dev, outputs)


def _labels_and_outputs(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    return as_array(rows["label"]), as_array(rows["output"])


# --- The train rows whose labels the model disputes, even after it was trained on them


def checked_rows(examples_trained: float) -> int:
    return int(np.clip(_SHARE_OF_TRAINED * examples_trained, _LEAST_CHECKED, _MOST_CHECKED))


def _suspects(
    records: RecordSet, task: Task, indices: np.ndarray, outputs: np.ndarray
) -> pd.DataFrame:
    """The worst of the train rows at `indices`, which have these outputs."""
    labels = records.splits["train"][task.name].labels[indices]
    doubts = kind_of(task).doubts(labels, outputs)
    worst = np.argsort(-doubts, kind="stable")[:_SUSPECTS_KEPT]
    rows = records.rows("train", task, indices[worst])
    rows = rows.assign(label=as_column(labels[worst]), output=as_column(outputs[worst]))
    rows.attrs["checked"] = len(indices)
    return rows
