"""Divides --minutes between the teachers' labelling and the student's training."""

import time
from dataclasses import dataclass

from tfbert.training.plan import FinetuningPlan
from tfbert.training.time_estimates.rough import estimate_overhead_seconds

_TEACHERS_SHARE = 0.55
_COMPARISON_SECONDS = 15


@dataclass(frozen=True)
class TimeBudget:
    """The time that labelling and training have together."""

    end: float  # by `time.monotonic`
    seconds: float  # that were left when labelling began

    @property
    def labelling_seconds(self) -> float:
        """The most that the teachers may take."""
        return _TEACHERS_SHARE * self.seconds

    def compute_training_seconds(self, labelled_seconds: float) -> float:
        """Returns the student's time, after labels that have cost so many seconds.

        Stored labels count as time spent, so that a second student trains as the first did. They
        never cut into the student's own share, and only the clock can do that.
        """
        students_share = (1 - _TEACHERS_SHARE) * self.seconds
        seconds = max(self.seconds - labelled_seconds, students_share)
        return min(seconds, self.end - time.monotonic())


def start_time_budget(plan: FinetuningPlan, *, minutes: float, began: float) -> TimeBudget:
    """Returns what is left now of a command's minutes, without what follows the training."""
    end = began + 60 * minutes - estimate_overhead_seconds(plan.workload) - _COMPARISON_SECONDS
    return TimeBudget(end=end, seconds=max(end - time.monotonic(), 1))
