"""Writes TensorBoard's event files, without TensorFlow."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import metadata as hparams_metadata
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from tensorboard.summary.writer.record_writer import RecordWriter

from tfbert.kinds.metrics import Scores
from tfbert.models.run.files import EVENTS_PATTERN
from tfbert.reports.marked_text import MarkedText

# TensorBoard shows each folder as one of its runs. This one holds all but the curves.
PREDICTIONS_FOLDER = "answers"

_MAX_CELL_CHARACTERS = 500
_FIELDS_BY_TYPE = {bool: "bool_value", str: "string_value"}  # of a setting that is no number


def write_event(folder: Path, summary: Summary, step: int, wall_time: float) -> None:
    """Appends a summary to the folder's event file, and starts that file if there is none.

    It writes at once. TensorBoard's own writer works on a thread, where a full disk goes unseen.
    """
    folder.mkdir(parents=True, exist_ok=True)
    events = [Event(wall_time=wall_time, step=step, summary=summary)]
    path = next(folder.glob(EVENTS_PATTERN), None)
    if path is None:
        # A TensorBoard that is already running reads on in files with later names.
        path = folder / f"events.out.tfevents.{int(time.time())}.tfbert"
        events.insert(0, Event(wall_time=wall_time, file_version="brain.Event:2"))
    with path.open("ab") as file:
        for event in events:
            RecordWriter(file).write(event.SerializeToString())


def build_scalar_summary(values: Mapping[str, float]) -> Summary:
    """Returns a summary with one point for the curve of each tag."""
    scalars = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
    return Summary(value=scalars)


def write_trial(folder: Path, name: str, settings: Mapping[str, Any], scores: Scores) -> None:
    """Writes a row of the HParams table. Trials of one name share a row, which shows their mean."""
    # TensorBoard's own `hparams_pb` would import TensorFlow.
    data = HParamsPluginData(
        session_start_info={"group_name": name, "start_time_secs": time.time()}
    )
    for key, setting in settings.items():
        field = _FIELDS_BY_TYPE.get(type(setting), "number_value")
        setattr(data.session_start_info.hparams[key], field, setting)
    value = Summary.Value(
        tag=hparams_metadata.SESSION_START_INFO_TAG,
        metadata=hparams_metadata.create_summary_metadata(data),
        tensor=hparams_metadata.NULL_TENSOR,
    )
    write_event(folder, Summary(value=[value]), step=0, wall_time=time.time())
    write_event(folder, build_scalar_summary(scores), step=0, wall_time=time.time())


def format_cell(cell: Any) -> str:
    """Returns a table's cell as one short line, with any highlight as `[text](name)`."""
    if isinstance(cell, float):
        return f"{cell:.3f}"
    if isinstance(cell, MarkedText):
        parts = [text if name is None else f"[{text}]({name})" for text, name in cell.parts]
        cell = f"{cell.title}: {''.join(parts)}"
    return " ".join(str(cell).split())[:_MAX_CELL_CHARACTERS]
