"""A run's curves while it trains: kept in memory for the report, and written for TensorBoard."""

import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from tensorboard.compat.proto.summary_pb2 import Summary

from tfbert.io.output_folder import remove_files
from tfbert.kinds.metrics import Scores
from tfbert.models.run.files import EVENTS_PATTERN
from tfbert.models.run.results import Point
from tfbert.reports.tensorboard.events import PREDICTIONS_FOLDER, build_scalar_summary, write_event


class History:
    """The points of all curves. Each split has its own folder, so train and dev share a chart.

    Without a `folder`, nothing is written. `earlier` are the points of a checkpoint that resumes.
    """

    def __init__(self, folder: Path | None, earlier: Sequence[Point] = ()) -> None:
        self.points: list[Point] = []
        self._folder = folder
        # Events after the checkpoint would fork the curves, so they are written afresh from it.
        if folder:
            _remove_events(folder, keep_pictures=bool(earlier))
        for point in earlier:
            self._record(point)

    def add(self, split: str, step: int, scores: Mapping[str, Scores], others: Scores) -> None:
        """Records each task's `scores`, and any `others` that belong to no one task."""
        values = {}
        for task, task_scores in scores.items():
            for metric, value in task_scores.items():
                values[f"{task}/{metric}"] = value
        values.update(others)
        self._record(Point(split, step, time.time(), values))

    def add_pictures(self, step: int, pictures: Iterable[Summary.Value]) -> None:
        """Writes the pictures of a dev score. Without a folder, they are never even drawn."""
        if not self._folder:
            return
        values = list(pictures)
        if values:
            write_event(self._folder / PREDICTIONS_FOLDER, Summary(value=values), step, time.time())

    def _record(self, point: Point) -> None:
        self.points.append(point)
        if self._folder:
            summary = build_scalar_summary(point.values)
            write_event(self._folder / point.split, summary, point.step, point.time)


def _remove_events(folder: Path, *, keep_pictures: bool) -> None:
    event_files = list(folder.rglob(EVENTS_PATTERN))
    if keep_pictures:
        # The pictures are in no checkpoint. TensorBoard replaces those of a repeated step.
        event_files = [file for file in event_files if file.parent != folder / PREDICTIONS_FOLDER]
    remove_files(folder.parent, event_files)
