"""Masks tokens for MLM, by the official recipe, a batch at a time."""

import json
import re

import numpy as np

from tfbert.data.records.manifest import Masking
from tfbert.data.records.tfrecords import Masks
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.layout import Features
from tfbert.runtime.tokenizer_json import is_wordpiece
from tfbert.runtime.vocabulary import Vocabulary
from tfbert.runtime.words import CJK

# How Unigram and byte-level BPE write the space before a word, and the latter a line break or tab.
_WORD_STARTS = ("▁", "Ġ", "Ċ", "ĉ")
# Any character but a space, a punctuation mark or a Chinese one.
_PART_OF_A_WORD = re.compile(rf"(?![{CJK}])[^\x00-/:-@\[-`{{-\x7f\u2000-\u206f\u3000-\u303f]")


class Masker:
    """Chooses the tokens that MLM predicts, and hides them."""

    def __init__(self, vocabulary: Vocabulary, masking: Masking) -> None:
        if vocabulary.special.mask is None:
            raise TfbertError("The vocabulary has no [MASK], which MLM needs. Use the model's own.")
        self._mask_id = vocabulary.special.mask
        self._special = vocabulary.special
        self._masking = masking
        self._continues_word = _mark_word_continuations(vocabulary)  # for each token id

    def __call__(self, features: Features, rng: np.random.Generator) -> tuple[Features, Masks]:
        """Returns the features with the chosen tokens hidden, and what MLM must predict."""
        ids = features.input_ids
        rows, positions = np.nonzero(self._choose_tokens(features, rng))
        true_ids = ids[rows, positions]

        # A chosen token's slot is its number among those of its record.
        slots = np.arange(len(rows)) - np.searchsorted(rows, rows)
        shape = (len(ids), self._masking.max_predictions_per_seq)
        masks = Masks(
            masked_lm_positions=np.zeros(shape, np.int32),
            masked_lm_ids=np.zeros(shape, np.int32),
            masked_lm_weights=np.zeros(shape, np.float32),
        )
        masks.masked_lm_positions[rows, slots] = positions
        masks.masked_lm_ids[rows, slots] = true_ids
        masks.masked_lm_weights[rows, slots] = 1

        # 80% become [MASK], 10% stay as they are, and 10% become a random token.
        draws = rng.random(len(rows))
        random_ids = rng.integers(len(self._continues_word), size=len(rows))
        masked_ids = ids.copy()
        masked_ids[rows, positions] = np.select(
            [draws < 0.8, draws < 0.9], [self._mask_id, true_ids], default=random_ids
        )
        return features._replace(input_ids=masked_ids), masks

    def _choose_tokens(self, features: Features, rng: np.random.Generator) -> np.ndarray:
        """Takes each record's words in a random order, and skips those that no longer fit.

        Without whole-word masking, each token is a word. The result has the shape of the ids.
        """
        ids = features.input_ids  # (records, length)
        masking = self._masking
        is_special = (ids == self._special.cls) | (ids == self._special.sep)
        is_text = (features.input_mask == 1) & ~is_special
        wanted = np.rint(features.input_mask.sum(axis=1, keepdims=True) * masking.masked_lm_prob)
        room = np.clip(wanted, 1, masking.max_predictions_per_seq).astype(np.int32)  # (records, 1)

        # A word is known by the place of its first token, counted through the whole batch. At any
        # other place, `word_sizes` is 0.
        places = np.arange(ids.size).reshape(ids.shape)
        if masking.do_whole_word_mask:
            joins_previous = self._continues_word[ids] & np.roll(is_text, 1, axis=1)
            word_of_token = np.maximum.accumulate(np.where(joins_previous, 0, places), axis=1)
            word_sizes = np.bincount(word_of_token[is_text], minlength=ids.size).astype(np.int32)
        else:
            word_of_token = places
            word_sizes = is_text.ravel().astype(np.int32)

        # Each round takes, in every record, the waiting words before the first that overflows.
        order = rng.permuted(places, axis=1)
        waiting_sizes = word_sizes[order]  # (records, length); 0 once a word is taken or skipped
        is_word_chosen = np.zeros(ids.size, bool)
        while True:
            waiting_sizes[waiting_sizes > room] = 0
            if not waiting_sizes.any():
                break
            running_sizes = np.cumsum(waiting_sizes, axis=1, dtype=np.int32)
            is_taken = (waiting_sizes > 0) & (running_sizes <= room)
            is_word_chosen[order[is_taken]] = True
            room -= np.where(is_taken, waiting_sizes, 0).sum(axis=1, keepdims=True, dtype=np.int32)
            waiting_sizes[is_taken] = 0
        return is_word_chosen[word_of_token] & is_text


def _mark_word_continuations(vocabulary: Vocabulary) -> np.ndarray:
    """Marks the tokens that continue a word.

    As in BERT, a punctuation mark or a Chinese character is a word by itself.
    """
    if vocabulary.spec is None or is_wordpiece(json.loads(vocabulary.spec)):
        return np.array([token.startswith("##") for token in vocabulary.tokens])
    return np.array(
        [
            not token.startswith(_WORD_STARTS) and bool(_PART_OF_A_WORD.match(token))
            for token in vocabulary.tokens
        ]
    )


def unmask(features: Features, masks: Masks) -> Features:
    """Returns the features with their true tokens put back, so that they can be masked anew."""
    rows, slots = np.nonzero(masks.masked_lm_weights)
    ids = features.input_ids.copy()
    ids[rows, masks.masked_lm_positions[rows, slots]] = masks.masked_lm_ids[rows, slots]
    return features._replace(input_ids=ids)
