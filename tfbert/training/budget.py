"""The time budget of a run, which --minutes gives to `finetune` and to `distill`."""

from dataclasses import dataclass

_GRACE_SHARE = 0.1  # of --minutes, by which a run may go over before it is stopped
MIN_TIMED_STEPS = 8  # fewer steps of warm-up do not show how long a step takes


@dataclass(frozen=True)
class Budget:
    """The time for a run's steps. It goes by `time.monotonic`, so only a single worker has one."""

    end: float  # when the steps and the evaluations on dev should be done
    grace: float  # seconds after the end, at which a machine that has become slower is stopped
    max_steps: int
    dev_seconds: float  # of one evaluation


def compute_grace_seconds(minutes: float) -> float:
    """Returns the seconds by which a run of so many minutes may go over its budget."""
    return _GRACE_SHARE * 60 * minutes
