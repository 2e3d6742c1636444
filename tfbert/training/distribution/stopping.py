"""Agreeing on a stop. Workers must wait for each other to do so, so they do it now and then."""

import time

import numpy as np

from tfbert.training.distribution.cluster import Cluster

_SECONDS, _MOST_STEPS = 2.0, 100  # between checks


class StopCheck:
    """Each worker calls it after each step, and all get True after the same one."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._clock = cluster, time.monotonic()
        self._interval = self._left = 1

    def __call__(self, wants_stop: bool) -> bool:
        if self._cluster.size == 1:
            return wants_stop
        self._left -= 1
        if self._left:
            return False
        # The chief's clock sets the steps until the next check, and the same exchange carries it.
        pace = self._interval / max(time.monotonic() - self._clock, 1e-6)
        steps = int(np.clip(_SECONDS * pace, 1, _MOST_STEPS)) if self._cluster.is_chief else 0
        stops, steps = self._cluster.sums(wants_stop, steps)
        self._interval = self._left = steps
        self._clock = time.monotonic()
        return stops > 0
