"""What int8 and an early exit cost and gain: an ONNX export predicts its dev rows both ways."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tfbert.exports.score_loss import NOTABLE_LOSS
from tfbert.io.console import warn
from tfbert.kinds import kind_of
from tfbert.kinds.metrics import score
from tfbert.models.model import Model
from tfbert.models.prediction import TimedOutputs
from tfbert.models.run.kept_data import DevSample, sample_dev_rows
from tfbert.runtime.errors import counted
from tfbert.runtime.task import Task

DevSamples = Mapping[str, DevSample]  # by task name, for the tasks that have dev rows


class Trial(NamedTuple):
    """One way to predict the dev rows."""

    title: str  # follows a score, as "in int8" does
    result: TimedOutputs


def sample_dev_rows_by_task(model: Model) -> DevSamples:
    """Returns a sample of each task's dev rows, as far as they can be found."""
    samples = {}
    for task in model.tasks:
        sample = sample_dev_rows(model, task)
        if sample is not None:
            samples[task.name] = sample
    return samples


def compare_trials(task: Task, labels: np.ndarray, *, fast: Trial, exact: Trial) -> str:
    """Returns a note with both scores and throughputs, and warns if the fast way loses much."""
    metric_title = kind_of(task).metrics[task.metric]
    fast_score = score(task, labels, fast.result.outputs)[task.metric]
    exact_score = score(task, labels, exact.result.outputs)[task.metric]
    loss = exact_score - fast_score
    if round(loss, 6) > NOTABLE_LOSS:
        warn(
            f"The {task.title} loses {loss:.4f} of its {metric_title} on dev {fast.title}. "
            f"Export it {exact.title}."
        )
    return (
        f"The {task.title}, on {counted(len(labels), 'dev row')}: {metric_title} "
        f"{fast_score:.4f} {fast.title} and {exact_score:.4f} {exact.title} "
        f"({fast_score - exact_score:+.4f}), "
        f"at {fast.result.throughput:,.0f} and {exact.result.throughput:,.0f} texts per second."
    )
