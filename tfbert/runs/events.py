"""TensorBoard's event files."""

import time
from collections.abc import Mapping
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from tfbert.folders import remove_files
from tfbert.runs.folder import OWN_EVENTS


def scalars(values: Mapping[str, float]) -> Summary:
    return Summary(value=[Summary.Value(tag=k, simple_value=v) for k, v in values.items()])


def write_event(folder: Path, summary: Summary, step: int, wall_time: float) -> None:
    """Appends at once. TensorBoard's writer works on a thread, where a full disk goes unseen."""
    folder.mkdir(parents=True, exist_ok=True)
    events = [Event(wall_time=wall_time, step=step, summary=summary)]
    if not (path := next(folder.glob(OWN_EVENTS), None)):
        # A TensorBoard that is already running reads on in files with later names.
        path = folder / f"events.out.tfevents.{int(time.time())}.tfbert"
        events.insert(0, Event(wall_time=wall_time, file_version="brain.Event:2"))
    with path.open("ab") as file:
        for event in events:
            RecordWriter(file).write(event.SerializeToString())


def remove_events(folder: Path) -> None:
    remove_files(folder.parent, folder.rglob(OWN_EVENTS))
