"""A run's curves, kept for the report and written to TensorBoard."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tfbert.runs.events import remove_events, scalars, write_event
from tfbert.scoring.metrics import Scores


class Point(NamedTuple):
    split: str
    step: int
    time: float
    values: dict[str, float]


class History:
    """TensorBoard gets a run for each split, so that train and dev share a chart."""

    def __init__(self, folder: Path | None, earlier: Sequence[Point] = ()) -> None:
        self.points: list[Point] = []
        self._folder = folder
        # Events after the checkpoint would fork the curves, so they are written afresh from it.
        if folder:
            remove_events(folder)
        for point in earlier:
            self._write(point)

    def add(
        self, split: str, step: int, scores: Mapping[str, Scores], others: Mapping[str, float]
    ) -> None:
        by_task = {f"{task}/{k}": v for task, each in scores.items() for k, v in each.items()}
        self._write(Point(split, step, time.time(), by_task | dict(others)))

    def _write(self, point: Point) -> None:
        self.points.append(point)
        if self._folder:
            summary = scalars(point.values)
            write_event(self._folder / point.split, summary, point.step, point.time)
