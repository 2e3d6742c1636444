"""A loaded model's predictions for a caller's texts, as a DataFrame."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from tfbert.data.tables.header import MissingColumnsError
from tfbert.io.console import warn
from tfbert.jobs.column_predictor import ColumnPredictor
from tfbert.jobs.load.texts import TextData, TextFrame, build_text_frame
from tfbert.kinds import kind_of
from tfbert.runtime.column_plan import ColumnOptions
from tfbert.runtime.decoder import Columns
from tfbert.runtime.errors import TfbertError, list_quoted
from tfbert.runtime.pipeline import group_by_input
from tfbert.runtime.task import Task
from tfbert.settings.inference import PredictSettings

# Tasks that read the same texts, and those texts.
TaskTexts = tuple[list[Task], TextFrame]


def check_column_options(options: ColumnOptions) -> None:
    """Refuses numbers that are out of range."""
    if options.top_k is None and options.min_confidence is None:
        return  # the check would add to the time of every single text
    # The job's settings check the two numbers, and word the errors.
    PredictSettings(
        run="", data="", output_file="", top_k=options.top_k, min_confidence=options.min_confidence
    )


def read_task_texts(data: TextData, tasks: Sequence[Task]) -> list[TaskTexts]:
    """Returns the texts of each group of tasks. Of several tasks, those without are skipped."""
    if len(tasks) == 1:
        texts = _build_frame_for(data, tasks[0])
        _check_column_count(tasks[0], texts)
        return [([tasks[0]], texts)]

    if isinstance(data, Iterator):  # each group reads it
        data = list(data)
    readable = []
    for group in group_by_input(tasks):
        texts = _build_frame_for(data, group[0])
        if _has_texts(group[0], texts):
            readable.append((group, texts))
    if not readable:
        needs = [f"{task.name} reads {list_quoted(task.text)}" for task in tasks]
        raise TfbertError(f"The data has the texts of no task: {'; '.join(needs)}.")
    return readable


def _build_frame_for(data: TextData, task: Task) -> TextFrame:
    return build_text_frame(data, task.text, has_words=kind_of(task).reading.has_words)


def _has_texts(task: Task, texts: TextFrame) -> bool:
    if len(texts.frame) == 0:
        return True
    try:
        next(texts._replace(frame=texts.frame[:1]).iter_chunks(), None)
    except MissingColumnsError:
        return False
    return len(texts.text_columns) in task.text_column_counts


def _check_column_count(task: Task, texts: TextFrame) -> None:
    """Refuses rows that have more or fewer texts than the task reads."""
    if len(texts.frame) == 0 or len(texts.text_columns) in task.text_column_counts:
        return
    if len(task.text) == 1:
        raise TfbertError(f"The task {task.name} takes single strings.")
    raise TfbertError(f"The task {task.name} takes {task.examples}, each as a tuple or a dict.")


def predict_frame(predictors: Sequence[tuple[ColumnPredictor, TextFrame]]) -> pd.DataFrame:
    """Returns the prediction columns under the index of the texts, and warns of any drift."""
    columns: dict[str, Any] = {}
    for predictor, texts in predictors:
        if len(texts.frame) == 0:  # an empty input gets all of its columns too
            for plan in predictor.plans.values():
                columns |= predictor.make_empty_columns(plan)
        chunks = [chunk for _, chunk in predictor.predict(enumerate(texts.iter_chunks()))]
        columns |= _join_chunks(chunks)
        for message in predictor.list_drift_warnings():
            warn(message)

        for plan in predictor.plans.values():
            if plan.task.min_confidence is not None:
                # In a plain column, a missing prediction would turn whole numbers into floats.
                name = f"{plan.prefix}prediction"
                columns[name] = pd.array(columns[name])
    return _build_frame(columns, predictors[0][1].frame.index)


def _join_chunks(chunks: Sequence[Columns]) -> Columns:
    if len(chunks) <= 1:  # a single text's latency counts
        return chunks[0] if chunks else {}
    columns: Columns = {}
    for name, first_part in chunks[0].items():
        parts = [chunk[name] for chunk in chunks]
        if isinstance(first_part, np.ndarray):
            columns[name] = np.concatenate(parts)
        else:
            columns[name] = list(chain.from_iterable(parts))
    return columns


def _build_frame(columns: Mapping[str, Sequence[Any]], index: pd.Index) -> pd.DataFrame:
    """Builds a DataFrame from one block of all float columns, and inserts the others.

    For 77 columns of probabilities, pandas' own constructor takes longer than the model for a text.
    """
    cells = list(columns.values())
    float_positions = []
    other_positions = []
    for position, column in enumerate(cells):
        if len(column) > 0 and isinstance(column[0], float):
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
