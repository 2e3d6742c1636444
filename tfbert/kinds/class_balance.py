"""Class imbalance: row weights that even out the classes, as --class_weights balanced asks.

The linear probe, the choice of checkpoint and the weights of the ensemble all use them. If one of
those went by the classes as they come, it would undo what the training steps have learned.
"""

from dataclasses import replace

import numpy as np

from tfbert.runtime.task import Task
from tfbert.settings.finetune import FinetuneSettings


def apply_class_weights_flag(task: Task, settings: FinetuneSettings) -> Task:
    """Returns the task with the class weights that it trains with. The flag overrides its own."""
    if settings.class_weights and task.kind == "classification":
        return replace(task, class_weights=settings.class_weights)
    return task


def get_balance_strength(task: Task, settings: FinetuneSettings) -> float:
    """Returns how far training evens out the task's classes, from 0 (not at all) to 1 (fully)."""
    if task.kind != "classification":
        return 0
    if apply_class_weights_flag(task, settings).class_weights == "balanced":
        return 1
    return 1 - 1 / settings.class_temperature


def compute_balancing_weights(class_ids: np.ndarray, strength: float) -> np.ndarray:
    """Returns a weight for each row, with a mean of 1. At strength 1, classes weigh the same."""
    if not strength or not len(class_ids):
        return np.ones(len(class_ids), np.float32)
    class_sizes = np.bincount(class_ids)
    weights = class_sizes[class_ids].astype(np.float32) ** -strength
    return weights / weights.mean()
