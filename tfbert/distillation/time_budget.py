"""Divides --minutes between the teachers' labelling, any pruning, and the student's training."""

import time
from dataclasses import dataclass

from tfbert.training.plan import FinetuningPlan
from tfbert.training.time_estimates.rough import estimate_overhead_seconds

_TEACHERS_SHARE = 0.55
# A pruned student's steps cost more than a small model's, and the pruning takes time too.
_TEACHERS_SHARE_WITH_PRUNING = 0.3
_COMPARISON_SECONDS = 10


@dataclass(frozen=True)
class TimeBudget:
    """The time that labelling and training have together."""

    end: float  # by `time.monotonic`
    seconds: float  # that were left when labelling began
    teachers_share: float

    @property
    def labelling_seconds(self) -> float:
        """The most that the teachers may take."""
        return self.teachers_share * self.seconds

    def compute_training_seconds(self, labelled_seconds: float, pruned_seconds: float) -> float:
        """Returns the student's time, after labels and pruning that have cost so many seconds.

        Stored labels count as time spent, so that a second student trains as the first did. They
        never cut into the student's own share, and only the clock can do that.
        """
        students_share = (1 - self.teachers_share) * self.seconds
        seconds = max(self.seconds - labelled_seconds, students_share) - pruned_seconds
        return min(seconds, self.end - time.monotonic())


def start_time_budget(
    plan: FinetuningPlan, *, minutes: float, began: float, prunes: bool
) -> TimeBudget:
    """Returns what is left now of a command's minutes, without what follows the training."""
    end = began + 60 * minutes - estimate_overhead_seconds(plan.workload) - _COMPARISON_SECONDS
    teachers_share = _TEACHERS_SHARE_WITH_PRUNING if prunes else _TEACHERS_SHARE
    return TimeBudget(end, seconds=max(end - time.monotonic(), 1), teachers_share=teachers_share)
