"""What one model has predicted for one task, on a table's labelled rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from tfbert.kinds.abstention import AbstentionScores, Confidences, score_abstention
from tfbert.models.model import Model
from tfbert.reports.drift import Drift
from tfbert.reports.findings import (
    NEW_ROWS,
    Findings,
    ScoredSplit,
    score_systems,
)
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.task import Task

MAX_CLASS_NAME_CHARACTERS = 40  # in a message


@dataclass(frozen=True, kw_only=True)
class EvaluatedModel:
    """A model's predictions for labelled rows.

    `rows` has these columns, and the texts if they were kept:

    row       the place in the file
    group     a number that duplicates share
    role      the split in which the model has seen the text, if any
    is_known  whether the model knows the row's classes

    A classifier with a `min_confidence` also has the column `confidence`.
    """

    model: Model
    task: Task  # with any classes that only the table has
    rows: pd.DataFrame
    unit: str  # what the numbers in the column `row` count, such as lines
    labels: np.ndarray
    predictions: Arrays  # by system; the whole model comes first
    losses: np.ndarray
    outputs: np.ndarray  # without any columns, unless they were kept
    warnings: Sequence[str]
    drift: Drift | None  # of all labelled rows, even after `select_rows`

    @property
    def name(self) -> str:
        return self.model.display_name

    @property
    def model_predictions(self) -> np.ndarray:
        """The predictions of the whole model."""
        return next(iter(self.predictions.values()))

    @cached_property
    def scored(self) -> ScoredSplit:
        """The scores of the model, of any members, and of the constant baseline."""
        groups = self.rows["group"].to_numpy()
        return ScoredSplit(
            split=NEW_ROWS,
            rows=self.rows,
            unit=self.unit,
            labels=self.labels,
            outputs=self.outputs,
            systems=score_systems(self.task, self.labels, self.predictions, groups),
            leaked_rows=int(self.mark_rows_of("train").sum()),
        )

    @property
    def abstention(self) -> AbstentionScores | None:
        """The precision and the coverage at the task's threshold, if it has one."""
        if self.task.min_confidence is None:
            return None
        is_correct = self.model_predictions == self.labels
        confidences = Confidences(self.rows["confidence"].to_numpy(), is_correct)
        return score_abstention(confidences, self.task.min_confidence)

    @property
    def findings(self) -> Findings:
        return Findings(self.task, labels={NEW_ROWS: self.labels}, scored=[self.scored])

    def mark_rows_of(self, split: str) -> np.ndarray:
        """Marks the rows whose text the model has seen in this split."""
        return (self.rows["role"] == split).to_numpy()

    def select_rows(self, is_selected: np.ndarray) -> "EvaluatedModel":
        """Returns the predictions for only the marked rows."""
        return replace(
            self,
            rows=self.rows[is_selected].reset_index(drop=True),
            labels=self.labels[is_selected],
            predictions={name: values[is_selected] for name, values in self.predictions.items()},
            losses=self.losses[is_selected],
            outputs=self.outputs[is_selected],
        )
