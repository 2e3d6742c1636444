"""Invented texts with their ids and an ONNX graph's outputs, to check a port against."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfbert.exports.contents import Contents
from tfbert.kinds import kind_of
from tfbert.models.model import Model
from tfbert.runtime.export_names import INPUT_NAMES, name_output
from tfbert.runtime.features import frame_whole_texts
from tfbert.runtime.layout import Features
from tfbert.runtime.onnx_session import open_session
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts
from tfbert.runtime.tokenizer import build_tokenizer

_TEXTS = (
    "Where is my order?",
    "Lovely tea, but the box was damaged!",
    "<b>Crème brûlée</b> &amp; 茶: $3.50",  # for the tokenizer and the clean-up
)
_TASK_OUTPUTS = ("logits", "probabilities", "prediction", "confidence", "abstained")


@dataclass(frozen=True)
class Example:
    """One row as the graph takes it and gives it. The fields are the keys of examples.json."""

    task: str | None
    texts: Sequence[str]  # one for each column
    inputs: dict[str, list[int]]
    outputs: dict[str, Any]


def compute_examples(contents: Contents, graph: bytes) -> list[Example]:
    """Runs the graph on a few short rows of each task, and on a long one if it takes those."""
    model = contents.model
    session = open_session(graph, threads=1)
    input_names = [value.name for value in session.get_inputs()]
    output_names = [value.name for value in session.get_outputs()]

    examples = []
    for task in model.tasks or [None]:
        wanted_names = _select_outputs(model, task, output_names)
        for row in _invent_rows(model, task):
            features = _encode_row(contents, task, row)
            arrays = dict(zip(INPUT_NAMES, features, strict=True))
            inputs = {name: arrays[name].astype(np.int64) for name in input_names}
            outputs = dict(zip(wanted_names, session.run(wanted_names, inputs), strict=True))
            examples.append(
                Example(
                    task=task.name if task else None,
                    texts=row,
                    inputs={name: array[0].tolist() for name, array in inputs.items()},
                    outputs={name: _round(array[0]) for name, array in outputs.items()},
                )
            )
    return examples


def _select_outputs(model: Model, task: Task | None, output_names: list[str]) -> list[str]:
    if task is None:
        return output_names[-1:]  # the hidden states would fill the file
    names = [name_output(model.config, task.name, output) for output in _TASK_OUTPUTS]
    return [name for name in names if name in output_names]


def _invent_rows(model: Model, task: Task | None) -> list[list[str]]:
    column_count = len(task.text) if task else 1
    rows = []
    for first in range(len(_TEXTS)):
        rows.append([_TEXTS[(first + column) % len(_TEXTS)] for column in range(column_count)])
    if task is None or not kind_of(task).has_windows:
        repeats = model.layout.max_seq_length // len(_TEXTS[0].split())
        long_text = " ".join([_TEXTS[0]] * repeats + [_TEXTS[1]])
        rows.append([long_text, *rows[0][1:]])
    return rows


def _encode_row(contents: Contents, task: Task | None, row: Sequence[str]) -> Features:
    """Returns a row's ids whole or, for a task that reads windows, its first window."""
    model = contents.model
    texts: Texts = contents.sentence_steps.add_prompt([[text] for text in row])
    tokenizer = build_tokenizer(model.vocabulary, task.clean if task else contents.embedding_clean)
    if task is None or not kind_of(task).has_windows:
        return frame_whole_texts([tokenizer(column) for column in texts], model.vocabulary)
    windows = kind_of(task).encode(task, tokenizer, texts, model.layout).features
    length = windows.input_mask[0].sum()
    return windows.select((slice(1), slice(length)))


def _round(array: np.ndarray) -> Any:
    """Returns the values for JSON, without the digits that float32 does not have."""
    if array.dtype == np.float32:
        array = array.astype(np.float64).round(6)
    return array.tolist()
