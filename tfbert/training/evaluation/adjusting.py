"""Adjusting each head on dev after training: its temperature, and its priors.

Both go into the head's last layer, so nothing that reads a run need know of them.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from tfbert.configs.weights import Weights, head_output
from tfbert.console import say
from tfbert.kinds import kind_of
from tfbert.records.record_set import RecordSet
from tfbert.settings.training import FinetuneSettings
from tfbert.tables.arrays import as_array
from tfbert.tasks import Task

BySplit = dict[str, dict[str, np.ndarray]]  # by split, and then by task


def adjusted(
    weights: Weights,
    records: RecordSet,
    outputs: BySplit,
    folded: Mapping[str, pd.DataFrame],
    settings: FinetuneSettings,
) -> tuple[Weights, BySplit]:
    """`folded` are cross-validated rows, for the tasks that have no dev split."""
    outputs = {split: dict(each) for split, each in outputs.items()}
    for task in (t for t in records.tasks if kind_of(t).output_factor or kind_of(t).prior_shift):
        if task.name in outputs["dev"]:
            factor, shift = _adjustment(task, records, outputs["dev"][task.name], settings)
        elif (rows := folded.get(task.name)) is not None:
            factor = calibrating(task, as_array(rows["label"]), as_array(rows["output"]), settings)
            shift = np.zeros(1)
        else:
            continue
        weights = rescaled(weights, task, factor, shift)
        for by_task in (each for each in outputs.values() if task.name in each):
            by_task[task.name] = (factor * by_task[task.name] + shift).astype(np.float32)
    return weights, outputs


def calibrating(
    task: Task, labels: np.ndarray, outputs: np.ndarray, settings: FinetuneSettings
) -> float:
    fit = kind_of(task).output_factor
    return fit(labels, outputs) if fit and settings.calibrate else 1


def rescaled(weights: Weights, task: Task, factor: float, shift: np.ndarray | float = 0) -> Weights:
    kernel, bias = head_output(task.name)
    changed = {kernel: factor * weights[kernel], bias: factor * weights[bias] + shift}
    return {**weights, **{name: each.astype(np.float32) for name, each in changed.items()}}


def _adjustment(
    task: Task, records: RecordSet, outputs: np.ndarray, settings: FinetuneSettings
) -> tuple[float, np.ndarray]:
    kind = kind_of(task)
    train, dev = (records.splits[split][task.name].labels for split in ("train", "dev"))
    factor, shift = calibrating(task, dev, outputs, settings), np.zeros(outputs.shape[1])
    if settings.correct_priors and kind.prior_shift:
        strength, shift = kind.prior_shift(task, train, dev, factor * outputs)
        say(f"{task.name}: dev chose to correct the class priors with strength {strength:.1f}.")
        again = calibrating(task, dev, factor * outputs + shift, settings)
        factor, shift = again * factor, again * shift
    return factor, shift
