"""The batches of the coming steps, which another thread makes ahead of the loop."""

from collections import deque
from collections.abc import Callable, Sequence

from tfbert.runtime.threads import prefetch
from tfbert.training.batches.batch import AnyBatch, Steps


class BatchQueue:
    """Holds the coming steps' batches. A step has one batch for each shard."""

    def __init__(
        self, make_batches: Callable[[range], Steps], steps: range, block_size: int
    ) -> None:
        """`make_batches` is called for blocks of `block_size` steps."""
        blocks = (steps[start : start + block_size] for start in range(0, len(steps), block_size))
        self._blocks = prefetch(make_batches, blocks)
        self._ready: deque[Sequence[AnyBatch]] = deque()

    def take(self, max_steps: int) -> Steps:
        """Returns the next steps for one call of the graph, so all of them have the same tasks."""
        while len(self._ready) < max_steps:
            self._ready.extend(next(self._blocks))
        steps = [self._ready.popleft()]
        tasks = steps[0][0].targets.keys()
        while len(steps) < max_steps and self._ready[0][0].targets.keys() == tasks:
            steps.append(self._ready.popleft())
        return steps
