"""Times the steps of the warm-up, so that a run with a time budget can choose its length."""

import time

from tfbert.training.budget import MIN_TIMED_STEPS
from tfbert.training.plan import Plan
from tfbert.training.step import StepResults


class WarmupTimer:
    """Times the warm-up, whose learning rates do not depend on the run's still open length."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._warmup_steps = plan.schedule.warmup_steps
        self._last_time = time.monotonic()
        self._step_seconds: list[float] = []

    @classmethod
    def start_if_needed(cls, plan: Plan, step: int) -> "WarmupTimer | None":
        """Returns a timer for a new run that has a budget, and a warm-up long enough to time."""
        is_needed = plan.budget and step == 0 and plan.schedule.warmup_steps >= MIN_TIMED_STEPS
        return cls(plan) if is_needed else None

    @property
    def periods(self) -> list[int]:
        """The loop ends a call at multiples of these, so that enough calls show the pace."""
        return [self._warmup_steps // MIN_TIMED_STEPS, self._warmup_steps]

    @property
    def is_done(self) -> bool:
        return len(self._step_seconds) == self._warmup_steps

    def add(self, results: StepResults) -> None:
        """Notes the time of the call that has just given these results."""
        step_count = len(results.loss.numpy())  # reading the values waits for a GPU
        now = time.monotonic()
        self._step_seconds += [(now - self._last_time) / step_count] * step_count
        self._last_time = now

    def replan(self) -> Plan:
        """Returns the plan that fills the budget at the measured pace."""
        return self._plan.fill_budget(self._step_seconds, self._last_time)
