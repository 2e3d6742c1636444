"""Training batches. Each is a function of the seed and its step, so a run can start anywhere."""

import zlib
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from tfbert.datasets.tasks import Task
from tfbert.records.packing import Packed, pack, pad_examples
from tfbert.records.reader import Records
from tfbert.records.record_set import RecordSet
from tfbert.training.plan import Plan

_STEPS_AHEAD = 4


class Targets(NamedTuple):
    """One task's part of a batch."""

    examples: Any  # which of the packed examples are the task's
    labels: Any
    shares: Any  # each example's share of the task's loss over all replicas; 0 for filler


class Batch(NamedTuple):
    """What one replica gets in one step. All tasks' examples share the packed rows."""

    packed: Packed
    targets: dict[str, Targets]
    dropout_seed: Any


def _rng(seed: int, purpose: str, number: int) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), number])


class _Stream:
    """One task's examples without end, in a new order on each pass."""

    def __init__(self, task: Task, records: Records, plan: Plan) -> None:
        self.task, self.records = task, records
        self._seed, self._size = plan.settings.random_seed, plan.batch_sizes[task.name]
        self._epoch, self._order = -1, np.zeros(0, np.int64)
        self._class_weights = None
        if task.kind == "classification" and plan.settings.class_weights == "balanced":
            counts = np.bincount(records.labels)
            self._class_weights = len(records) / (np.count_nonzero(counts) * np.maximum(counts, 1))

    def indices(self, batch: int) -> np.ndarray:
        start = batch * self._size
        epochs, places = np.divmod(np.arange(start, start + self._size), len(self.records))
        return np.concatenate([self._pass(int(e))[places[epochs == e]] for e in np.unique(epochs)])

    def shares(self, labels: np.ndarray) -> np.ndarray:
        weights = (
            np.ones(len(labels)) if self._class_weights is None else self._class_weights[labels]
        )
        return (weights / self._size).astype(np.float32)

    def _pass(self, epoch: int) -> np.ndarray:
        if epoch != self._epoch:
            rng = _rng(self._seed, f"order/{self.task.name}", epoch)
            self._epoch, self._order = epoch, rng.permutation(len(self.records))
        return self._order


class Feed:
    def __init__(self, records: RecordSet, plan: Plan, replicas: int) -> None:
        self._plan, self._replicas = plan, replicas
        self._streams = [_Stream(t, records.splits["train"][t.name], plan) for t in records.tasks]

    def steps(self, start: int) -> Iterator[list[Batch]]:
        """The batches from step `start` to the last, made ahead of time on another thread."""
        with ThreadPoolExecutor(max_workers=1) as pool:
            waiting: deque[Future[list[Batch]]] = deque()
            for step in range(start, self._plan.schedule.steps):
                waiting.append(pool.submit(self.batches, step))
                if len(waiting) > _STEPS_AHEAD:
                    yield waiting.popleft().result()
            for future in waiting:
                yield future.result()

    def batches(self, step: int) -> list[Batch]:
        """The step's global batch, dealt out to the replicas."""
        drawn = [(stream, stream.indices(step)) for stream in self._streams]
        rng = _rng(self._plan.settings.random_seed, "dropout", step)
        seeds = rng.integers(2**31, size=self._replicas, dtype=np.int32)
        return [self._batch(drawn, replica, seed) for replica, seed in enumerate(seeds)]

    def _batch(
        self, drawn: list[tuple[_Stream, np.ndarray]], replica: int, seed: np.int32
    ) -> Batch:
        features, targets, start = [], {}, 0
        for stream, everyones in drawn:
            indices = everyones[replica :: self._replicas]
            count = -(-len(everyones) // self._replicas)
            features.append(pad_examples(stream.records.read(indices), count))
            labels, filler = stream.records.labels[indices], (0, count - len(indices))
            targets[stream.task.name] = Targets(
                examples=np.arange(start, start + count, dtype=np.int32),
                labels=np.pad(labels, filler),
                shares=np.pad(stream.shares(labels), filler),
            )
            start += count
        return Batch(pack(*map(np.concatenate, zip(*features, strict=True))), targets, seed)
