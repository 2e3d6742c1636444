"""The learning rate at each step."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Schedule:
    """Google's schedule: a linear decay from step 0, which the warm-up overrides at the start."""

    peak: float
    steps: int
    warmup_steps: int

    def rate(self, step: int) -> float:
        """Returns the learning rate of a step. The first step is 0."""
        if step < self.warmup_steps:
            return self.peak * step / self.warmup_steps
        return self.peak * (1 - step / self.steps)
