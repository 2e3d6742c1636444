"""What int8 costs and gains: both graphs answer the run's dev rows."""

from typing import NamedTuple

import numpy as np

from tfbert.configs.weights import Weights
from tfbert.console import counted, warn
from tfbert.datasets.examples import texts_of
from tfbert.kinds import kind_of
from tfbert.onnx_model.multitask import file_size
from tfbert.records.manifest import records_of_run
from tfbert.runs.answering import float32_forward, pipeline_of, timed_outputs
from tfbert.runs.folder import Run
from tfbert.runs.results import read_table, table_file
from tfbert.scoring.metrics import score
from tfbert.serving.pipeline import Forward
from tfbert.serving.session import Session
from tfbert.tables.arrays import as_array
from tfbert.tasks import Task, Texts

_MOST_ROWS = 2048
_NOTABLE_LOSS = 0.005


class _Answered(NamedTuple):
    score: float
    texts_a_second: float


def try_int8(run: Run, weights: Weights, quantized: bytes) -> list[str]:
    """Sentences for the user. `run` has the export's own tasks and heads."""
    sizes = len(quantized) / 1e6, file_size(weights, is_int8=False) / 1e6
    notes = ["int8 takes {:.1f} MB, and float32 {:.1f} MB.".format(*sizes)]
    found = {task: rows for task in run.tasks if (rows := _dev_rows(run, task))}
    if found:
        forwards = float32_forward(run, weights), Session(quantized, run.model, run.layout)
    for task, (texts, labels) in found.items():
        before, after = (_answered(run, each, task, texts, labels) for each in forwards)
        title = kind_of(task).METRICS[task.metric]
        notes.append(
            f"{task.name}, on {counted(len(labels), 'dev row')}: {title} {after.score:.4f} in int8 "
            f"and {before.score:.4f} in float32 ({after.score - before.score:+.4f}), at "
            f"{after.texts_a_second:,.0f} and {before.texts_a_second:,.0f} texts a second."
        )
        if round(lost := before.score - after.score, 6) > _NOTABLE_LOSS:
            warn(
                f"In int8, {task.name} loses {lost:.4f} of its {title} on dev. "
                "To keep it, export without --quantize."
            )
    if unscored := [task.name for task in run.tasks if task not in found]:
        notes.append(
            f"No dev rows of {', '.join(unscored)} were found, so int8 was not scored there. "
            "Compare `evaluate` on this export with `evaluate` on the run."
        )
    return notes


def _answered(
    run: Run, forward: Forward, task: Task, texts: Texts, labels: np.ndarray
) -> _Answered:
    if windowing := kind_of(task).windowing:
        texts = windowing.as_labelled(texts, labels)
    outputs, speed = timed_outputs(pipeline_of(run, forward, task, is_quiet=True), texts)
    return _Answered(score(task, labels, outputs)[task.metric], speed)


def _dev_rows(run: Run, task: Task) -> tuple[Texts, np.ndarray] | None:
    """The run's own copy. Release 1 kept none, but its records may still be where they were."""
    if table_file(run, task.name, "dev").is_file():
        rows = read_table(run, task.name, "dev")
        labels = as_array(rows["label"])
    elif path := records_of_run(run.settings, run.fingerprints):
        from tfbert.records.record_set import open_record_set  # loads TensorFlow

        records = open_record_set(path, run.vocabulary)
        if not len(labels := records.labels("dev", task)):
            return None
        rows = records.rows("dev", task)
    else:
        return None
    some = np.sort(np.random.default_rng(0).permutation(len(labels))[:_MOST_ROWS])
    return texts_of(rows.iloc[some]), labels[some]
