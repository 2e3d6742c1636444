"""Correcting for uneven classes after training."""

import numpy as np

from tfbert.configs.weights import Weights, head_scope
from tfbert.console import say
from tfbert.kinds import kind_of
from tfbert.records.record_set import RecordSet

_BySplit = dict[str, dict[str, np.ndarray]]  # by split, and then by task


def with_corrected_priors(
    weights: Weights, records: RecordSet, outputs: _BySplit
) -> tuple[Weights, _BySplit]:
    """The correction goes into each head's biases, so nothing that reads a run need know of it."""
    weights, outputs = dict(weights), {split: dict(each) for split, each in outputs.items()}
    for task in records.tasks:
        if not (prior_shift := kind_of(task).prior_shift) or task.name not in outputs["dev"]:
            continue
        train, dev = (records.splits[split][task.name].labels for split in ("train", "dev"))
        strength, shift = prior_shift(task, train, dev, outputs["dev"][task.name])
        say(f"{task.name}: dev chose to correct the class priors with strength {strength:.1f}.")
        name, shift = f"{head_scope(task.name)}/output/bias", shift.astype(np.float32)
        weights[name] = weights[name] + shift
        for by_task in (each for each in outputs.values() if task.name in each):
            by_task[task.name] = by_task[task.name] + shift
    return weights, outputs
