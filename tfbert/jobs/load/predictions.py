"""A loaded model's predictions for a caller's texts, as a DataFrame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tfbert.io.console import warn
from tfbert.jobs.load.texts import TextFrame
from tfbert.kinds import kind_of
from tfbert.models.model import Model
from tfbert.reports.drift import DriftMonitor
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.pipeline import Pipeline, PredictedChunk
from tfbert.runtime.prediction_columns import apply_min_confidence, build_prediction_columns
from tfbert.runtime.task import Task
from tfbert.settings.inference import PredictSettings


@dataclass(frozen=True, kw_only=True)
class ColumnOptions:
    """The keywords of `predict` that add columns."""

    top_k: int | None
    min_confidence: float | None
    explain: bool
    unfamiliar: bool

    def __post_init__(self) -> None:
        if self.top_k is None and self.min_confidence is None:
            return  # the check would add to the time of every single text
        # The job's settings check the two numbers, and word the errors.
        PredictSettings(
            run="", data="", output_file="", top_k=self.top_k, min_confidence=self.min_confidence
        )


def check_column_count(task: Task, texts: TextFrame) -> None:
    """Refuses rows that have more or fewer texts than the task reads."""
    if len(texts.frame) == 0 or len(texts.text_columns) in task.text_column_counts:
        return
    if len(task.text) == 1:
        raise TfbertError(f"The task {task.name} takes single strings.")
    raise TfbertError(f"The task {task.name} takes {task.examples}, each as a tuple or a dict.")


def predict_frame(
    model: Model, pipeline: Pipeline, task: Task, texts: TextFrame, options: ColumnOptions
) -> pd.DataFrame:
    """Returns the prediction columns under the index of the texts, and warns of any drift."""
    task = apply_min_confidence(task, options.min_confidence)

    def make_extra_columns(chunk: PredictedChunk) -> Mapping[str, Sequence[Any]]:
        return pipeline.make_extra_columns(
            chunk, explain=options.explain, unfamiliar=options.unfamiliar
        )

    # Starting from no rows gives an empty input all of its columns too.
    no_rows = PredictedChunk([[]], model.make_empty_outputs(task))
    outputs = [no_rows.outputs]
    extra_columns: dict[str, list[Any]] = {name: [] for name in make_extra_columns(no_rows)}
    drift = DriftMonitor(task, pipeline.trained.ood_detector)
    chunks = enumerate(texts.iter_chunks())
    for _, chunk in pipeline.predict(chunks, checks_every_row=options.unfamiliar):
        outputs.append(chunk.outputs)
        drift.add(chunk)
        for name, cells in make_extra_columns(chunk).items():
            extra_columns[name] += cells
    for message in drift.list_warnings():
        warn(message)

    columns = build_prediction_columns(task, kind_of(task), np.concatenate(outputs), options.top_k)
    columns |= extra_columns
    if task.min_confidence is not None:
        # In a plain column, a missing prediction would turn whole numbers into floats.
        columns["prediction"] = pd.array(columns["prediction"])
    return _build_frame(columns, texts.frame.index)


def _build_frame(columns: Mapping[str, Sequence[Any]], index: pd.Index) -> pd.DataFrame:
    """Builds a DataFrame from one block of all float columns, and inserts the others.

    For 77 columns of probabilities, pandas' own constructor takes longer than the model for a text.
    """
    cells = list(columns.values())
    float_positions = []
    other_positions = []
    for position, column in enumerate(cells):
        if len(column) > 0 and type(column[0]) is float:
            float_positions.append(position)
        else:
            other_positions.append(position)

    block = np.array([cells[position] for position in float_positions])
    block = block.reshape(len(float_positions), len(index))
    # Until the end, a column's name is its position. pandas inserts faster among numbers.
    frame = pd.DataFrame(block.T, index=index, columns=np.array(float_positions, int), copy=False)
    for position in other_positions:
        frame.insert(position, column=position, value=cells[position])
    frame.columns = pd.Index(list(columns))
    return frame
