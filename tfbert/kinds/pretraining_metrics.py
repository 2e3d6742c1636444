"""The loss and the accuracy of the MLM head or the NSP head."""

from collections.abc import Sequence

import numpy as np

from tfbert.kinds.confidence_intervals import RESAMPLES, Estimate, draw_resample

# An array for each task, with a row for each record. Its columns are the record's summed loss, its
# correct predictions, and its count of predictions.
PretrainingTallies = Sequence[np.ndarray]

_METRICS = ("loss", "accuracy")


def tally_targets(outputs: np.ndarray, loss_weights: np.ndarray) -> np.ndarray:
    """Returns the weighted tally of each of a head's targets, of shape [targets, 3].

    `outputs` has each target's loss, and 1 if it was predicted correctly. Padding has the weight 0.
    """
    return loss_weights[:, None] * np.column_stack([outputs, loss_weights > 0])


def score_pretraining(tallies: PretrainingTallies) -> dict[str, float]:
    """Returns the loss and the accuracy, averaged within each task and then over the tasks."""
    sums = np.array([task_tallies.sum(axis=0) for task_tallies in tallies])
    return dict(zip(_METRICS, _average_tasks(sums).tolist(), strict=True))


def bootstrap_pretraining(tallies: PretrainingTallies) -> dict[str, Estimate]:
    """Returns estimates of the loss and the accuracy.

    The draws depend on the record counts alone, so two models' estimates can be subtracted.
    """
    rng = np.random.default_rng(0)
    resamples = np.empty((RESAMPLES, len(_METRICS)))
    for index in range(RESAMPLES):
        sums = [draw_resample(rng, len(task_tallies)) @ task_tallies for task_tallies in tallies]
        resamples[index] = _average_tasks(np.array(sums))
    scores = score_pretraining(tallies)
    return {
        name: Estimate(scores[name], resamples[:, column]) for column, name in enumerate(_METRICS)
    }


def _average_tasks(sums: np.ndarray) -> np.ndarray:
    """Returns the mean loss and accuracy, from summed tallies of shape [tasks, 3]."""
    prediction_counts = np.maximum(sums[:, 2:], 1e-9)
    return np.mean(sums[:, :2] / prediction_counts, axis=0)
