"""The batches of pretraining: packed examples, with the targets of MLM and NSP."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tfbert.data.pretraining.masking import Masker, unmask
from tfbert.data.records.manifest import Masking
from tfbert.data.records.record_set import RecordSet
from tfbert.data.records.tfrecords import Masks
from tfbert.data.sampling import make_generator
from tfbert.models.packing import (
    Packed,
    deal_to_shards,
    pack_batches,
    pad_examples,
    round_row_count,
)
from tfbert.models.tensorflow_backend import has_gpu
from tfbert.runtime.layout import Features
from tfbert.runtime.model_config import ModelConfig
from tfbert.settings.pretrain import PretrainSettings
from tfbert.training.batches.batch import MaskedBatch, Targets, draw_dropout_seeds
from tfbert.training.batches.order import ShuffledOrder
from tfbert.training.plan import PretrainingPlan

NspTargets = tuple[np.ndarray, np.ndarray]  # each example's label, and its loss weight

_MLM_EPSILON = np.float32(1e-5)  # Google's, in the denominator of the MLM loss
_MLM_HEADROOM = 1.02  # room for the targets, as a multiple of those that full rows are due to have
_SAMPLED_STEPS = 32  # whose largest batch gives a GPU its one shape


class MaskedShape(NamedTuple):
    """The sizes in which batches of pretraining differ. XLA compiles each combination of them."""

    rows: int = 0
    places: int = 0  # in a row
    mlm_targets: int = 0


_NO_MIN_SHAPE = MaskedShape()


class _TaskExamples(NamedTuple):
    """One task's examples for one step."""

    features: Features
    masks: Masks  # whose weights are the loss weights
    nsp: NspTargets


class PretrainingBatches:
    """Makes the batches of any steps of a run. Every step has a batch from each task's texts."""

    def __init__(
        self, records: RecordSet, model: ModelConfig, plan: PretrainingPlan, shards: int
    ) -> None:
        self._records = records.splits["train"]
        self._has_nsp = model.nsp
        self._seed = plan.settings.random_seed
        self._shards = shards
        self._masked_share = max(train.masked_share for train in self._records.values())

        self._orders = {}
        for task, train in self._records.items():
            batch_size = plan.batching.batch_sizes[task]
            order = ShuffledOrder(task, len(train), batch_size=batch_size, seed=self._seed)
            self._orders[task] = order

        self._masker = None
        if plan.settings.dynamic_masking and records.masking:
            masking = _apply_masking_flags(records.masking, plan.settings)
            self._masker = Masker(records.vocabulary, masking)

        # On a GPU, some padding costs less than compiling more shapes does.
        self._min_shape = _NO_MIN_SHAPE
        if plan.uses_xla and has_gpu():
            self._min_shape = self._find_largest_shape(min(plan.num_train_steps, _SAMPLED_STEPS))

    def __call__(self, steps: range) -> list[list[MaskedBatch]]:
        """Returns the global batch of each step, as a list of its shards."""
        return [self._make_shards(step) for step in steps]

    def _find_largest_shape(self, steps: int) -> MaskedShape:
        """Returns the smallest shape that holds every batch of the first steps."""
        largest = _NO_MIN_SHAPE
        for step in range(steps):
            for batch in self._make_shards(step):
                rows, places = batch.places.shape
                shape = MaskedShape(rows, places, mlm_targets=len(batch.targets["mlm"].labels))
                largest = MaskedShape._make(map(max, largest, shape))
        return largest

    def _make_shards(self, step: int) -> list[MaskedBatch]:
        by_task = [self._draw(task, step) for task in self._records]
        features = self._deal([examples.features for examples in by_task])
        masks = self._deal([examples.masks for examples in by_task])
        nsp_labels, nsp_weights = self._deal([examples.nsp for examples in by_task])
        dropout_seeds = draw_dropout_seeds(self._seed, step, self._shards)

        batches = []
        for shard in range(self._shards):
            batch = build_masked_batch(
                features=Features._make(array[shard] for array in features),
                masks=Masks._make(array[shard] for array in masks),
                nsp=(nsp_labels[shard], nsp_weights[shard]) if self._has_nsp else None,
                masked_share=self._masked_share,
                dropout_seed=dropout_seeds[shard],
                min_shape=self._min_shape,
            )
            batches.append(batch)
        return batches

    def _draw(self, task: str, step: int) -> _TaskExamples:
        """Reads the task's examples for this step, and gives each target its loss weight."""
        records = self._records[task]
        indices, epochs = self._orders[task].select([step])
        features, masks = records.read_masked(indices)

        # Dynamic masking: the first epoch has the stored masks, and each later one has new masks.
        is_repeat = epochs > 0
        if self._masker and is_repeat.any():
            generator = make_generator(self._seed, f"masks/{task}", step)
            new_features, new_masks = self._masker(unmask(features, masks), generator)
            _copy_examples(new_features, into=features, is_copied=is_repeat)
            _copy_examples(new_masks, into=masks, is_copied=is_repeat)

        # Google's loss: for MLM, the weighted sum over the sum of the weights; for NSP, the mean.
        mlm_weights = masks.masked_lm_weights / (masks.masked_lm_weights.sum() + _MLM_EPSILON)
        nsp_weights = np.full(len(indices), 1 / len(indices), np.float32)
        return _TaskExamples(
            features=features,
            masks=masks._replace(masked_lm_weights=mlm_weights),
            nsp=(records.labels[indices], nsp_weights),
        )

    def _deal(self, by_task: Sequence[tuple[np.ndarray, ...]]) -> list[np.ndarray]:
        """Deals each task's examples out to the shards. Each result is (shards, examples, ...)."""
        fields = []
        for arrays in zip(*by_task, strict=True):
            dealt = [deal_to_shards(array, steps=1, shards=self._shards) for array in arrays]
            fields.append(np.concatenate(dealt, axis=1))
        return fields


