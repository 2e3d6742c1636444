"""Active learning by margin sampling: the rows with the smallest margins are labelled first."""

import numpy as np
from scipy import special

from tfbert.runtime.decoding import label_thresholds
from tfbert.runtime.ngrams import margins
from tfbert.runtime.task import Task


def supports_active_learning(task: Task) -> bool:
    """Returns whether the task's predictions have margins, by which `review` can choose rows."""
    return task.kind in ("classification", "multilabel")


def compute_decision_margins(task: Task, outputs: np.ndarray) -> np.ndarray:
    """Returns how far each row's logits are from giving another prediction."""
    if task.kind == "multilabel":
        threshold_logits = special.logit(label_thresholds(task))
        return abs(outputs - threshold_logits).min(axis=1)
    return margins(outputs)
