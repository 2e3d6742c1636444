"""The batches of fine-tuning: each task's examples, augmented and packed into shared rows.

Tasks that label the same rows of a table read one stream of examples, each with its own targets.
The batches of many steps are made together, because on a single batch NumPy's calls cost more than
their work.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tfbert.data.records.record_set import RecordSet
from tfbert.data.records.shared_rows import ABSENT, SharedRows, align_rows
from tfbert.data.sampling import make_generator
from tfbert.kinds import kind_of
from tfbert.kinds.class_balance import apply_class_weights_flag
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
        self._streams = [
            _RowStream(group, records, model=model, plan=plan) for group in plan.batching.groups
        ]
        # Both are (steps, streams). A stream's batches are numbered by the steps that it is in.
        self._has_stream = _choose_streams_of_steps(plan, num_streams=len(self._streams))
        self._batch_numbers = np.cumsum(self._has_stream, axis=0) - 1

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
            steps_by_tasks[self._has_stream[step].tobytes()].append(step)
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
        drawn = []
        for column, stream in enumerate(self._streams):
            if self._has_stream[steps[0], column]:
                drawn.append(stream.draw(self._batch_numbers[steps, column], self._shards))

        # Each shard holds the examples of the first stream, then those of the second, and so on.
        features = _join_features([examples.features for examples in drawn])
        noise_seeds = np.concatenate([examples.noise_seeds for examples in drawn], axis=1)
        example_indices = _number_examples(drawn)
        by_task = {task: own for examples in drawn for task, own in examples.targets.items()}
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


class _TaskTargets(NamedTuple):
    """One task's targets for some steps. Each array is (steps * shards, examples, ...)."""

    labels: np.ndarray
    loss_weights: np.ndarray
    class_weights: np.ndarray
    soft_labels: np.ndarray | None
    teacher_vectors: np.ndarray | None


class _Examples(NamedTuple):
    """One stream's examples for some steps. Each array is (steps * shards, examples, ...)."""

    features: Features
    noise_seeds: np.ndarray
    targets: dict[str, _TaskTargets]  # by task


