"""Correcting for uneven classes after training, by logit adjustment (Menon et al., 2021)."""

import numpy as np

from tfbert.console import say
from tfbert.datasets.tasks import Task
from tfbert.model.weights import Weights
from tfbert.records.record_set import RecordSet
from tfbert.scoring.metrics import score

Outputs = dict[str, dict[str, np.ndarray]]  # by split, and then by task

# 1 makes all classes equally likely beforehand, and -1 undoes training on balanced classes.
_STRENGTHS = sorted(np.arange(-10, 11) / 10, key=abs)


def with_corrected_priors(
    weights: Weights, records: RecordSet, outputs: Outputs
) -> tuple[Weights, Outputs]:
    """The correction goes into each head's biases, so nothing that reads a run need know of it."""
    weights, outputs = dict(weights), {split: dict(each) for split, each in outputs.items()}
    for task in (task for task in records.tasks if task.classes and task.name in outputs["dev"]):
        train, dev = (records.splits[split][task.name].labels for split in ("train", "dev"))
        strength, shift = best_shift(task, train, dev, outputs["dev"][task.name])
        say(f"{task.name}: dev chose to correct the class priors with strength {strength:.1f}.")
        name, shift = f"heads/{task.name}/output/bias", shift.astype(np.float32)
        weights[name] = weights[name] + shift
        for by_task in (each for each in outputs.values() if task.name in each):
            by_task[task.name] = by_task[task.name] + shift
    return weights, outputs


def best_shift(
    task: Task, train: np.ndarray, dev: np.ndarray, outputs: np.ndarray
) -> tuple[float, np.ndarray]:
    """The weakest correction with the highest sum of accuracy and macro-F1, and its logits."""
    counts = np.bincount(train, minlength=len(task.classes))
    # A class without a train example was never learned, and gains nothing.
    rarity = -np.log(np.where(counts, counts / counts.max(), 1))

    def merit(strength: float) -> float:
        scores = score(task, dev, outputs + strength * rarity)
        return scores["accuracy"] + scores["macro_f1"]

    strength = max(_STRENGTHS, key=merit)
    return float(strength), strength * rarity
