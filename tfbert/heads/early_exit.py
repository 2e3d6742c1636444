"""The early exit of a classifier: where the n-gram model is sure enough, the encoder is skipped."""

from typing import NamedTuple

import numpy as np
from scipy import special

from tfbert.heads.calibration.temperature import search_logit_scale
from tfbert.kinds import kind_of
from tfbert.runtime.decoding import softmax
from tfbert.runtime.ngrams import margins
from tfbert.runtime.task import Task

_MAX_ACCURACY_LOSS = 0.002  # that the exit may be expected to cost


class EarlyExit(NamedTuple):
    """When the n-gram model predicts alone, and how its logits are then calibrated."""

    margin: float  # by which its best logit must lead the next
    scale: float  # the factor for its logits


def fit_early_exit(task: Task, ngram_logits: np.ndarray, ensemble_logits: np.ndarray) -> EarlyExit:
    """Finds the smallest margin that costs hardly any accuracy on these held-out rows.

    The cost is estimated from the ensemble's probabilities, because labels would show only the luck
    of a few rows.
    """
    kind = kind_of(task)
    probabilities = softmax(ensemble_logits)
    all_rows = np.arange(len(ngram_logits))

    def fit_scale(rows: np.ndarray) -> float:
        """Returns the scale at which the n-gram model's probabilities match the ensemble's best."""

        def compute_cross_entropy(logits: np.ndarray) -> float:
            terms = probabilities[rows] * special.log_softmax(logits, axis=1)
            return -terms.sum(dtype=np.float64)

        return search_logit_scale(compute_cross_entropy, ngram_logits[rows])

    ensemble_predictions = kind.decide(task, ensemble_logits)
    ngram_predictions = kind.decide(task, fit_scale(all_rows) * ngram_logits)
    expected_costs = np.abs(
        probabilities[all_rows, ensemble_predictions] - probabilities[all_rows, ngram_predictions]
    )

    row_margins = margins(ngram_logits)
    surest_first = np.argsort(-row_margins, kind="stable")
    is_affordable = expected_costs[surest_first].cumsum() <= _MAX_ACCURACY_LOSS * len(all_rows)
    exiting_rows = surest_first[is_affordable]
    if not len(exiting_rows):
        return EarlyExit(margin=float(row_margins.max() + 1), scale=1)
    return EarlyExit(margin=float(row_margins[exiting_rows[-1]]), scale=fit_scale(exiting_rows))
