"""Turns chunks of texts into prediction columns, for `predict` and for a loaded model."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from typing import Any

from tfbert.models.model import Model
from tfbert.reports.drift import DriftMonitor
from tfbert.runtime.column_plan import ColumnPlan
from tfbert.runtime.decoder import Columns
from tfbert.runtime.pipeline import Pipeline, PredictedChunk
from tfbert.runtime.text_reader import Key
from tfbert.runtime.texts import Texts


class ColumnPredictor:
    """Predicts the tasks of one pipeline, and keeps the counts for the closing messages."""

    def __init__(self, model: Model, pipeline: Pipeline, plans: Mapping[str, ColumnPlan]) -> None:
        self._model = model
        self._pipeline = pipeline
        self.plans = {name: plans[name] for name in pipeline.trained_tasks}
        self.abstention_counts = Counter[str]()  # by task
        self._monitors = {
            name: DriftMonitor(self.plans[name].task, trained.ood_detector)
            for name, trained in pipeline.trained_tasks.items()
        }

    def make_empty_columns(self, plan: ColumnPlan) -> Columns:
        """Returns a task's columns for no rows. It refuses options that the task cannot follow."""
        no_rows = PredictedChunk(plan.task.name, [[]], self._model.make_empty_outputs(plan.task))
        return plan.make_columns(self._pipeline, no_rows)

    def predict(self, chunks: Iterable[tuple[Key, Texts]]) -> Iterator[tuple[Key, Columns]]:
        """Yields each chunk's key with the columns of all tasks."""
        checks_every_row = any(plan.options.unfamiliar for plan in self.plans.values())
        for key, by_task in self._pipeline.predict_tasks(chunks, checks_every_row=checks_every_row):
            columns: Columns = {}
            for name, chunk in by_task.items():
                plan = self.plans[name]
                self._monitors[name].add(chunk)
                columns |= plan.make_columns(self._pipeline, chunk)
                self.abstention_counts[name] += sum(columns.get(f"{plan.prefix}abstained", ()))
            yield key, columns

    def serialize_tasks(self) -> dict[str, dict[str, Any]]:
        """Returns each task's abstentions and drift in the rows so far, as JSON values."""
        tasks = {}
        for name, plan in self.plans.items():
            drift = self._monitors[name].measure()
            tasks[name] = {
                "min_confidence": plan.task.min_confidence,
                "abstentions": int(self.abstention_counts[name]),
                "drift": None if drift is None else asdict(drift),
            }
        return tasks

    def list_drift_warnings(self) -> list[str]:
        """Returns a message for each way in which the rows so far differ from a task's dev rows."""
        messages = []
        for name, monitor in self._monitors.items():
            opening = f"{name}: " if self.plans[name].prefix else ""
            messages += [opening + message for message in monitor.list_warnings()]
        return messages
