"""Each step's batch. It depends on the seed and the step alone, so a run can start anywhere.

The batches of many steps are made together, as NumPy's calls cost more than their work on one.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tfbert.data.pretraining.masking import Masker, unmask
from tfbert.data.records.manifest import Masking
from tfbert.data.records.record_set import RecordSet
from tfbert.data.records.tfrecords import Masks
from tfbert.data.sampling import make_generator
from tfbert.kinds import kind_of
from tfbert.models.packing import deal_to_shards, pack, pack_batches, pad_examples
from tfbert.runtime.layout import Features, Layout
from tfbert.runtime.model_config import ModelConfig
from tfbert.runtime.task import Task
from tfbert.runtime.task_prefix import add_task_prefix
from tfbert.runtime.truncation import count_text_tokens
from tfbert.settings.pretrain import PretrainSettings
from tfbert.training.losses import Batch, MaskedBatch, Targets
from tfbert.training.plan import FinetuningPlan, PretrainingPlan, row_rounding

_SAMPLED_STEPS = 24


def dropout_seeds(seed: int, step: int, count: int) -> np.ndarray:
    return make_generator(seed, "dropout", step).integers(2**31, size=count, dtype=np.int32)


class Order:
    """One task's records without end, in a new order on each pass."""

    def __init__(self, task: str, records: int, batch_size: int, seed: int) -> None:
        self._task, self._records, self._size, self._seed = task, records, batch_size, seed
        self._epoch, self._order = -1, np.zeros(0, np.int64)

    def batches(self, numbers: Sequence[int] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The indices of these batches' records, and the pass that each belongs to."""
        counted = (np.asarray(numbers)[:, None] * self._size + np.arange(self._size)).ravel()
        epochs, places = np.divmod(counted, self._records)
        indices = [self._pass(epoch)[places[epochs == epoch]] for epoch in np.unique(epochs)]
        return np.concatenate(indices), epochs

    def _pass(self, epoch: int) -> np.ndarray:
        if epoch != self._epoch:
            rng = make_generator(self._seed, f"order/{self._task}", epoch)
            self._epoch, self._order = epoch, self._shuffled(rng)
        return self._order

    def _shuffled(self, rng: np.random.Generator) -> np.ndarray:
        return rng.permutation(self._records)


class TemperedOrder(Order):
    """Passes of the same length, which leave out some of a common class and repeat a rare one."""

    def __init__(
        self, task: str, labels: np.ndarray, batch_size: int, seed: int, temperature: float
    ) -> None:
        super().__init__(task, len(labels), batch_size, seed)
        self._members = [np.flatnonzero(labels == each) for each in np.unique(labels)]
        odds = np.array(list(map(len, self._members))) ** (1 / temperature)
        ends = np.round(np.cumsum(odds) / odds.sum() * len(labels)).astype(int)
        self._counts = np.diff(ends, prepend=0)

    def _shuffled(self, rng: np.random.Generator) -> np.ndarray:
        # Within a pass, no record comes twice before all of its class have come once.
        drawn = map(np.resize, map(rng.permutation, self._members), self._counts)
        return rng.permutation(np.concatenate(list(drawn)))


class _Examples(NamedTuple):
    """A task's examples for some steps. Each array has a row for each shard of each step."""

    inputs: list[np.ndarray]  # the features, and the seeds of SMART's noise
    targets: list[np.ndarray]  # those of `Targets`, from the labels on
    soft_labels: np.ndarray | None


class _Stream:
    def __init__(
        self, task: Task, model: ModelConfig, records: RecordSet, plan: FinetuningPlan
    ) -> None:
        settings, size, self._kind = plan.settings, plan.pace.batch_sizes[task.name], kind_of(task)
        self._name, self._model, self._layout = task.name, model, records.layout
        self._records, self._seed = records.train(task), settings.random_seed
        # A student's transfer set has soft labels, and no copies.
        skips_copies = plan.skip_copies and self._records.soft_labels is None
        self._rows = records.train_rows(task, skips_copies)
        self._order = Order(task.name, len(self._rows), size, self._seed)
        self._classes = self._kind.get_class_ids(self._records.labels)
        classes = self._classes[self._rows]
        if classes.any() and (temperature := settings.class_temperature) != 1:
            self._order = TemperedOrder(task.name, classes, size, self._seed, temperature)
        self._swaps = task.symmetric and settings.swap_pairs
        self._token_dropout = 0 if self._kind.per_token else plan.token_dropout
        counts = np.bincount(classes)
        self._class_weights = np.ones(len(counts), np.float32)
        if (settings.class_weights or task.class_weights) == "balanced":
            present = np.count_nonzero(counts)
            self._class_weights[:] = counts.sum() / (present * np.maximum(counts, 1))

    def draw(self, batches: np.ndarray, shards: int) -> _Examples:
        indices, steps = self._rows[self._order.batches(batches)[0]], len(batches)
        generators = [make_generator(self._seed, f"examples/{self._name}", n) for n in batches]
        size = len(indices) // steps

        def chances(*shape: int) -> np.ndarray:
            return np.concatenate([each.random((size, *shape)) for each in generators])

        def dealt(*arrays: np.ndarray) -> list[np.ndarray]:
            return [deal_to_shards(each, steps, shards) for each in arrays]

        noise_seeds = [each.integers(2**31, size=size, dtype=np.int32) for each in generators]
        features, labels = self._records.read(indices), self._records.labels[indices]
        if self._swaps:
            features = swapped(features, chances() < 0.5, self._layout)
        if self._token_dropout:
            chosen = chances(features.input_ids.shape[1]) < self._token_dropout
            features = without_tokens(features, chosen)
        features = add_task_prefix(features, self._model, self._name, self._layout)
        shares = [1 / self._kind.count_labels(each) for each in np.split(labels, steps)]
        weights = np.repeat(shares, size).astype(np.float32)
        soft = self._records.soft_labels
        return _Examples(
            dealt(*features, np.concatenate(noise_seeds)),
            dealt(labels, weights, self._class_weights[self._classes[indices]]),
            None if soft is None else dealt(soft[indices])[0],
        )


class FinetuningBatches:
    def __init__(
        self, records: RecordSet, model: ModelConfig, plan: FinetuningPlan, shards: int
    ) -> None:
        self._seed, self._shards = plan.settings.random_seed, shards
        self._streams = {task.name: _Stream(task, model, records, plan) for task in records.tasks}
        steps, tasks = plan.num_train_steps, len(self._streams)
        self._takes_part = np.ones((plan.most_steps, tasks), bool)
        if plan.pace.task_chances is not None:
            chances = list(plan.pace.task_chances.values())
            chosen = make_generator(self._seed, "tasks", 0).choice(
                tasks, plan.most_steps, p=chances
            )
            self._takes_part = chosen[:, None] == np.arange(tasks)
        self._batch_numbers = np.cumsum(self._takes_part, axis=0) - 1
        # Dropout's masks and a token's label go by its place in a row of the whole length.
        per_token = any(head.per_token for head in model.heads)
        is_tight = not (plan.compiles or model.has_dropout or per_token)
        self._rounding: Callable[[int], int] | None = None if is_tight else int
        if plan.compiles and steps:
            first = self(range(min(steps, _SAMPLED_STEPS)))
            sample = [len(each[0].packed.input_ids) for each in first]
            length = records.layout.max_seq_length
            self._rounding = row_rounding(model.encoder, steps * shards, length, sample)

    def __call__(self, steps: range) -> list[list[Batch]]:
        """Each step's global batch, in shards."""
        alike, found = defaultdict(list), dict[int, list[Batch]]()
        for step in steps:
            alike[self._takes_part[step].tobytes()].append(step)
        for some in alike.values():
            found |= zip(some, self._of_the_same_tasks(some), strict=True)
        return [found[step] for step in steps]

    def _of_the_same_tasks(self, steps: list[int]) -> list[list[Batch]]:
        drawn = {
            task: stream.draw(self._batch_numbers[steps, n], self._shards)
            for n, (task, stream) in enumerate(self._streams.items())
            if self._takes_part[steps[0], n]
        }
        inputs = zip(*(each.inputs for each in drawn.values()), strict=True)
        *features, noise_seeds = (np.concatenate(each, axis=1) for each in inputs)
        ends = np.cumsum([each.targets[0].shape[1] for each in drawn.values()])
        own = dict(zip(drawn, np.split(np.arange(ends[-1], dtype=np.int32), ends), strict=False))
        seeds = np.concatenate([dropout_seeds(self._seed, step, self._shards) for step in steps])
        soft = {t: each.soft_labels for t, each in drawn.items() if each.soft_labels is not None}
        shards = [
            Batch(
                packed,
                {t: Targets(own[t], *(v[n] for v in each.targets)) for t, each in drawn.items()},
                seeds[n],
                noise_seeds[n],
                {task: labels[n] for task, labels in soft.items()},
            )
            for n, packed in enumerate(pack_batches(Features(*features), self._rounding))
        ]
        return [shards[n : n + self._shards] for n in range(0, len(shards), self._shards)]


def swapped(features: Features, chosen: np.ndarray, layout: Layout) -> Features:
    """Makes `[CLS] b [SEP] a [SEP]` of the chosen examples. A single text stays as it is."""
    ids, mask, segments = features
    (a, b), gap = count_text_tokens(features, layout), layout.separators
    place = np.arange(ids.shape[1])
    moves = chosen[:, None] & (b > 0) & (place > 0) & (place <= a + gap + b)
    moved = np.select([place <= b, place <= b + gap], [place + a + gap, a + 1], place - b - gap)
    source = np.where(moves, moved, place)
    segments = np.where(moves & (layout.sep_id is None), place > b + 1, segments)
    return Features(np.take_along_axis(ids, source, axis=1), mask, segments.astype(mask.dtype))


def without_tokens(features: Features, chosen: np.ndarray) -> Features:
    """Leaves out the chosen tokens, and closes the gaps. [CLS] and [SEP] always stay."""
    place, total = np.arange(chosen.shape[1]), features.input_mask.sum(axis=1, keepdims=True)
    is_sep = features.input_ids == np.take_along_axis(features.input_ids, total - 1, axis=1)
    is_dropped = chosen & (place > 0) & ~is_sep & (place < total)
    source = np.argsort(is_dropped, axis=1, kind="stable")
    return Features(*(np.take_along_axis(each * ~is_dropped, source, axis=1) for each in features))


class PretrainingBatches:
    def __init__(
        self, records: RecordSet, model: ModelConfig, plan: PretrainingPlan, shards: int
    ) -> None:
        settings = plan.settings
        self._records, self._nsp = records.splits["train"], model.nsp
        self._seed, self._shards = settings.random_seed, shards
        self._orders = {
            task: Order(task, len(train), plan.pace.batch_sizes[task], self._seed)
            for task, train in self._records.items()
        }
        self._masked_share = max(train.masked_share for train in self._records.values())
        self._mask = None
        if settings.dynamic_masking and records.masking:
            self._mask = Masker(records.vocabulary, _fresh_masking(records.masking, settings))

    def __call__(self, steps: range) -> list[list[MaskedBatch]]:
        """Each step's global batch, in shards."""
        return list(map(self._of_step, steps))

    def _of_step(self, step: int) -> list[MaskedBatch]:
        drawn = [
            [deal_to_shards(a, 1, self._shards) for a in self._draw(t, step)] for t in self._records
        ]
        arrays, batches = [np.concatenate(each, axis=1) for each in zip(*drawn, strict=True)], []
        for seed, *own in zip(dropout_seeds(self._seed, step, self._shards), *arrays, strict=True):
            nsp = (own[6], own[7]) if self._nsp else None
            features, masks = Features(*own[:3]), Masks(*own[3:6])
            batches.append(masked_batch(features, masks, nsp, self._masked_share, seed))
        return batches

    def _draw(self, task: str, step: int) -> tuple[np.ndarray, ...]:
        indices, epochs = self._orders[task].batches([step])
        features, masks = self._records[task].read_masked(indices)
        if self._mask and epochs.any():
            rng = make_generator(self._seed, f"masks/{task}", step)
            fresh_features, fresh_masks = self._mask(unmask(features, masks), rng)
            for old, new in zip((*features, *masks), (*fresh_features, *fresh_masks), strict=True):
                old[epochs > 0] = new[epochs > 0]
        # The official loss: the weighted sum over the weights' sum, and the mean of NSP.
        weights = masks.masked_lm_weights
        masks = masks._replace(masked_lm_weights=weights / (weights.sum() + np.float32(1e-5)))
        loss_weights = np.full(len(indices), 1 / len(indices), np.float32)
        return *features, *masks, self._records[task].labels[indices], loss_weights


def _fresh_masking(stored: Masking, settings: PretrainSettings) -> Masking:
    given = {name: getattr(settings, name) for name in ("masked_lm_prob", "do_whole_word_mask")}
    return replace(stored, **{name: value for name, value in given.items() if value is not None})


def masked_batch(
    features: Features,
    masks: Masks,
    nsp: tuple[np.ndarray, np.ndarray] | None,
    masked_share: float,
    dropout_seed: np.int32,
) -> MaskedBatch:
    """The masks' weights are their loss weights. `nsp` has labels, and their loss weights."""
    packed = pack(*features)
    row_count, length = packed.input_ids.shape
    examples, slots = np.nonzero(masks.masked_lm_weights)
    positions, labels, loss_weights = (each[examples, slots] for each in masks)
    if nsp:
        real = np.flatnonzero(nsp[1])
        examples, positions = np.r_[examples, real], np.r_[positions, 0 * real]

    rows = packed.rows[examples]
    by_row = np.argsort(rows, kind="stable")
    columns = np.empty_like(rows)
    columns[by_row] = np.arange(len(rows)) - np.searchsorted(rows[by_row], rows[by_row])
    # Both sizes follow from the row count nearly always, so XLA compiles no more shapes for them.
    width = _round_up(columns.max(initial=0) + 1, max(1, length // 4))
    size = _round_up(math.ceil(1.02 * masked_share * row_count * length) + 1, 8)
    size += _round_up(max(0, len(labels) - size), max(8, size // 8))
    places = np.zeros((row_count, width), np.int32)
    places[rows, columns] = packed.starts[examples] + positions

    chosen = (rows * width + columns).astype(np.int32)
    mlm = chosen[: len(labels)], labels, loss_weights, np.ones_like(loss_weights)
    targets = {"mlm": Targets(*pad_examples(mlm, size))}
    if nsp:
        at_cls = np.zeros(len(packed.rows), np.int32)
        at_cls[real] = chosen[len(labels) :]
        targets["nsp"] = Targets(at_cls, *nsp, np.ones_like(nsp[1]))
    return MaskedBatch(packed, targets, dropout_seed, places)


def _round_up(number: int, step: int) -> int:
    return int(-(-number // step) * step)
