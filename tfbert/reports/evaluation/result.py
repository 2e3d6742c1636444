"""Puts the models' predictions together into one evaluation, with its comparisons and slices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tfbert.data.tables.table import Table
from tfbert.kinds import kind_of
from tfbert.kinds.metrics import compute_overall_score
from tfbert.models.run.kept_data import read_run_metrics
from tfbert.reports.evaluation.comparison import ModelComparison, compare_models
from tfbert.reports.evaluation.predictions import EvaluatedModel
from tfbert.reports.evaluation.slices import Slices, score_slices
from tfbert.runtime.errors import counted, listing
from tfbert.runtime.task import Task


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """How some models do on the rows that none of them has trained on, or else on all rows."""

    table_name: str
    description: str  # of the scored rows
    trained_rows: int  # that were left out
    models: Sequence[EvaluatedModel]
    comparisons: Sequence[ModelComparison]  # for each model after the first
    slices: Sequence[Slices]  # for each column of --by
    warnings: Sequence[str]

    @property
    def task(self) -> Task:
        """The first model's task, whose metric all models are judged by."""
        return self.models[0].task

    @property
    def metric_title(self) -> str:
        """The name of the metric that all models are judged by."""
        return kind_of(self.task).metrics[self.task.metric]


def build_evaluation(
    table: Table, models: Sequence[EvaluatedModel], cells_by_column: Mapping[str, pd.Series]
) -> Evaluation:
    """Compares the models, and scores them on the slices of each column, given its cells."""
    labelled_rows = len(models[0].labels)
    is_new = ~_mark_rows_of("train", models)
    if is_new.any() and not is_new.all():
        models = [model.select_rows(is_new) for model in models]
        cells_by_column = {column: cells[is_new] for column, cells in cells_by_column.items()}

    first, *others = models
    return Evaluation(
        table_name=table.path.name,
        description=_describe_rows(table, models, labelled_rows),
        trained_rows=labelled_rows - len(first.labels),
        models=models,
        comparisons=[compare_models(first, other) for other in others],
        slices=[
            score_slices(column, cells.reset_index(drop=True), models)
            for column, cells in cells_by_column.items()
        ],
        warnings=_collect_warnings(models),
    )


def describe_tasks(evaluations: Sequence[Evaluation], skipped: Mapping[str, str]) -> list[str]:
    """Returns a sentence on each model's overall score, and one on each task that was skipped."""
    tasks = [evaluation.task for evaluation in evaluations]
    scope = f"on {listing(task.name for task in tasks)}"
    if any(evaluation.trained_rows for evaluation in evaluations):
        scope += ", without the rows that were trained on,"

    sentences = []
    for index, model in enumerate(evaluations[0].models):
        scores = {}
        for evaluation in evaluations:
            estimates = evaluation.models[index].scored.model_scores
            scores[evaluation.task.name] = {name: each.value for name, each in estimates.items()}
        overall = compute_overall_score(tasks, scores)
        sentences.append(f"The overall score of {model.name} {scope} is {overall:.3f}.")
    for name, reason in skipped.items():
        sentences.append(f"Skipped the task {name}, because {reason}.")
    return sentences


def _mark_rows_of(split: str, models: Sequence[EvaluatedModel]) -> np.ndarray:
    """Marks the rows whose text any of the models has seen in this split."""
    return np.any([model.mark_rows_of(split) for model in models], axis=0)


def _collect_warnings(models: Sequence[EvaluatedModel]) -> list[str]:
    if len(models) == 1:
        return list(models[0].warnings)
    return [f"{model.name}: {message}" for model in models for message in model.warnings]


def _describe_rows(table: Table, models: Sequence[EvaluatedModel], labelled_rows: int) -> str:
    """Says which rows were scored, and what each model scored on its own test split."""
    scored_rows = len(models[0].labels)
    sentences = [f"These scores are of {counted(scored_rows, 'row')} of {table.path}."]
    trained_rows = labelled_rows - scored_rows
    if trained_rows:
        sentences.append(f"They leave out the {trained_rows:,} that were trained on.")
    dev_rows = np.count_nonzero(_mark_rows_of("dev", models))
    if dev_rows:
        sentences.append(f"Of them, {dev_rows:,} were in dev, which chose the weights.")
    for model in models:
        test_score = _read_test_score(model)
        if test_score is not None:
            metric_title = kind_of(model.task).metrics[model.task.metric]
            sentences.append(
                f"On its own test split, {model.name} had the {metric_title} {test_score:.3f}."
            )
    return " ".join(sentences)


def _read_test_score(evaluated: EvaluatedModel) -> float | None:
    """Returns the test score that the model's run has stored, if its folder has one."""
    metrics = read_run_metrics(evaluated.model) or {}
    test_scores = metrics.get("test", {})
    return test_scores.get(evaluated.task.name, {}).get(evaluated.task.metric)
