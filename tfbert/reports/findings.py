"""Scores a run's stored predictions beside the baselines, with confidence intervals."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tfbert.data.records.row_files import get_blocks, get_stored_unit, is_scored
from tfbert.heads.ngram_model.fitting import NGRAMS_ALONE
from tfbert.kinds import kind_of
from tfbert.kinds.confidence_intervals import Estimate, bootstrap
from tfbert.kinds.metric_sets import LOWER_IS_BETTER
from tfbert.models.run.description import Run
from tfbert.models.run.files import CROSS_VALIDATION, ENCODER_COLUMN, NGRAMS_COLUMN
from tfbert.models.run.results import (
    Baselines,
    ClassOverview,
    Results,
    TrainSummary,
    read_baselines,
    wants_baselines,
)
from tfbert.reports.baselines import predict_constant_baseline
from tfbert.runtime.arrays import Arrays, column_to_array
from tfbert.runtime.task import Task

# A system is whatever has a row in a table of scores: the model, a member of it, or a baseline.
BERT = "BERT"
WITH_NGRAMS = "BERT with n-grams"
BERT_ALONE = "BERT alone"

NEW_ROWS = "new"  # stands for the rows of `evaluate`, in place of a split's name

SystemScores = dict[str, dict[str, Estimate]]  # by system, and then by metric


@dataclass(frozen=True, kw_only=True)
class ScoredSplit:
    """The rows of one split, with the model's outputs and every system's scores."""

    split: str
    rows: pd.DataFrame
    unit: str  # what the numbers in the column `row` count, such as lines
    labels: np.ndarray
    outputs: np.ndarray
    systems: SystemScores  # the whole model comes first
    leaked_rows: int  # whose text is in train too
    # Where some rows are such duplicates and some are not: the systems' scores on the others.
    on_unseen_texts: SystemScores | None = None

    @property
    def model_name(self) -> str:
        """The name of the whole model among the systems."""
        return next(iter(self.systems))

    @property
    def model_scores(self) -> dict[str, Estimate]:
        """The whole model's scores, by metric."""
        return self.systems[self.model_name]

    @property
    def baselines(self) -> SystemScores:
        """The scores of the systems that do not use the encoder."""
        with_encoder = (self.model_name, BERT_ALONE)
        return {name: scores for name, scores in self.systems.items() if name not in with_encoder}

    @property
    def title(self) -> str:
        """The name of the rows in a sentence or a heading."""
        return "the new rows" if self.split == NEW_ROWS else self.split

    @property
    def independent_texts(self) -> int:
        """The number of rows, where duplicates and the rows of one group count once."""
        return len(set(get_blocks(self.rows)))

    @property
    def unseen_rows(self) -> int:
        """The number of rows whose text is not in train."""
        return len(self.labels) - self.leaked_rows

    def name_metric(self, metric_title: str) -> str:
        """Returns the metric's title after the split's name, such as "test accuracy"."""
        return metric_title if self.split == NEW_ROWS else f"{self.split} {metric_title}"

    def find_best_baseline(self, metric: str) -> str:
        """Returns the name of the baseline with the best score."""
        baselines = self.baselines
        choose = min if metric in LOWER_IS_BETTER else max
        return choose(baselines, key=lambda name: baselines[name][metric].value)


@dataclass(frozen=True)
class Findings:
    """All that is known about the quality of a model on one task."""

    task: Task
    labels: Arrays  # by split
    scored: list[ScoredSplit]  # dev and then test, where they have records
    withheld_rows: int = 0  # of train, which the baselines did not learn from
    no_baseline_reason: str = ""  # why there is no learned baseline, if there is none
    overview: Mapping[str, ClassOverview] | None = None  # only for a zero-shot task

    @property
    def headline(self) -> ScoredSplit | None:
        """The split that the verdict goes by: test, or else dev, or else the cross-validation."""
        return self.scored[-1] if self.scored else None

    @property
    def metric(self) -> str:
        """The metric that the verdict goes by.

        Class weights give up accuracy on purpose, so macro-F1 is what shows whether they work.
        """
        return "macro_f1" if self.task.class_weights == "balanced" else self.task.metric


