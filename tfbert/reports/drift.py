"""Notices when new rows differ from dev: out-of-distribution texts, or a shift in predictions."""

import math
from dataclasses import dataclass

import numpy as np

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


@dataclass(frozen=True, kw_only=True)
class OodRows:
    """How many of the new rows are out-of-distribution."""

    checked_rows: int
    marked_rows: int
    share: float
    usual_share: float
    p_value: float  # of this many or more, among rows like dev's
    has_drifted: bool


@dataclass(frozen=True, kw_only=True)
class PredictionShift:
    """How the mean prediction differs from dev's. That of a class is its share of the rows."""

    means: dict[str, float]  # by class, or by a regression's label
    dev_means: dict[str, float]
    most_shifted: str
    shift: float  # of that output, in standard deviations
    max_usual_shift: float
    has_drifted: bool


@dataclass(frozen=True, kw_only=True)
class Drift:
    """How new rows differ from dev. Programs read these fields' names, in JSON."""

    rows: int
    dev_rows: int
    out_of_distribution: OodRows | None  # None if no row was checked
    predictions: PredictionShift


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

    def measure(self) -> Drift | None:
        """Returns how the rows so far differ from dev, or None without a detector or a row."""
        if not self._detector or not self._rows or not self._detector.dev_rows:
            return None
        return Drift(
            rows=self._rows,
            dev_rows=int(self._detector.dev_rows),
            out_of_distribution=self._measure_ood_rows(self._detector),
            predictions=self._measure_shift(self._detector),
        )

    def list_warnings(self) -> list[str]:
        """Returns a message for each difference from dev that chance cannot explain."""
        if not self._detector:
            return []
        messages = []
        ood = self._measure_ood_rows(self._detector)
        if ood and ood.has_drifted:
            messages.append(self._describe_ood_rows(ood))
        drift = self.measure()
        if drift and drift.predictions.has_drifted:
            messages.append(self._describe_shift(drift.predictions))
        return messages

    def _measure_ood_rows(self, detector: OodDetector) -> OodRows | None:
        checked = self._checked_rows
        marked = self._ood_rows
        if not checked:
            return None
        p_value = _compute_p_value(marked, checked, detector.dev_rows)
        are_many = checked >= MIN_ROWS_FOR_RATE and marked > _MAX_USUAL_OOD_SHARE * checked
        return OodRows(
            checked_rows=checked,
            marked_rows=marked,
            share=marked / checked,
            usual_share=FALSE_ALARM_RATE,
            p_value=p_value,
            has_drifted=are_many and p_value < _MAX_P_VALUE,
        )

    def _measure_shift(self, detector: OodDetector) -> PredictionShift:
        rows = self._rows
        dev_rows = detector.dev_rows
        new_means = self._prediction_sums[0] / rows
        dev_means = detector.dev_answers[0] / dev_rows
        mean, mean_square = (self._prediction_sums + detector.dev_answers) / (rows + dev_rows)
        deviation = np.sqrt(np.maximum(mean_square - mean**2, 1e-12))
        shifts = abs(new_means - dev_means) / deviation

        standard_error = np.sqrt(1 / rows + 1 / dev_rows)
        min_shift = max(_MIN_SHIFT_IN_DEVIATIONS, _MIN_SHIFT_IN_STANDARD_ERRORS * standard_error)
        has_enough_rows = min(rows, dev_rows) >= MIN_ROWS_FOR_RATE
        names = self._name_outputs(len(shifts))
        return PredictionShift(
            means=dict(zip(names, new_means.tolist(), strict=True)),
            dev_means=dict(zip(names, dev_means.tolist(), strict=True)),
            most_shifted=names[int(shifts.argmax())],
            shift=float(shifts.max()),
            max_usual_shift=float(min_shift),
            has_drifted=bool(has_enough_rows and shifts.max() > min_shift),
        )

    def _name_outputs(self, count: int) -> list[str]:
        for names in (self._task.classes, self._task.label_names):
            if len(names) == count:
                return list(names)
        return [str(index) for index in range(count)]

    def _describe_ood_rows(self, ood: OodRows) -> str:
        checked = ood.checked_rows
        rows = f"the {checked:,} rows" if checked == self._rows else f"{checked:,} sampled rows"
        return (
            f"{ood.marked_rows:,} of {rows} ({ood.share:.0%}) are out-of-distribution, where "
            f"{ood.usual_share:.0%} are usual. They are unlike all that the model was trained on, "
            "so its scores may not hold for them. `predict --unfamiliar` marks them."
        )

    def _describe_shift(self, shift: PredictionShift) -> str:
        name = shift.most_shifted
        output = list(shift.means).index(name)
        view = view_of(self._task)
        change = view.describe_shift(output, shift.means[name], shift.dev_means[name])
        return f"The distribution of the predictions has shifted: {change}."


def _compute_p_value(marked_rows: int, rows: int, dev_rows: int) -> float:
    """Returns the probability that the detector marks this many or more of rows like dev's.

    Its threshold was set on dev, so a small dev split adds to the variance.
    """
    inverse_size = 1 / rows + 1 / max(dev_rows, MIN_ROWS_FOR_RATE)
    standard_error = np.sqrt(FALSE_ALARM_RATE * (1 - FALSE_ALARM_RATE) * inverse_size)
    marked_share = (marked_rows - 0.5) / rows  # with a continuity correction
    z_score = (marked_share - FALSE_ALARM_RATE) / standard_error
    return math.erfc(z_score / math.sqrt(2)) / 2  # the upper tail of the normal distribution
