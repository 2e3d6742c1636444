"""From the kept weights to all that a fine-tuning run stores of them."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfbert.configs.weights import Weights
from tfbert.kinds import kind_of
from tfbert.records.record_set import RecordSet
from tfbert.runs.folder import CROSS_VALIDATION, SUSPECTS
from tfbert.runs.results import Outputs
from tfbert.scoring.metrics import score, with_overall
from tfbert.settings.training import FinetuneSettings
from tfbert.tables.arrays import as_array, as_column
from tfbert.tasks import Task
from tfbert.training.evaluation.adjusting import adjusted, as_spread_as, calibrating
from tfbert.training.evaluation.finetuning import TaskEvaluator, with_rows
from tfbert.training.evaluation.suspects import checked_rows, suspects
from tfbert.training.frozen import fit_order
from tfbert.training.heads import StartedHeads
from tfbert.training.plan import TrainingPlan

_ROWS_FOR_SPREAD = 1024


class Closing(NamedTuple):
    weights: Weights
    tables: Outputs
    metrics: dict[str, Any]
    tasks: tuple[Task, ...]  # with their thresholds


def close(
    weights: Weights,
    records: RecordSet,
    evaluator: TaskEvaluator,
    heads: StartedHeads,
    plan: TrainingPlan,
    settings: FinetuneSettings,
) -> Closing:
    outputs = {split: evaluator.outputs(weights, split) for split in ("dev", "test")}
    folded = dict(heads.cross_validation)
    for task in (task for task in records.tasks if task.name in folded and plan.schedule.steps):
        if not kind_of(task).output_factor or task.name in outputs["dev"]:
            continue
        indices = fit_order(records, task, settings.random_seed)[: len(folded[task.name])]
        trained = evaluator.train_outputs(weights, task.name, indices[:_ROWS_FOR_SPREAD])
        folded[task.name] = as_spread_as(folded[task.name], trained)
    weights, outputs = adjusted(weights, records, outputs, folded, settings)
    tasks = tuple(_tuned(t, evaluator, outputs["dev"], folded.get(t.name)) for t in records.tasks)
    if settings.correct_priors is None:
        tasks = tuple(_balanced(task, records, outputs["dev"]) for task in tasks)
    metrics = {s: with_overall(tasks, evaluator.scores(tasks, outputs[s], s)) for s in outputs}
    tables, scores = with_rows(records, outputs), {}
    for task in tasks:
        is_scored, rows = len(tables[task.name]) > 1, heads.cross_validation.get(task.name)
        if is_scored and kind_of(task).probabilities:
            count = checked_rows(plan.schedule.steps * plan.batch_sizes[task.name])
            indices = fit_order(records, task, settings.random_seed)[:count]
            found = evaluator.train_outputs(weights, task.name, indices)
            tables[task.name][SUSPECTS] = suspects(records, task, indices, found)
        elif not is_scored and rows is not None:
            labels, own = as_array(rows["label"]), as_array(rows["output"])
            own = own * calibrating(task, labels, own, settings)
            tables[task.name][CROSS_VALIDATION] = rows.assign(output=as_column(own))
            scores[task.name] = score(task, labels, own)
    if scores:
        metrics[CROSS_VALIDATION] = with_overall(records.tasks, scores)
    return Closing(weights, tables, metrics, tasks)


def _tuned(
    task: Task, evaluator: TaskEvaluator, dev: dict[str, np.ndarray], folded: pd.DataFrame | None
) -> Task:
    if task.name in dev or folded is None:
        return evaluator.tuned(task, dev)
    return kind_of(task).tuned(task, as_array(folded["label"]), as_array(folded["output"]))


def _balanced(task: Task, records: RecordSet, dev: dict[str, np.ndarray]) -> Task:
    if task.name not in dev or not (balanced := kind_of(task).balanced):
        return task
    return balanced(
        task, records.labels("train", task), records.labels("dev", task), dev[task.name]
    )
