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
from tfbert.tables.arrays import as_array, as_column
from tfbert.tasks import Task

BySplit = dict[str, dict[str, np.ndarray]]  # by split, and then by task

# A smaller dev split is often lucky, and has chosen the weights too. The folds have many rows, but
# are those of a weaker model, so together they count as only so many. See docs/recipe.md.
_ENOUGH_DEV_ROWS, _FOLDS_WORTH = 100, 50


def has_small_dev(task: Task, records: RecordSet, settings: FinetuneSettings) -> bool:
    """Whether the temperature needs more than dev. With --calibrate, dev alone decides."""
    rows = len(records.splits["dev"][task.name])
    is_open = settings.calibrate is None and kind_of(task).output_factor is not None
    return is_open and 0 < rows < _ENOUGH_DEV_ROWS


def adjusted(
    weights: Weights,
    records: RecordSet,
    outputs: BySplit,
    folded: Mapping[str, pd.DataFrame],
    settings: FinetuneSettings,
) -> tuple[Weights, BySplit]:
    """`folded` are cross-validated rows, for the tasks that have no dev split or a small one."""
    outputs = {split: dict(each) for split, each in outputs.items()}
    for task in (t for t in records.tasks if kind_of(t).output_factor or kind_of(t).prior_shift):
        if task.name in outputs["dev"]:
            factor, shift = _adjustment(
                task, records, outputs["dev"][task.name], folded.get(task.name), settings
            )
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
    return fit(labels, outputs) if fit and settings.calibrate is not False else 1


def as_spread_as(folded: pd.DataFrame, trained: np.ndarray) -> pd.DataFrame:
    """The folds' outputs on the trained head's scale, so that their temperature suits it."""
    outputs = as_array(folded["output"])
    own, wanted = (max(float(each.std(axis=1).mean()), 1e-6) for each in (outputs, trained))
    return folded.assign(output=as_column(outputs * wanted / own))


def rescaled(weights: Weights, task: Task, factor: float, shift: np.ndarray | float = 0) -> Weights:
    kernel, bias = head_output(task.name)
    changed = {kernel: factor * weights[kernel], bias: factor * weights[bias] + shift}
    return {**weights, **{name: each.astype(np.float32) for name, each in changed.items()}}


def _adjustment(
    task: Task,
    records: RecordSet,
    outputs: np.ndarray,
    folded: pd.DataFrame | None,
    settings: FinetuneSettings,
) -> tuple[float, np.ndarray]:
    kind = kind_of(task)
    train, dev = (records.splits[split][task.name].labels for split in ("train", "dev"))

    def factor_for(outputs: np.ndarray) -> float:
        if not (kind.output_factor and has_small_dev(task, records, settings)):
            return calibrating(task, dev, outputs, settings)
        if folded is None:  # so few rows can show that a model is too sure, but not the opposite
            return min(kind.output_factor(dev, outputs), 1)
        rows = as_spread_as(folded, outputs)
        weights = np.r_[np.ones(len(dev)), np.full(len(rows), min(_FOLDS_WORTH / len(rows), 1))]
        labels, both = np.r_[dev, as_array(rows["label"])], np.r_[outputs, as_array(rows["output"])]
        return kind.output_factor(labels, both, weights)

    factor, shift = factor_for(outputs), np.zeros(outputs.shape[1])
    if settings.correct_priors and kind.prior_shift:
        strength, shift = kind.prior_shift(task, train, dev, factor * outputs)
        say(f"{task.name}: dev chose to correct the class priors with strength {strength:.1f}.")
        again = factor_for(factor * outputs + shift)
        factor, shift = again * factor, again * shift
    return factor, shift