def build_masked_batch(
    features: Features,
    masks: Masks,
    nsp: NspTargets | None,
    masked_share: float,
    dropout_seed: np.int32,
    min_shape: MaskedShape = _NO_MIN_SHAPE,
) -> MaskedBatch:
    """Packs the examples, and lists the tokens that the heads read: the masked ones, and [CLS].

    The weights of `masks` become the loss weights. `masked_share` is the share of all tokens in the
    records that are masked. The batch is padded to at least `min_shape`.
    """
    one_batch = Features._make(array[None] for array in features)
    [packed] = pack_batches(one_batch, lambda rows: max(round_row_count(rows), min_shape.rows))

    # An entry for each masked token.
    examples, slots = np.nonzero(masks.masked_lm_weights)
    positions = masks.masked_lm_positions[examples, slots]
    labels = masks.masked_lm_ids[examples, slots]
    loss_weights = masks.masked_lm_weights[examples, slots]
    num_masked = len(labels)

    # After those, an entry for the [CLS] of each example that is not padding.
    if nsp is not None:
        nsp_labels, nsp_weights = nsp
        real_examples = np.flatnonzero(nsp_weights)
        examples = np.concatenate([examples, real_examples])
        positions = np.concatenate([positions, np.zeros_like(real_examples)])
    places, place_indices = _arrange_by_row(packed, examples, positions, min_shape.places)

    mlm = Targets(
        examples=place_indices[:num_masked],
        labels=labels,
        loss_weights=loss_weights,
        class_weights=np.ones_like(loss_weights),
    )
    capacity = _choose_mlm_capacity(packed, num_masked, masked_share)
    capacity = max(capacity, min_shape.mlm_targets)
    targets = {"mlm": Targets._make(pad_examples(mlm, capacity))}
    if nsp is not None:
        cls_indices = np.zeros(len(packed.rows), np.int32)
        cls_indices[real_examples] = place_indices[num_masked:]
        targets["nsp"] = Targets(
            examples=cls_indices,
            labels=nsp_labels,
            loss_weights=nsp_weights,
            class_weights=np.ones_like(nsp_weights),
        )
    return MaskedBatch(packed=packed, targets=targets, dropout_seed=dropout_seed, places=places)


class _Arrangement(NamedTuple):
    """Some tokens of a packed batch, listed row by row."""

    places: np.ndarray  # (rows, width): the columns of each row's tokens, padded with zeros
    indices: np.ndarray  # (tokens,): where each token is in the flattened `places`


def _arrange_by_row(
    packed: Packed, examples: np.ndarray, positions: np.ndarray, min_width: int
) -> _Arrangement:
    """Lists tokens, each given by its example and its position in that, under their packed rows."""
    num_rows, length = packed.input_ids.shape
    rows = packed.rows[examples]

    # A token's slot is the count of earlier tokens in the same row.
    order = np.argsort(rows, kind="stable")
    sorted_rows = rows[order]
    first_of_row = np.searchsorted(sorted_rows, sorted_rows)
    slots = np.empty_like(rows)
    slots[order] = np.arange(len(rows)) - first_of_row

    # In steps of a quarter row, the width nearly never changes, so XLA compiles no more shapes.
    width = _round_up(slots.max(initial=0) + 1, multiple=max(1, length // 4))
    width = max(width, min_width)
    places = np.zeros((num_rows, width), np.int32)
    places[rows, slots] = packed.starts[examples] + positions
    return _Arrangement(places, indices=(rows * width + slots).astype(np.int32))


def _choose_mlm_capacity(packed: Packed, num_masked: int, masked_share: float) -> int:
    """Returns the count that the MLM targets are padded to.

    It nearly always follows from the row count, so XLA compiles no more shapes for it.
    """
    num_rows, length = packed.input_ids.shape
    expected = math.ceil(_MLM_HEADROOM * masked_share * num_rows * length) + 1
    capacity = _round_up(expected, multiple=8)
    overflow = max(0, num_masked - capacity)
    return capacity + _round_up(overflow, multiple=max(8, capacity // 8))


def _round_up(number: int, *, multiple: int) -> int:
    return math.ceil(number / multiple) * multiple


def _apply_masking_flags(stored: Masking, settings: PretrainSettings) -> Masking:
    """Returns the masking of the records, with any change that the flags of `pretrain` make."""
    masking = stored
    if settings.masked_lm_prob is not None:
        masking = replace(masking, masked_lm_prob=settings.masked_lm_prob)
    if settings.do_whole_word_mask is not None:
        masking = replace(masking, do_whole_word_mask=settings.do_whole_word_mask)
    return masking


def _copy_examples(
    arrays: tuple[np.ndarray, ...], *, into: tuple[np.ndarray, ...], is_copied: np.ndarray
) -> None:
    for source, destination in zip(arrays, into, strict=True):
        destination[is_copied] = source[is_copied]
