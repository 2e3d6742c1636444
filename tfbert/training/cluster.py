"""The workers of a run, and what they tell each other. `tf_config.py` joins them."""

import json
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

_SECONDS_BETWEEN_STOP_CHECKS = 2.0
_MAX_CALLS_BETWEEN_STOP_CHECKS = 100


@dataclass(frozen=True)
class Cluster:
    """This process alone. `MultiWorkerCluster` has several.

    The methods are collective: every worker must call them, in the same order.
    """

    strategy: Any = None  # TensorFlow's, if there are several workers
    index: int = 0  # of this worker
    size: int = 1

    @property
    def is_chief(self) -> bool:
        return self.index == 0

    def broadcast(self, array: np.ndarray) -> np.ndarray:
        """Returns the chief's array. Every worker must give one of the same shape and type."""
        return array

    def broadcast_json(self, value: Any) -> Any:
        """Returns the chief's value, which may be anything that JSON can hold."""
        own_bytes = np.frombuffer(json.dumps(value).encode(), np.uint8).astype(np.float32)
        chief_size = int(self.broadcast(np.array(len(own_bytes), np.int64)))
        chief_bytes = self.broadcast(np.resize(own_bytes, chief_size))
        return json.loads(chief_bytes.astype(np.uint8).tobytes())

    def sum_over_workers(self, *numbers: int) -> list[int]:
        """Returns, for each of the numbers, its sum over all workers."""
        return list(numbers)

    def wait_for_chief(self) -> None:
        """Waits until the chief has come this far. A worker calls it last, before it leaves."""


class StopCheck:
    """Lets the workers agree to stop, so that a signal to one ends all after the same step.

    Every worker calls it after each call of the step. They exchange a message only every few
    seconds.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._last_check_time = time.monotonic()
        self._calls_between_checks = 1
        self._calls_until_check = 1

    def __call__(self, wants_stop: bool) -> bool:
        """Returns whether to stop now, which is the same on all workers."""
        if self._cluster.size == 1:
            return wants_stop
        self._calls_until_check -= 1
        if self._calls_until_check:
            return False

        # The chief's clock sets the next interval. The others add 0, so one sum carries both.
        proposed_interval = self._choose_interval() if self._cluster.is_chief else 0
        stop_votes, interval = self._cluster.sum_over_workers(int(wants_stop), proposed_interval)
        self._calls_between_checks = interval
        self._calls_until_check = interval
        self._last_check_time = time.monotonic()
        return stop_votes > 0

    def _choose_interval(self) -> int:
        seconds = max(time.monotonic() - self._last_check_time, 1e-6)
        calls_per_second = self._calls_between_checks / seconds
        calls = _SECONDS_BETWEEN_STOP_CHECKS * calls_per_second
        return int(np.clip(calls, 1, _MAX_CALLS_BETWEEN_STOP_CHECKS))
