"""Training batches. Each is a function of the seed and its step, so a run can start anywhere."""

import zlib
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from tfbert.datasets.tasks import Task
from tfbert.model.config import Head, Model
from tfbert.records.packing import pack, pad_examples
from tfbert.records.record_set import RecordSet
from tfbert.text.features import Features
from tfbert.text.rearrange import prefixed, swapped
from tfbert.training.batch import Batch, Targets
from tfbert.training.plan import Plan

_STEPS_AHEAD = 4


class _Drawn(NamedTuple):
    """A task's examples for one step, before they are dealt to the replicas."""

    features: Features
    labels: np.ndarray
    class_weights: np.ndarray
    noise_seeds: np.ndarray


def _rng(seed: int, purpose: str, number: int) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), number])


class _Stream:
    """One task's examples without end, in a new order on each pass."""

    def __init__(self, task: Task, head: Head, records: RecordSet, plan: Plan) -> None:
        self._name, self._prefix_id, self._layout = task.name, head.prefix_id, records.layout
        self._records = records.splits["train"][task.name]
        self._seed, self._size = plan.settings.random_seed, plan.batch_sizes[task.name]
        self._swaps = task.symmetric and plan.settings.swap_pairs
        self._epoch, self._order = -1, np.zeros(0, np.int64)
        self._class_weights = np.ones(len(self._records), np.float32)
        if task.classes and (plan.settings.class_weights or task.class_weights) == "balanced":
            counts = np.bincount(labels := self._records.labels)
            self._class_weights[:] = len(labels) / (np.count_nonzero(counts) * counts[labels])

    def draw(self, batch: int) -> _Drawn:
        start = batch * self._size
        epochs, places = np.divmod(np.arange(start, start + self._size), len(self._records))
        indices = np.concatenate([self._pass(e)[places[epochs == e]] for e in np.unique(epochs)])
        rng = _rng(self._seed, f"examples/{self._name}", batch)
        noise_seeds = rng.integers(2**31, size=self._size, dtype=np.int32)
        features = self._records.read(indices)
        if self._swaps:
            features = swapped(features, rng.random(self._size) < 0.5)
        features = prefixed(features, self._prefix_id, self._layout)
        return _Drawn(
            features, self._records.labels[indices], self._class_weights[indices], noise_seeds
        )

    def _pass(self, epoch: int) -> np.ndarray:
        if epoch != self._epoch:
            rng = _rng(self._seed, f"order/{self._name}", epoch)
            self._epoch, self._order = epoch, rng.permutation(len(self._records))
        return self._order


class Feed:
    def __init__(self, records: RecordSet, model: Model, plan: Plan, replicas: int) -> None:
        self._plan, self._replicas = plan, replicas
        self._streams = {
            task.name: _Stream(task, head, records, plan)
            for task, head in zip(records.tasks, model.heads, strict=True)
        }
        steps, tasks = plan.schedule.steps, len(self._streams)
        self._takes_part = np.ones((steps, tasks), bool)
        if plan.task_chances is not None:
            rng = _rng(plan.settings.random_seed, "tasks", 0)
            chosen = rng.choice(tasks, steps, p=list(plan.task_chances.values()))
            self._takes_part = chosen[:, None] == np.arange(tasks)
        self._batch_numbers = np.cumsum(self._takes_part, axis=0) - 1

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
        drawn = {
            task: stream.draw(self._batch_numbers[step, n])
            for n, (task, stream) in enumerate(self._streams.items())
            if self._takes_part[step, n]
        }
        rng = _rng(self._plan.settings.random_seed, "dropout", step)
        seeds = rng.integers(2**31, size=self._replicas, dtype=np.int32)
        return [self._deal(drawn, replica, seed) for replica, seed in enumerate(seeds)]

    def _deal(self, drawn: dict[str, _Drawn], replica: int, dropout_seed: np.int32) -> Batch:
        inputs, targets, start = [], {}, 0
        for task, (features, labels, class_weights, noise_seeds) in drawn.items():
            count = -(-len(labels) // self._replicas)
            shares = np.full(len(labels), 1 / len(labels), np.float32)
            arrays = (labels, shares, class_weights, *features, noise_seeds)
            own = pad_examples(tuple(each[replica :: self._replicas] for each in arrays), count)
            targets[task] = Targets(np.arange(start, start + count, dtype=np.int32), *own[:3])
            inputs.append(own[3:])
            start += count
        *joined, noise_seeds = map(np.concatenate, zip(*inputs, strict=True))
        return Batch(pack(*joined), targets, dropout_seed, noise_seeds)
