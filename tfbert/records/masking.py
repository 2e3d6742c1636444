"""The official masking, on a batch of records at a time."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfbert.errors import TfbertError
from tfbert.text.features import Features
from tfbert.text.subwords import continues_a_word
from tfbert.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class Masking:
    max_predictions_per_seq: int
    masked_lm_prob: float = 0.15
    do_whole_word_mask: bool = False


class Masks(NamedTuple):
    """The official features, each of shape (examples, max_predictions_per_seq)."""

    masked_lm_positions: np.ndarray
    masked_lm_ids: np.ndarray
    masked_lm_weights: np.ndarray


class Masker:
    def __init__(self, vocabulary: Vocabulary, masking: Masking) -> None:
        if vocabulary.special.mask is None:
            raise TfbertError("The vocabulary has no [MASK], which MLM needs. Use the model's own.")
        self._special, self._masking = vocabulary.special, masking
        self._continues = continues_a_word(vocabulary)

    def __call__(self, features: Features, rng: np.random.Generator) -> tuple[Features, Masks]:
        ids = features.input_ids
        rows, positions = np.nonzero(self._choose(features, rng))
        slots = np.arange(len(rows)) - np.searchsorted(rows, rows)
        shape = len(ids), self._masking.max_predictions_per_seq
        masks = Masks(*(np.zeros(shape, dtype) for dtype in (np.int32, np.int32, np.float32)))
        for array, values in zip(masks, (positions, ids[rows, positions], 1), strict=True):
            array[rows, slots] = values

        chance, shown = rng.random(len(rows)), ids.copy()
        shown[rows, positions] = np.select(
            [chance < 0.8, chance < 0.9],
            [self._special.mask or 0, ids[rows, positions]],
            rng.integers(len(self._continues), size=len(rows)),
        )
        return features._replace(input_ids=shown), masks

    def _choose(self, features: Features, rng: np.random.Generator) -> np.ndarray:
        """Takes each record's words in a random order, passing over those that no longer fit."""
        ids, masking = features.input_ids, self._masking
        is_text = (features.input_mask == 1) & (ids != self._special.cls)
        is_text &= ids != self._special.sep
        wanted = np.rint(features.input_mask.sum(axis=1, keepdims=True) * masking.masked_lm_prob)
        room = np.clip(wanted, 1, masking.max_predictions_per_seq).astype(np.int32)

        # A word is known by the place of its first piece, counted through the whole batch.
        places = np.arange(ids.size).reshape(ids.shape)
        words, sizes = places, is_text.ravel().astype(np.int32)
        if masking.do_whole_word_mask:
            joins = self._continues[ids] & np.roll(is_text, 1, axis=1)
            words = np.maximum.accumulate(np.where(joins, 0, places), axis=1)
            sizes = np.bincount(words[is_text], minlength=ids.size).astype(np.int32)

        order = rng.permuted(places, axis=1)
        waiting, taken = sizes[order], np.zeros(ids.size, bool)
        while (fitting := waiting * (waiting <= room)).any():
            takes = (fitting > 0) & (np.cumsum(fitting, axis=1, dtype=np.int32) <= room)
            taken[order[takes]] = True
            room = room - (fitting * takes).sum(axis=1, keepdims=True, dtype=np.int32)
            waiting = fitting * ~takes
        return taken[words] & is_text


def unmasked(features: Features, masks: Masks) -> Features:
    rows, slots = np.nonzero(masks.masked_lm_weights)
    ids = features.input_ids.copy()
    ids[rows, masks.masked_lm_positions[rows, slots]] = masks.masked_lm_ids[rows, slots]
    return features._replace(input_ids=ids)
