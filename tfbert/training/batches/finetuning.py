"""Fine-tuning batches. Each is a function of the seed and its step."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tfbert.configs.model import HeadConfig, ModelConfig
from tfbert.kinds import kind_of
from tfbert.records.record_set import RecordSet
from tfbert.settings.training import FinetuneSettings
from tfbert.tasks import Task
from tfbert.text.features import Features
from tfbert.text.packing import pack, pack_tightly, shard
from tfbert.text.rearrange import prefixed, swapped, without
from tfbert.training.batches.batch import Batch, Targets
from tfbert.training.batches.order import Order, TemperedOrder, dropout_seeds, generator
from tfbert.training.compiling import row_rounding
from tfbert.training.plan import TrainingPlan

_SAMPLED_STEPS = 24


class _Examples(NamedTuple):
    """A task's examples for one step, before they are sharded."""

    features: Features
    labels: np.ndarray
    class_weights: np.ndarray
    noise_seeds: np.ndarray
    size: int  # the count of labels, over which the loss is a mean
    soft_labels: np.ndarray | None


class _Stream:
    def __init__(
        self,
        task: Task,
        head: HeadConfig,
        records: RecordSet,
        size: int,
        settings: FinetuneSettings,
    ) -> None:
        self._name, self._prefix_id, self._layout = task.name, head.prefix_id, records.layout
        self._records, self._seed = records.splits["train"][task.name], settings.random_seed
        self._rows = records.train_rows(task, bool(settings.skip_copies))
        self._order = Order(task.name, len(self._rows), size, self._seed)
        self._classes = kind_of(task).class_ids(self._records.labels)
        classes = self._classes[self._rows]
        if classes.any() and (temperature := settings.class_temperature) != 1:
            self._order = TemperedOrder(task.name, classes, size, self._seed, temperature)
        self._swaps = task.symmetric and settings.swap_pairs
        self._windowing = kind_of(task).windowing  # whose labels stand at their tokens' places
        self._token_dropout = 0 if self._windowing else settings.token_dropout
        counts = np.bincount(classes)
        self._class_weights = np.ones(len(counts), np.float32)
        if (settings.class_weights or task.class_weights) == "balanced":
            self._class_weights[:] = counts.sum() / (
                np.count_nonzero(counts) * np.maximum(counts, 1)
            )

    def draw(self, batch: int) -> _Examples:
        indices = self._rows[self._order.batch(batch)[0]]
        rng = generator(self._seed, f"examples/{self._name}", batch)
        noise_seeds = rng.integers(2**31, size=len(indices), dtype=np.int32)
        features, labels = self._records.read(indices), self._records.labels[indices]
        if self._swaps:
            features = swapped(features, rng.random(len(indices)) < 0.5, self._layout)
        if self._token_dropout:
            chosen = rng.random(features.input_ids.shape) < self._token_dropout
            features = without(features, chosen, self._layout)
        features = prefixed(features, self._prefix_id, self._layout)
        count = self._windowing.count(labels) if self._windowing else len(labels)
        weights = self._class_weights[self._classes[indices]]
        soft = None if self._records.soft_labels is None else self._records.soft_labels[indices]
        return _Examples(features, labels, weights, noise_seeds, count, soft)


class FinetuningBatches:
    def __init__(
        self,
        records: RecordSet,
        model: ModelConfig,
        plan: TrainingPlan,
        settings: FinetuneSettings,
        shards: int,
    ) -> None:
        self._seed, self._shards = settings.random_seed, shards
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
        # Dropout's masks and a token's label go by its place in a row of the whole length.
        self._is_tight = not (
            plan.xla or model.has_dropout or any(h.per_token for h in model.heads)
        )
        self._rounding: Callable[[int], int] = int
        if plan.xla and steps:
            sample = [len(self(n)[0].packed.input_ids) for n in range(min(steps, _SAMPLED_STEPS))]
            length = records.layout.max_seq_length
            self._rounding = row_rounding(model.encoder, steps * shards, length, sample)

    def __call__(self, step: int) -> list[Batch]:
        """The step's global batch, in shards."""
        drawn = {
            task: stream.draw(self._batch_numbers[step, n])
            for n, (task, stream) in enumerate(self._streams.items())
            if self._takes_part[step, n]
        }
        seeds = dropout_seeds(self._seed, step, self._shards)
        return [self._shard(drawn, index, seed) for index, seed in enumerate(seeds)]

    def _shard(self, drawn: dict[str, _Examples], index: int, dropout_seed: np.int32) -> Batch:
        inputs, targets, soft_labels, start = [], {}, {}, 0
        for task, (features, labels, class_weights, noise_seeds, size, soft) in drawn.items():
            loss_weights = np.full(len(labels), 1 / size, np.float32)
            own = shard(
                (labels, loss_weights, class_weights, *features, noise_seeds), index, self._shards
            )
            end = start + len(own[0])
            targets[task] = Targets(np.arange(start, end, dtype=np.int32), *own[:3])
            inputs.append(own[3:])
            if soft is not None:
                [soft_labels[task]] = shard((soft,), index, self._shards)
            start = end
        ids, mask, segments, noise_seeds = map(np.concatenate, zip(*inputs, strict=True))
        own = Features(ids, mask, segments)
        packed = pack_tightly(own) if self._is_tight else pack(ids, mask, segments, self._rounding)
        return Batch(packed, targets, dropout_seed, noise_seeds, soft_labels)
