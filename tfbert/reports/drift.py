"""Notices when new rows differ from dev: out-of-distribution texts, or a shift in predictions."""

import numpy as np
from scipy import special

from tfbert.kinds.metrics import sum_predictions
from tfbert.reports.task_types import view_of
from tfbert.runtime.out_of_distribution import FALSE_ALARM_RATE, MIN_ROWS_FOR_RATE, OodDetector
from tfbert.runtime.pipeline import PredictedChunk
from tfbert.runtime.task import Task

# Out-of-distribution rows get a warning if they are far more than usual, and not by chance.
_MAX_USUAL_OOD_SHARE = 0.15
_MAX_P_VALUE = 0.001
# The mean prediction gets a warning if it has moved far, and not by chance.
_MIN_SHIFT_IN_DEVIATIONS = 0.25
_MIN_SHIFT_IN_STANDARD_ERRORS = 4


class DriftMonitor:
    """A running count of how new rows differ from those of dev. It needs the task's detector."""

    def __init__(self, task: Task, detector: OodDetector | None) -> None:
        self._task = task
        self._detector = detector
        self._rows = 0
        self._checked_rows = 0  # the detector may check only a sample
        self._ood_rows = 0
        # [2, outputs]: the sums of the predictions, and of their squares
        self._prediction_sums = np.zeros(detector.dev_answers.shape if detector else 0)

    def add(self, chunk: PredictedChunk) -> None:
        """Counts a chunk's predictions, and its out-of-distribution rows."""
        if not self._detector:
            return
        self._rows += len(chunk.outputs)
        self._prediction_sums += sum_predictions(self._task, chunk.outputs)
        if chunk.is_out_of_distribution is not None:
            self._checked_rows += len(chunk.is_out_of_distribution)
            self._ood_rows += int(chunk.is_out_of_distribution.sum())

    def list_warnings(self) -> list[str]:
        """Returns a message for each difference from dev that chance cannot explain."""
        if not self._detector:
            return []
        messages = [
            self._describe_ood_rows(self._detector),
            self._describe_shifted_predictions(self._detector),
        ]
        return [message for message in messages if message]

    def _describe_ood_rows(self, detector: OodDetector) -> str | None:
        checked = self._checked_rows
        marked = self._ood_rows
        if checked < MIN_ROWS_FOR_RATE or marked <= _MAX_USUAL_OOD_SHARE * checked:
            return None
        if _compute_p_value(marked, checked, detector.dev_rows) >= _MAX_P_VALUE:
            return None
        rows = f"the {checked:,} rows" if checked == self._rows else f"{checked:,} sampled rows"
        return (
            f"{marked:,} of {rows} ({marked / checked:.0%}) are out-of-distribution, where "
            f"{FALSE_ALARM_RATE:.0%} are usual. They are unlike all that the model was trained on, "
            "so its scores may not hold for them. `predict --unfamiliar` marks them."
        )

    def _describe_shifted_predictions(self, detector: OodDetector) -> str | None:
        rows = self._rows
        dev_rows = detector.dev_rows
        if min(rows, dev_rows) < MIN_ROWS_FOR_RATE:
            return None
        new_means = self._prediction_sums[0] / rows
        dev_means = detector.dev_answers[0] / dev_rows
        mean, mean_square = (self._prediction_sums + detector.dev_answers) / (rows + dev_rows)
        deviation = np.sqrt(np.maximum(mean_square - mean**2, 1e-12))
        shifts = abs(new_means - dev_means) / deviation

        standard_error = np.sqrt(1 / rows + 1 / dev_rows)
        min_shift = max(_MIN_SHIFT_IN_DEVIATIONS, _MIN_SHIFT_IN_STANDARD_ERRORS * standard_error)
        if shifts.max() <= min_shift:
            return None
        output = int(shifts.argmax())
        change = view_of(self._task).describe_shift(output, new_means[output], dev_means[output])
        return f"The distribution of the predictions has shifted: {change}."


def _compute_p_value(marked_rows: int, rows: int, dev_rows: int) -> float:
    """Returns the probability that the detector marks this many or more of rows like dev's.

    Its threshold was set on dev, so a small dev split adds to the variance.
    """
    inverse_size = 1 / rows + 1 / max(dev_rows, MIN_ROWS_FOR_RATE)
    standard_error = np.sqrt(FALSE_ALARM_RATE * (1 - FALSE_ALARM_RATE) * inverse_size)
    marked_share = (marked_rows - 0.5) / rows  # with a continuity correction
    return float(special.ndtr((FALSE_ALARM_RATE - marked_share) / standard_error))
