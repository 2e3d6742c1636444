"""The metrics of classes on a scale, such as stars, where a near miss costs less."""

import numpy as np
import scipy  # it loads each subpackage on first use

from tfbert.kinds.label_spelling import parse_number
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.task import Task

# With two classes, every mistake is equally far off, so the metrics would add nothing.
_MIN_CLASSES = 3
# A scale from 0 to 20 has this many points. More numbers than that are usually ids or codes.
_MAX_CLASSES = 21

_KAPPA_DECIMALS = 12  # beyond these, there is only the rounding error of the sums
_MIN_CHANCE_ERROR = 1e-14  # on a scale of 0 to 1; anything less is a rounding error too


def has_ordered_classes(task: Task) -> bool:
    """Returns whether the task is a classification whose classes are a few different numbers."""
    if task.kind != "classification" or not _MIN_CLASSES <= len(task.classes) <= _MAX_CLASSES:
        return False
    values = [parse_number(name) for name in task.classes]
    # Two spellings of one number, such as the sections 1.1 and 1.10, are codes.
    return None not in values and len(set(values)) == len(values)


class OrderedMetrics:
    """The mean absolute error and the quadratic weighted kappa, both by the classes' values."""

    metrics = {"mae": "mean absolute error", "qwk": "quadratic weighted kappa"}

    def tally(
        self, task: Task, labels: np.ndarray, predictions: np.ndarray
    ) -> "scipy.sparse.csr_array":
        """Returns 1, the absolute error, and the moments of the label x and the prediction y."""
        values = np.array([parse_number(name) for name in task.classes], np.float64)
        errors = abs(values[labels] - values[predictions])
        # Kappa is the same on any linear scale. On this one, the squares of large numbers, such
        # as years, do not swamp their variance.
        scaled_values = (values - values.min()) / np.ptp(values)
        x = scaled_values[labels]
        y = scaled_values[predictions]
        columns = [np.ones_like(x), errors, x, y, x * x + y * y, (x - y) ** 2]
        return scipy.sparse.csr_array(np.stack(columns, axis=1))

    def compute_metrics(self, sums: np.ndarray) -> Arrays:
        """Returns both metrics for each row of summed tallies."""
        means = sums / sums[:, :1]
        _, absolute_error, x, y, squares, squared_error = means.T
        # This is the squared error if the predictions were dealt to the rows at random.
        chance_error = squares - 2 * x * y

        # Kappa is undefined where all labels and predictions are one class. It counts as 0.
        is_defined = chance_error > _MIN_CHANCE_ERROR
        error_ratio = np.divide(squared_error, chance_error, out=np.ones_like(x), where=is_defined)
        # Rounding gives a constant prediction exactly 0, which would otherwise print as -0.000.
        kappa = 1 - error_ratio.round(_KAPPA_DECIMALS)
        return {"mae": absolute_error, "qwk": kappa}
