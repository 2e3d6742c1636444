"""Scores a head's outputs on train records, for the train curves and for comparing encoders."""

import numpy as np

from tfbert.heads.calibration.thresholds import tune_thresholds
from tfbert.kinds import kind_of
from tfbert.kinds.metrics import Scores, score
from tfbert.runtime.task import Task


def score_records(task: Task, labels: np.ndarray, outputs: np.ndarray) -> Scores:
    """Returns the metrics and the loss, with each record as an example of its own.

    `labels` are the records' targets. Any thresholds are tuned on these same records.
    """
    labels, outputs = kind_of(task).treat_records_as_examples(task, labels, outputs)
    tuned_task = tune_thresholds(task, labels, outputs)
    return score(tuned_task, labels, outputs)
