"""A run's curves, kept for the report and written to TensorBoard."""

import shutil
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from tfbert.scoring.metrics import Scores


class Point(NamedTuple):
    split: str
    step: int
    time: float
    values: dict[str, float]


class History:
    """TensorBoard gets a run for each split, so that train and dev share a chart."""

    def __init__(self, folder: Path, earlier: Sequence[Point] = ()) -> None:
        self.points: list[Point] = []
        self._folder = folder
        self._writers: dict[str, EventFileWriter] = {}
        # Events after the checkpoint would fork the curves, so they are written afresh from it.
        shutil.rmtree(folder, ignore_errors=True)
        for point in earlier:
            self._write(point)

    def add(
        self, split: str, step: int, scores: Mapping[str, Scores], others: Mapping[str, float]
    ) -> None:
        by_task = {f"{task}/{k}": v for task, each in scores.items() for k, v in each.items()}
        self._write(Point(split, step, time.time(), by_task | dict(others)))
        self._writers[split].flush()

    def close(self) -> None:
        for writer in self._writers.values():
            writer.close()

    def _write(self, point: Point) -> None:
        self.points.append(point)
        if point.split not in self._writers:
            self._writers[point.split] = EventFileWriter(str(self._folder / point.split))
        values = [summary_pb2.Summary.Value(tag=k, simple_value=v) for k, v in point.values.items()]
        summary = summary_pb2.Summary(value=values)
        event = event_pb2.Event(wall_time=point.time, step=point.step, summary=summary)
        self._writers[point.split].add_event(event)
