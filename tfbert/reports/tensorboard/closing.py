"""What TensorBoard gets once, of the kept model: its settings, its mistakes and its embeddings."""

import textwrap
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.projector import ProjectorConfig
from tensorboard.plugins.text import metadata as text_metadata
from tensorboard.util.tensor_util import make_tensor_proto

from tfbert.data.records.row_files import build_place_column, get_stored_unit, get_texts
from tfbert.io.console import restore_urls
from tfbert.io.output_file import atomic_file
from tfbert.models.run.description import Run
from tfbert.models.run.files import CROSS_VALIDATION, TENSORBOARD_FOLDER
from tfbert.models.run.results import Outputs
from tfbert.reports.task_types import view_of
from tfbert.reports.tensorboard.events import (
    PREDICTIONS_FOLDER,
    format_cell,
    write_event,
    write_trial,
)
from tfbert.runtime.arrays import column_to_array
from tfbert.runtime.errors import redact_urls
from tfbert.runtime.task import Task

_MAX_MISTAKES = 20  # in one list
_MAX_LINE_CHARACTERS = 90
_MAX_PROJECTED_ROWS = 2000

# The HParams table has these, beside any other flag that the user gave.
_COMPARED_FLAGS = (
    "model",
    "records",
    "max_seq_length",
    "learning_rate",
    "train_batch_size",
    "num_train_steps",
    "frozen_layers",
    "pooling",
    "random_seed",
)


def write_closing_summaries(
    run: Run,
    step: int,
    tables: Outputs,
    metrics: Mapping[str, Any],
    dev_vectors: Mapping[str, np.ndarray],
    given_flags: Iterable[str],
) -> None:
    """Fills the tabs HParams, Text and Projector, from dev or else from the cross-validation.

    `tables` and `metrics` are as the run stores them. `dev_vectors` are those of each task's
    first dev rows, and `given_flags` names the flags that the user gave.
    """
    folder = run.folder / TENSORBOARD_FOLDER / PREDICTIONS_FOLDER
    split = "dev" if metrics["dev"] else CROSS_VALIDATION
    _write_hparams(folder, run, scores=metrics.get(split, {}), given_flags=given_flags)

    projector = ProjectorConfig()
    for task in run.tasks:
        table = tables[task.name].get(split)
        if table is None:
            continue
        mistakes = Summary(value=list(_summarise_mistakes(task, table)))
        write_event(folder, mistakes, step, time.time())
        if len(dev_vectors.get(task.name, ())):
            vectors = dev_vectors[task.name][:_MAX_PROJECTED_ROWS]
            projector.embeddings.add(
                tensor_name=task.name,
                tensor_path=_write_projector_vectors(folder, task, vectors),
                metadata_path=_write_projector_rows(folder, task, table[: len(vectors)]),
            )
    if projector.embeddings:
        with atomic_file(folder / "projector_config.pbtxt") as partial:
            partial.write_text(str(projector), encoding="utf-8")


def _write_hparams(
    folder: Path, run: Run, *, scores: Mapping[str, Any], given_flags: Iterable[str]
) -> None:
    settings: dict[str, float | str] = {}
    shown_flags = [*_COMPARED_FLAGS, *given_flags]
    for name in shown_flags:
        value = run.settings.get(name)
        if isinstance(value, int | float):
            settings[name] = value
        elif value is not None:
            settings[name] = restore_urls(str(value))
    # Nested scores get tags such as "final/TASK/accuracy".
    flat_scores = pd.json_normalize(dict(scores), sep="/").iloc[0].add_prefix("final/").to_dict()
    trial_name = redact_urls(restore_urls(str(run.output_dir)))
    write_trial(folder, trial_name, settings, flat_scores)


def _summarise_mistakes(task: Task, table: pd.DataFrame) -> Iterator[Summary.Value]:
    """Yields a text for each list of mistakes that suits the task type."""
    view = view_of(task)
    unit = get_stored_unit(table)
    labels = column_to_array(table["label"])
    outputs = column_to_array(table["output"])
    for title, badness in view.score_mistakes(labels, outputs).items():
        count = min(np.count_nonzero(badness), _MAX_MISTAKES)
        worst = np.argsort(-badness, kind="stable")[:count]
        rows = table.iloc[worst]
        columns = build_place_column(rows, unit)
        columns |= view.build_mistake_columns(labels[worst], outputs[worst])

        lines = []
        for index, texts in enumerate(zip(*get_texts(rows), strict=True)):
            facts = [f"{name}: {format_cell(cells[index])}" for name, cells in columns.items()]
            marked_texts = view.mark_texts(texts, labels[worst[index]], outputs[worst[index]])
            for paragraph in (", ".join(facts), *marked_texts):
                lines += textwrap.wrap(format_cell(paragraph), _MAX_LINE_CHARACTERS)
            lines.append("")
        # Markdown shows an indented text as it is.
        markdown = "".join(f"    {line}\n" for line in lines)
        yield Summary.Value(
            tag=f"{task.name}/{title}",
            metadata=text_metadata.create_summary_metadata("", ""),
            tensor=make_tensor_proto(markdown or "None."),
        )


def _write_projector_vectors(folder: Path, task: Task, vectors: np.ndarray) -> str:
    """Writes the vectors, and returns the name of their file."""
    name = f"projector_{task.name}_vectors.txt"
    with atomic_file(folder / name) as partial:
        np.savetxt(partial, vectors, fmt="%.3f", delimiter="\t")
    return name


def _write_projector_rows(folder: Path, task: Task, rows: pd.DataFrame) -> str:
    """Writes each vector's label, prediction and text, and returns the name of their file."""
    labels = column_to_array(rows["label"])
    outputs = column_to_array(rows["output"])
    columns = view_of(task).build_mistake_columns(labels, outputs)
    columns["text"] = [" | ".join(texts) for texts in zip(*get_texts(rows), strict=True)]
    cell_rows = [list(columns), *zip(*columns.values(), strict=True)]
    lines = ["\t".join(map(format_cell, cells)) for cells in cell_rows]

    name = f"projector_{task.name}_rows.txt"
    with atomic_file(folder / name) as partial:
        partial.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return name
