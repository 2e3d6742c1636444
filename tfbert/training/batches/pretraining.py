"""Pretraining batches. Each is a function of the seed and its step."""

import math
from dataclasses import replace

import numpy as np

from tfbert.configs.model import ModelConfig
from tfbert.records.masking import Masker, Masking, Masks, unmasked
from tfbert.records.record_set import RecordSet
from tfbert.settings.training import PretrainSettings
from tfbert.text.features import Features
from tfbert.text.packing import pack, pad_examples, shard
from tfbert.training.batches.batch import MaskedBatch, Targets
from tfbert.training.batches.order import Order, dropout_seeds, generator
from tfbert.training.plan import TrainingPlan


class PretrainingBatches:
    def __init__(
        self,
        records: RecordSet,
        model: ModelConfig,
        plan: TrainingPlan,
        settings: PretrainSettings,
        shards: int,
    ) -> None:
        self._records, self._nsp = records.splits["train"], model.nsp
        self._seed, self._shards = settings.random_seed, shards
        self._orders = {
            task: Order(task, len(own), plan.batch_sizes[task], self._seed)
            for task, own in self._records.items()
        }
        self._masked_share = max(own.masked_share for own in self._records.values())
        self._mask = None
        if settings.dynamic_masking and records.masking:
            self._mask = Masker(records.vocabulary, _fresh_masking(records.masking, settings))

    def __call__(self, step: int) -> list[MaskedBatch]:
        """The step's global batch, in shards."""
        drawn, batches = [self._draw(task, step) for task in self._records], []
        for index, seed in enumerate(dropout_seeds(self._seed, step, self._shards)):
            own = (shard(arrays, index, self._shards) for arrays in drawn)
            joined = list(map(np.concatenate, zip(*own, strict=True)))
            nsp = (joined[6], joined[7]) if self._nsp else None
            features, masks = Features(*joined[:3]), Masks(*joined[3:6])
            batches.append(masked_batch(features, masks, nsp, self._masked_share, seed))
        return batches

    def _draw(self, task: str, step: int) -> tuple[np.ndarray, ...]:
        indices, epochs = self._orders[task].batch(step)
        features, masks = self._records[task].read_masked(indices)
        if self._mask and epochs.any():
            rng = generator(self._seed, f"masks/{task}", step)
            fresh_features, fresh_masks = self._mask(unmasked(features, masks), rng)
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
