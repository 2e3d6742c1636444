"""Fine-tuning batches. Each is a function of the seed and its step."""

from typing import NamedTuple

import numpy as np

from tfbert.datasets.tasks import Task
from tfbert.model.config import Head, Model
from tfbert.records.packing import dealt, pack
from tfbert.records.record_set import RecordSet
from tfbert.settings.training import FinetuneSettings
from tfbert.text.features import Features
from tfbert.text.rearrange import prefixed, swapped
from tfbert.training.batch import Batch, Targets
from tfbert.training.order import Order, TemperedOrder, dropout_seeds, generator
from tfbert.training.plan import Plan


class _Drawn(NamedTuple):
    """A task's examples for one step, before they are dealt to the replicas."""

    features: Features
    labels: np.ndarray
    class_weights: np.ndarray
    noise_seeds: np.ndarray


class _Stream:
    def __init__(
        self, task: Task, head: Head, records: RecordSet, size: int, settings: FinetuneSettings
    ) -> None:
        self._name, self._prefix_id, self._layout = task.name, head.prefix_id, records.layout
        self._records, self._seed = records.splits["train"][task.name], settings.random_seed
        self._order = Order(task.name, len(self._records), size, self._seed)
        if task.classes and (temperature := settings.class_temperature) != 1:
            labels = self._records.labels
            self._order = TemperedOrder(task.name, labels, size, self._seed, temperature)
        self._swaps = task.symmetric and settings.swap_pairs
        self._class_weights = None
        if task.classes and (settings.class_weights or task.class_weights) == "balanced":
            counts = np.bincount(self._records.labels)
            balanced = counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1))
            self._class_weights = balanced.astype(np.float32)

    def draw(self, batch: int) -> _Drawn:
        indices, _ = self._order.batch(batch)
        rng = generator(self._seed, f"examples/{self._name}", batch)
        noise_seeds = rng.integers(2**31, size=len(indices), dtype=np.int32)
        features, labels = self._records.read(indices), self._records.labels[indices]
        if self._swaps:
            features = swapped(features, rng.random(len(indices)) < 0.5)
        features = prefixed(features, self._prefix_id, self._layout)
        if self._class_weights is None:
            return _Drawn(features, labels, np.ones(len(labels), np.float32), noise_seeds)
        return _Drawn(features, labels, self._class_weights[labels], noise_seeds)


class Feed:
    def __init__(
        self, records: RecordSet, model: Model, plan: Plan, settings: FinetuneSettings, parts: int
    ) -> None:
        self._seed, self._parts = settings.random_seed, parts
        self._streams = {
            task.name: _Stream(task, head, records, plan.batch_sizes[task.name], settings)
            for task, head in zip(records.tasks, model.heads, strict=True)
        }
        steps, tasks = plan.schedule.steps, len(self._streams)
        self._takes_part = np.ones((steps, tasks), bool)
        if plan.task_chances is not None:
            chances = list(plan.task_chances.values())
            chosen = generator(self._seed, "tasks", 0).choice(tasks, steps, p=chances)
            self._takes_part = chosen[:, None] == np.arange(tasks)
        self._batch_numbers = np.cumsum(self._takes_part, axis=0) - 1

    def batches(self, step: int) -> list[Batch]:
        """The step's global batch, dealt out in parts."""
        drawn = {
            task: stream.draw(self._batch_numbers[step, n])
            for n, (task, stream) in enumerate(self._streams.items())
            if self._takes_part[step, n]
        }
        seeds = dropout_seeds(self._seed, step, self._parts)
        return [self._deal(drawn, part, seed) for part, seed in enumerate(seeds)]

    def _deal(self, drawn: dict[str, _Drawn], part: int, dropout_seed: np.int32) -> Batch:
        inputs, targets, start = [], {}, 0
        for task, (features, labels, class_weights, noise_seeds) in drawn.items():
            shares = np.full(len(labels), 1 / len(labels), np.float32)
            own = dealt((labels, shares, class_weights, *features, noise_seeds), part, self._parts)
            end = start + len(own[0])
            targets[task] = Targets(np.arange(start, end, dtype=np.int32), *own[:3])
            inputs.append(own[3:])
            start = end
        *joined, noise_seeds = map(np.concatenate, zip(*inputs, strict=True))
        return Batch(pack(*joined), targets, dropout_seed, noise_seeds)
