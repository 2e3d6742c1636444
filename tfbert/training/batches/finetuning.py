"""The batches of fine-tuning: each task's examples, augmented and packed into shared rows.

The batches of many steps are made together, because on a single batch NumPy's calls cost more than
their work.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tfbert.data.records.record_set import RecordSet
from tfbert.data.sampling import make_generator
from tfbert.kinds import kind_of
from tfbert.models.packing import deal_to_shards, pack_batches
from tfbert.runtime.layout import Features
from tfbert.runtime.model_config import ModelConfig
from tfbert.runtime.task import Task
from tfbert.runtime.task_prefix import add_task_prefix
from tfbert.training.batches.augmentation import drop_tokens, swap_pairs
from tfbert.training.batches.batch import Batch, Targets, draw_dropout_seeds
from tfbert.training.batches.order import ShuffledOrder, TemperedOrder
from tfbert.training.plan import FinetuningPlan
from tfbert.training.time_estimates.xla import choose_row_rounding

_MAX_SAMPLED_STEPS = 24  # whose row counts decide the shapes that XLA compiles
_SWAP_PROBABILITY = 0.5


class FinetuningBatches:
    """Makes the batches of any steps of a run."""

    def __init__(
        self, records: RecordSet, model: ModelConfig, plan: FinetuningPlan, shards: int
    ) -> None:
        self._seed = plan.settings.random_seed
        self._shards = shards
        self._streams = {
            task.name: _TaskStream(task, records, model=model, plan=plan) for task in records.tasks
        }
        # Both are (steps, tasks). A task's batches are numbered by the steps that it takes part in.
        self._has_task = _choose_tasks_of_steps(plan, num_tasks=len(self._streams))
        self._batch_numbers = np.cumsum(self._has_task, axis=0) - 1

        # Without rounding, rows are cut to the batch's longest example. But XLA needs few shapes,
        # and dropout's masks and a token's label go by their place in a row of the full length.
        needs_full_rows = plan.uses_xla or model.has_dropout or model.has_token_head
        self._rounding: Callable[[int], int] | None = _keep_row_count if needs_full_rows else None
        if plan.uses_xla and plan.num_train_steps:
            self._rounding = self._choose_rounding_for_xla(records, model, plan)

    def __call__(self, steps: range) -> list[list[Batch]]:
        """Returns the global batch of each step, as a list of its shards."""
        steps_by_tasks = defaultdict(list)
        for step in steps:
            steps_by_tasks[self._has_task[step].tobytes()].append(step)
        batches_by_step: dict[int, list[Batch]] = {}
        for group in steps_by_tasks.values():
            batches_by_step.update(zip(group, self._make_batches(group), strict=True))
        return [batches_by_step[step] for step in steps]

    def _choose_rounding_for_xla(
        self, records: RecordSet, model: ModelConfig, plan: FinetuningPlan
    ) -> Callable[[int], int]:
        """Packs the first steps without rounding, to learn how many rows a batch needs."""
        first_steps = self(range(min(plan.num_train_steps, _MAX_SAMPLED_STEPS)))
        row_counts = [len(batches[0].packed.input_ids) for batches in first_steps]
        num_batches = plan.num_train_steps * self._shards
        return choose_row_rounding(
            model.encoder, num_batches, records.layout.max_seq_length, row_counts
        )

    def _make_batches(self, steps: list[int]) -> list[list[Batch]]:
        """Makes the batches of steps that all have the same tasks."""
        by_task = {}
        for column, (task, stream) in enumerate(self._streams.items()):
            if self._has_task[steps[0], column]:
                by_task[task] = stream.draw(self._batch_numbers[steps, column], self._shards)

        # Each shard holds the examples of the first task, then those of the second, and so on.
        features = _join_features([examples.features for examples in by_task.values()])
        noise_seeds = np.concatenate([drawn.noise_seeds for drawn in by_task.values()], axis=1)
        example_indices = _number_examples(by_task)
        dropout_seeds = np.concatenate(
            [draw_dropout_seeds(self._seed, step, self._shards) for step in steps]
        )

        batches = []
        for index, packed in enumerate(pack_batches(features, self._rounding)):
            targets = {}
            soft_labels = {}
            teacher_vectors = {}
            for task, examples in by_task.items():
                targets[task] = Targets(
                    examples=example_indices[task],
                    labels=examples.labels[index],
                    loss_weights=examples.loss_weights[index],
                    class_weights=examples.class_weights[index],
                )
                if examples.soft_labels is not None:
                    soft_labels[task] = examples.soft_labels[index]
                if examples.teacher_vectors is not None:
                    teacher_vectors[task] = examples.teacher_vectors[index]
            batch = Batch(
                packed=packed,
                targets=targets,
                dropout_seed=dropout_seeds[index],
                noise_seeds=noise_seeds[index],
                soft_labels=soft_labels,
                teacher_vectors=teacher_vectors,
            )
            batches.append(batch)
        step_starts = range(0, len(batches), self._shards)
        return [batches[start : start + self._shards] for start in step_starts]


class _TaskExamples(NamedTuple):
    """One task's examples for some steps. Each array is (steps * shards, examples, ...)."""

    features: Features
    noise_seeds: np.ndarray
    labels: np.ndarray
    loss_weights: np.ndarray
    class_weights: np.ndarray
    soft_labels: np.ndarray | None
    teacher_vectors: np.ndarray | None


