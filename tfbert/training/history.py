"""A run's curves, kept for the report and written to TensorBoard."""

import shutil
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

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
            shutil.rmtree(folder, ignore_errors=True)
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


def scalars(values: Mapping[str, float]) -> Summary:
    return Summary(value=[Summary.Value(tag=k, simple_value=v) for k, v in values.items()])


def write_event(folder: Path, summary: Summary, step: int, wall_time: float) -> None:
    """Appends at once. TensorBoard's writer works on a thread, where a full disk goes unseen."""
    folder.mkdir(parents=True, exist_ok=True)
    events = [Event(wall_time=wall_time, step=step, summary=summary)]
    if not (path := next(folder.glob("events.out.tfevents.*"), None)):
        # A TensorBoard that is already running reads on in files with later names.
        path = folder / f"events.out.tfevents.{int(time.time())}.tfbert"
        events.insert(0, Event(wall_time=wall_time, file_version="brain.Event:2"))
    with path.open("ab") as file:
        for event in events:
            RecordWriter(file).write(event.SerializeToString())