class _TargetReader:
    """Looks up one task's labels and weights for the rows of a stream."""

    def __init__(
        self, task: Task, rows: SharedRows, *, plan: FinetuningPlan, skips_duplicates: bool
    ) -> None:
        self._kind = kind_of(task)
        self._records = rows.records.train(task)
        self._indices = rows.indices[task.name]
        own_indices = self._indices[self._indices != ABSENT]
        self._labelled_share = len(own_indices) / len(rows)

        class_ids = self._kind.get_class_ids(self._records.labels)  # all 0 without classes
        self.class_ids = class_ids[own_indices]
        self._record_weights = rows.records.train_weights(task, skips_duplicates)
        if apply_class_weights_flag(task, plan.settings).class_weights == "balanced":
            class_weights = _balance_classes(self.class_ids, self._record_weights[own_indices])
            self._record_weights = self._record_weights * class_weights[class_ids]

    def read(self, rows: np.ndarray, num_steps: int, shards: int) -> _TaskTargets:
        """Returns the targets of so many steps' rows, dealt out to the shards."""
        has_label = self._indices[rows] != ABSENT
        indices = np.where(has_label, self._indices[rows], 0)  # any label will do at a weight of 0
        labels = self._records.labels[indices]

        # A batch's loss is divided by its expected count of labels. With the real count, a lone
        # label of a sparse task would weigh as much as a whole batch.
        label_counts = [self._kind.count_labels(batch) for batch in np.split(labels, num_steps)]
        weights_by_step = [1 / (count * self._labelled_share) for count in label_counts]
        loss_weights = np.repeat(weights_by_step, len(rows) // num_steps) * has_label

        def deal(array: np.ndarray) -> np.ndarray:
            return deal_to_shards(array, num_steps, shards)

        soft_labels = self._records.soft_labels
        vectors = self._records.teacher_vectors
        return _TaskTargets(
            labels=deal(labels),
            loss_weights=deal(loss_weights.astype(np.float32)),
            class_weights=deal(self._record_weights[indices]),
            soft_labels=None if soft_labels is None else deal(soft_labels[indices]),
            teacher_vectors=None if vectors is None else deal(vectors[indices]),
        )


class _RowStream:
    """Reads the train rows of one task, or of several that share them, in order and augmented."""

    def __init__(
        self, group: Sequence[str], records: RecordSet, *, model: ModelConfig, plan: FinetuningPlan
    ) -> None:
        settings = plan.settings
        tasks = [task for task in records.tasks if task.name in group]
        task = tasks[0]  # the others have the same texts, and are augmented alike
        self._task = task.name
        self._model = model
        self._layout = records.layout
        self._seed = settings.random_seed
        self._batch_size = plan.batching.batch_sizes[task.name]
        # A teacher's vector is that of a pair in its own order.
        has_vectors = records.train(task).teacher_vectors is not None
        self._swaps_pairs = task.symmetric and settings.swap_pairs and not has_vectors
        self._token_dropout = 0 if kind_of(task).per_token else plan.token_dropout

        # A student's transfer set has soft labels, and no duplicates.
        skips_duplicates = plan.skip_copies and records.train(task).soft_labels is None
        self._rows = align_rows(records, "train", tasks, deduplicate=skips_duplicates)
        self._readers = {
            each.name: _TargetReader(each, self._rows, plan=plan, skips_duplicates=skips_duplicates)
            for each in tasks
        }
        class_ids = self._readers[task.name].class_ids
        self._order = self._build_order(class_ids, settings.class_temperature)

    def draw(self, batch_numbers: np.ndarray, shards: int) -> _Examples:
        """Returns the examples of these batches of the stream, dealt out to the shards."""
        num_steps = len(batch_numbers)
        rows = self._order.select(batch_numbers).indices
        # With a generator of its own, a batch does not depend on which others are made with it.
        purpose = f"examples/{self._task}"
        generators = [make_generator(self._seed, purpose, number) for number in batch_numbers]
        noise_seeds = [
            generator.integers(2**31, size=self._batch_size, dtype=np.int32)
            for generator in generators
        ]

        features = self._augment(self._rows.read(rows), generators)
        features = add_task_prefix(features, self._model, self._task, self._layout)
        return _Examples(
            features=Features._make(deal_to_shards(array, num_steps, shards) for array in features),
            noise_seeds=deal_to_shards(np.concatenate(noise_seeds), num_steps, shards),
            targets={
                task: reader.read(rows, num_steps, shards) for task, reader in self._readers.items()
            },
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
        return ShuffledOrder(self._task, len(self._rows), batch_size=batch_size, seed=self._seed)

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


def _choose_streams_of_steps(plan: FinetuningPlan, num_streams: int) -> np.ndarray:
    """Returns whether each step has each stream: all of them, or one that is sampled."""
    if plan.batching.task_probabilities is None:
        return np.ones((plan.max_steps, num_streams), bool)
    probabilities = list(plan.batching.task_probabilities.values())  # each task is then a stream
    generator = make_generator(plan.settings.random_seed, "tasks", 0)
    sampled = generator.choice(num_streams, plan.max_steps, p=probabilities)
    return sampled[:, None] == np.arange(num_streams)


def _keep_row_count(rows: int) -> int:
    return rows


def _balance_classes(class_ids: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
    """Returns scikit-learn's `balanced` weight of each class, which counts the rows' weights."""
    totals = np.bincount(class_ids, row_weights)
    is_present = totals > 0
    weights = totals.sum() / (is_present.sum() * np.where(is_present, totals, 1))
    return weights.astype(np.float32)


def _draw_uniform(generators: Sequence[np.random.Generator], shape: tuple[int, ...]) -> np.ndarray:
    """Returns an array of this shape from each generator, joined along the first axis."""
    return np.concatenate([generator.random(shape) for generator in generators])


def _join_features(parts: Sequence[Features]) -> Features:
    """Joins the streams' features along the axis of the examples."""
    return Features._make(np.concatenate(arrays, axis=1) for arrays in zip(*parts, strict=True))


def _number_examples(drawn: Sequence[_Examples]) -> dict[str, np.ndarray]:
    """Returns the indices that each task's examples have within a shard."""
    indices = {}
    start = 0
    for examples in drawn:
        end = start + examples.noise_seeds.shape[1]
        for task in examples.targets:
            indices[task] = np.arange(start, end, dtype=np.int32)
        start = end
    return indices