def assess_run(run: Run, results: Results) -> list[Findings]:
    """Returns the findings on each of the run's tasks."""
    return [
        assess_task(
            task,
            tables=results.outputs[task.name],
            summary=results.summaries[task.name],
            baselines=read_baselines(run, task),
            baselines_wanted=wants_baselines(run),
        )
        for task in run.tasks
    ]


def assess_task(
    task: Task,
    tables: Mapping[str, pd.DataFrame],
    summary: TrainSummary,
    baselines: Baselines | None,
    baselines_wanted: bool,
) -> Findings:
    """Returns the findings on one task, from the tables that its run stores for each split."""
    labels = {
        split: column_to_array(table["label"])
        for split, table in tables.items()
        if split != CROSS_VALIDATION
    }
    scored = _score_splits(task, tables, baselines)

    if summary.overview:
        reason = "there are no labels"
        return Findings(task, labels, scored, no_baseline_reason=reason, overview=summary.overview)
    if summary.withheld_rows is not None:  # the task's own n-gram model is its baseline
        return Findings(task, labels, scored, withheld_rows=summary.withheld_rows)
    if baselines is None:
        reason = "it could not be fitted" if baselines_wanted else "--baselines is false"
        return Findings(task, labels, scored, no_baseline_reason=reason)

    has_learned_baseline = len(baselines.predictions.columns) > 0
    reason = "" if has_learned_baseline else "no token occurs in two distinct train texts"
    withheld_rows = len(labels["train"]) - baselines.train_rows
    return Findings(task, labels, scored, withheld_rows=withheld_rows, no_baseline_reason=reason)


def score_systems(
    task: Task, labels: np.ndarray, predictions: Arrays, groups: np.ndarray
) -> SystemScores:
    """Scores each system's predictions, and then those of the constant baseline."""
    # The constant suits these labels, since train may have other class shares, or no labels.
    predictions = predictions | predict_constant_baseline(task, labels, len(labels))
    return {
        system: bootstrap(task, labels, predicted, groups)
        for system, predicted in predictions.items()
    }


def _score_splits(
    task: Task, tables: Mapping[str, pd.DataFrame], baselines: Baselines | None
) -> list[ScoredSplit]:
    # The baselines' predictions for all held-out splits are stored one after the other.
    stored_predictions = {}
    if baselines is not None:
        for name, column in baselines.predictions.items():
            stored_predictions[str(name)] = column_to_array(column)

    scored_splits = []
    first_row = 0
    for split, table in tables.items():
        if split == "train":
            continue
        positions = first_row + np.flatnonzero(is_scored(table))
        baseline_predictions = {
            name: predicted[positions] for name, predicted in stored_predictions.items()
        }
        scored_splits.append(_score_split(task, split, table, baseline_predictions))
        first_row += len(table)
    return scored_splits


def _score_split(
    task: Task, split: str, table: pd.DataFrame, baseline_predictions: Arrays
) -> ScoredSplit:
    rows = table[is_scored(table)].reset_index(drop=True)
    labels = column_to_array(rows["label"])
    outputs = column_to_array(rows["output"])

    model_name = WITH_NGRAMS if ENCODER_COLUMN in rows else BERT
    predictions = {model_name: kind_of(task).decide(task, outputs)}
    for member, column in ((BERT_ALONE, ENCODER_COLUMN), (NGRAMS_ALONE, NGRAMS_COLUMN)):
        if column in rows:
            predictions[member] = column_to_array(rows[column])
    predictions |= baseline_predictions

    return ScoredSplit(
        split=split,
        rows=rows,
        unit=get_stored_unit(table),
        labels=labels,
        outputs=outputs,
        systems=score_systems(task, labels, predictions, get_blocks(rows)),
        leaked_rows=int(rows["leaked"].sum()),
        on_unseen_texts=_score_unseen_texts(task, rows, labels, predictions),
    )


def _score_unseen_texts(
    task: Task, rows: pd.DataFrame, labels: np.ndarray, predictions: Arrays
) -> SystemScores | None:
    """Scores each system on the rows whose text train lacks, if those are some but not all."""
    is_unseen = ~rows["leaked"].to_numpy()
    if is_unseen.all() or not is_unseen.any():
        return None
    predictions = {system: predicted[is_unseen] for system, predicted in predictions.items()}
    return score_systems(task, labels[is_unseen], predictions, get_blocks(rows)[is_unseen])
