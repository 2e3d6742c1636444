"""load_run: a finished run, ready to answer from Python."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import tensorflow as tf

from tfbert.console import counted
from tfbert.datasets.examples import TEXT_COLUMNS
from tfbert.datasets.tables import read_table
from tfbert.datasets.tasks import Task
from tfbert.errors import TfbertError, listing
from tfbert.model.weights import has_pooler
from tfbert.runs.folder import Run, read_run, read_weights
from tfbert.runs.inference import Pipeline, answer_columns, answers
from tfbert.settings.choices import Pooling
from tfbert.settings.common import choices, columns

Texts: TypeAlias = Iterable[str] | Iterable[tuple[str, str]] | pd.DataFrame


def load_run(run: str | Path, *, eval_batch_size: int = 128) -> "TrainedModel":
    """Opens the folder of a finished run."""
    if eval_batch_size < 1:
        raise TfbertError(f"eval_batch_size is {eval_batch_size}, and must be at least 1.")
    return TrainedModel(read_run(Path(run)), eval_batch_size)


class TrainedModel:
    """What `load_run` returns. It keeps what it compiles, so only the first calls are slow."""

    def __init__(self, run: Run, batch_size: int) -> None:
        self._run, self._batch_size = run, batch_size
        self._weights = tf.nest.map_structure(tf.constant, read_weights(run))
        self._pipelines: dict[tuple[str | None, Pooling], Pipeline] = {}

    def __repr__(self) -> str:
        return f"<tfbert.TrainedModel of {self._run.folder}, with the tasks {self.tasks}>"

    @property
    def tasks(self) -> tuple[str, ...]:
        """The names of the run's tasks. A pretraining run has none."""
        return tuple(task.name for task in self._run.tasks)

    def predict(
        self, data: Texts, *, task: str | None = None, text: str | Sequence[str] | None = None
    ) -> pd.DataFrame:
        """`prediction` and a `probability_CLASS` for each class, under the index of `data`.

        `data` is strings, pairs of strings or a DataFrame, whose columns are the task's or `text`.
        """
        chosen = self._run.task(task).reading(text)
        frame, names = _framed(data, chosen.text)
        if len(frame) and len(names) != len(chosen.text):
            takes = "pairs, each as a tuple of two strings" if chosen.text[1:] else "single strings"
            raise TfbertError(f"The task {chosen.name} takes {takes}.")
        parts = self._outputs(self._run, chosen, frame, names)
        rows = [row for outputs in parts for row in answers(chosen, outputs)]
        result = pd.DataFrame(rows, frame.index, answer_columns(chosen))
        # As pandas would read them from the file that `predict` writes.
        if chosen.classes and all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", c) for c in chosen.classes):
            return result.astype({"prediction": "int64"})
        return result

    def embed(
        self,
        data: Texts,
        *,
        pooling: Pooling | None = None,
        text: str | Sequence[str] | None = None,
    ) -> np.ndarray:
        """The encoder's float32 vector for each text or pair, by `pooling` or else the run's."""
        if pooling not in (None, *choices(Pooling)):
            raise TfbertError(f"pooling is {pooling!r}. Use one of: {listing(choices(Pooling))}.")
        run = self._run.pooled_by(pooling)
        if run.model.pooling == "pooler" and not has_pooler(self._weights):
            raise TfbertError(f"{run.folder} has no pooler. Use the pooling mean or cls.")
        own = run.tasks[0].text if len(run.tasks) == 1 else TEXT_COLUMNS[:1]
        frame, names = _framed(data, columns(text) or own)
        if len(names) > min(2, run.model.encoder.type_vocab_size):
            raise TfbertError(f"{run.folder} cannot read {counted(len(names), 'text')} at once.")
        nothing = np.zeros((0, run.model.encoder.hidden_size), np.float32)
        return np.concatenate([nothing, *self._outputs(run, None, frame, names)])

    def _outputs(
        self, run: Run, task: Task | None, frame: pd.DataFrame, names: Sequence[str]
    ) -> list[np.ndarray]:
        if not len(frame):
            return []
        if (key := (task.name if task else None, run.model.pooling)) not in self._pipelines:
            self._pipelines[key] = Pipeline(run, self._weights, task, self._batch_size)
        stretches = ((None, chunk.columns) for chunk in read_table(frame, names).chunks(names))
        return [outputs for _, outputs in self._pipelines[key](stretches)]


def _framed(data: Texts, names: Sequence[str]) -> tuple[pd.DataFrame, Sequence[str]]:
    """The data as a DataFrame, and its text columns. `names` are those of one that is given."""
    if isinstance(data, pd.DataFrame):
        return data, names
    if isinstance(data, str | bytes | dict) or not isinstance(data, Iterable):
        raise TfbertError(
            f"The data is a {type(data).__name__}. Give a list of strings or pairs, or a DataFrame."
        )
    rows = [tuple(each) if pd.api.types.is_list_like(each) else (each,) for each in data]
    widths = set(map(len, rows)) or {1}
    if widths not in ({1}, {2}) or any(isinstance(cell, bytes) for row in rows for cell in row):
        raise TfbertError("Give a list in which all are strings, or all are pairs of strings.")
    index, names = data.index if isinstance(data, pd.Series) else None, TEXT_COLUMNS[: widths.pop()]
    return pd.DataFrame(rows, index, list(names), object), names