class _TaskStream:
    """Reads one task's train records in their order, and augments them."""

    def __init__(
        self, task: Task, records: RecordSet, *, model: ModelConfig, plan: FinetuningPlan
    ) -> None:
        settings = plan.settings
        self._task = task.name
        self._kind = kind_of(task)
        self._model = model
        self._layout = records.layout
        self._records = records.train(task)
        self._seed = settings.random_seed
        self._batch_size = plan.batching.batch_sizes[task.name]
        # A teacher's vector is that of a pair in its own order.
        has_vectors = self._records.teacher_vectors is not None
        self._swaps_pairs = task.symmetric and settings.swap_pairs and not has_vectors
        self._token_dropout = 0 if self._kind.per_token else plan.token_dropout

        # A student's transfer set has soft labels, and no duplicates.
        skips_duplicates = plan.skip_copies and self._records.soft_labels is None
        self._rows = records.train_rows(task, skips_duplicates)
        self._class_ids = self._kind.get_class_ids(self._records.labels)  # all 0 without classes
        class_ids_of_rows = self._class_ids[self._rows]
        self._order = self._build_order(class_ids_of_rows, settings.class_temperature)
        is_balanced = (settings.class_weights or task.class_weights) == "balanced"
        self._class_weights = _compute_class_weights(class_ids_of_rows, is_balanced=is_balanced)

    def draw(self, batch_numbers: np.ndarray, shards: int) -> _TaskExamples:
        """Returns the examples of these batches of the task, dealt out to the shards."""
        num_steps = len(batch_numbers)
        indices = self._rows[self._order.select(batch_numbers).indices]
        # With a generator of its own, a batch does not depend on which others are made with it.
        purpose = f"examples/{self._task}"
        generators = [make_generator(self._seed, purpose, number) for number in batch_numbers]
        noise_seeds = [
            generator.integers(2**31, size=self._batch_size, dtype=np.int32)
            for generator in generators
        ]

        features = self._augment(self._records.read(indices), generators)
        features = add_task_prefix(features, self._model, self._task, self._layout)
        labels = self._records.labels[indices]
        label_counts = [self._kind.count_labels(batch) for batch in np.split(labels, num_steps)]
        weights_by_step = [1 / count for count in label_counts]
        loss_weights = np.repeat(weights_by_step, self._batch_size).astype(np.float32)

        def deal(array: np.ndarray) -> np.ndarray:
            return deal_to_shards(array, num_steps, shards)

        soft_labels = self._records.soft_labels
        vectors = self._records.teacher_vectors
        return _TaskExamples(
            features=Features._make(deal(feature) for feature in features),
            noise_seeds=deal(np.concatenate(noise_seeds)),
            labels=deal(labels),
            loss_weights=deal(loss_weights),
            class_weights=deal(self._class_weights[self._class_ids[indices]]),
            soft_labels=None if soft_labels is None else deal(soft_labels[indices]),
            teacher_vectors=None if vectors is None else deal(vectors[indices]),
        )

    def _build_order(self, class_ids: np.ndarray, temperature: float) -> ShuffledOrder:
        batch_size = self._batch_size
        if class_ids.any() and temperature != 1:
            return TemperedOrder(
                self._task,
                class_ids,
                batch_size=batch_size,
                seed=self._seed,
                temperature=temperature,
            )
        return ShuffledOrder(self._task, len(class_ids), batch_size=batch_size, seed=self._seed)

    def _augment(self, features: Features, generators: Sequence[np.random.Generator]) -> Features:
        """Swaps pairs and drops tokens. `generators` has one for each batch of the features."""
        if self._swaps_pairs:
            is_swapped = _draw_uniform(generators, (self._batch_size,)) < _SWAP_PROBABILITY
            features = swap_pairs(features, is_swapped, self._layout)
        if self._token_dropout:
            length = features.input_ids.shape[1]
            is_dropped = _draw_uniform(generators, (self._batch_size, length)) < self._token_dropout
            features = drop_tokens(features, is_dropped)
        return features


def _choose_tasks_of_steps(plan: FinetuningPlan, num_tasks: int) -> np.ndarray:
    """Returns whether each step has each task: all of them, or one that is sampled."""
    if plan.batching.task_probabilities is None:
        return np.ones((plan.max_steps, num_tasks), bool)
    probabilities = list(plan.batching.task_probabilities.values())
    generator = make_generator(plan.settings.random_seed, "tasks", 0)
    sampled_tasks = generator.choice(num_tasks, plan.max_steps, p=probabilities)
    return sampled_tasks[:, None] == np.arange(num_tasks)


def _keep_row_count(rows: int) -> int:
    return rows


def _compute_class_weights(class_ids: np.ndarray, *, is_balanced: bool) -> np.ndarray:
    """Returns each class's weight: 1, or scikit-learn's `balanced` weight."""
    counts = np.bincount(class_ids)
    if not is_balanced:
        return np.ones(len(counts), np.float32)
    num_present_classes = np.count_nonzero(counts)
    weights = counts.sum() / (num_present_classes * np.maximum(counts, 1))
    return weights.astype(np.float32)


def _draw_uniform(generators: Sequence[np.random.Generator], shape: tuple[int, ...]) -> np.ndarray:
    """Returns an array of this shape from each generator, joined along the first axis."""
    return np.concatenate([generator.random(shape) for generator in generators])


def _join_features(by_task: Sequence[Features]) -> Features:
    """Joins the tasks' features along the axis of the examples."""
    return Features._make(np.concatenate(arrays, axis=1) for arrays in zip(*by_task, strict=True))


def _number_examples(by_task: Mapping[str, _TaskExamples]) -> dict[str, np.ndarray]:
    """Returns the indices that each task's examples have within a shard."""
    indices = {}
    start = 0
    for task, examples in by_task.items():
        end = start + examples.labels.shape[1]
        indices[task] = np.arange(start, end, dtype=np.int32)
        start = end
    return indices
