"""Pretraining records by the official recipe: masking, and a shuffle in fixed memory.

A record's texts are spans of the corpus. Those go to one scratch file, and from there each to a
random pile. A pile fits in memory, where it is shuffled. Only then are tokens read and masked.
"""

import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import get_args

import numpy as np

from tfbert.data.corpus import Corpus, Documents, count_room
from tfbert.data.manifest import Masking, PretrainingRecipe, SplitEntry, TaskEntry
from tfbert.data.pairing import Pairing, Spans, prepare_corpus
from tfbert.data.tfrecords import Masks, ShardWriter, serialize
from tfbert.io.console import progress
from tfbert.runtime.config import SPLITS
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.features import Features, Layout, head_lengths, kept_lengths, lay_out
from tfbert.runtime.pipeline import CORES, prefetch
from tfbert.runtime.tokenizer import CJK, Tokens
from tfbert.runtime.vocabulary import Vocabulary, is_wordpiece

_SHUFFLED_AT_ONCE = 100_000
_CHUNK_RECORDS = 1024
_SPANS = np.dtype((np.int64, len(get_args(Spans))))
# How Unigram and byte-level BPE write the space before a word, and the latter a line break or tab.
_WORD_STARTS = ("▁", "Ġ", "Ċ", "ĉ")
_PART_OF_A_WORD = re.compile(rf"(?![{CJK}])[^\x00-/:-@\[-`{{-\x7f\u2000-\u206f\u3000-\u303f]")


def write_pretraining_task(
    folder: Path,
    documents: Documents,
    vocabulary: Vocabulary,
    layout: Layout,
    recipe: PretrainingRecipe,
    seed: int,
) -> TaskEntry:
    name = documents.task.name
    mask = Masker(vocabulary, recipe.masking)
    _check_train(documents, recipe)
    corpus = prepare_corpus(documents.corpus, layout=layout, next_sentence=recipe.next_sentence)
    documents = replace(documents, corpus=corpus)
    folder.mkdir()

    def encode(work: tuple[np.ndarray, np.random.Generator]) -> tuple[list[bytes], int, int]:
        spans, rng = work
        features, cut = lay_out_spans(corpus, spans, vocabulary, layout, rng)
        features, masks = mask(features, rng)
        labels = {"next_sentence_labels": spans[:, -1]} if recipe.next_sentence else {}
        records = serialize(features._asdict() | masks._asdict() | labels)
        return records, int(cut.sum()), int(spans[:, -1].sum())

    entries = {}
    for split in SPLITS:
        rng = np.random.default_rng([seed, zlib.crc32(f"{name}/{split}".encode())])
        spool = corpus.tokens_file.with_name(split)
        count = _write_spans(spool, documents, split, layout, recipe, int(rng.integers(2**63)))
        shards, truncated, random_next = ShardWriter(folder, split, count), 0, 0
        # Each chunk has a generator of its own, so the threads' timing changes nothing.
        work = ((spans, rng.spawn(1)[0]) for spans in _shuffled(spool, count, rng))
        with progress(f"Writing {name} {split}", count) as advance:
            for records, cut, randoms in prefetch(encode, work, CORES):
                shards.write(records)
                truncated, random_next = truncated + cut, random_next + randoms
                advance(len(records), "")
        entries[split] = SplitEntry(
            documents.sources[split],
            count,
            truncated,
            leaked=0,
            shards=shards.checksums,
            documents=len(documents.splits[split]),
            random_next=random_next if recipe.next_sentence else None,
        )
    return TaskEntry(documents.task, 0, entries, corpus.warnings)


def _check_train(documents: Documents, recipe: PretrainingRecipe) -> None:
    source = documents.sources["train"]
    distinct = len(np.unique(documents.corpus.keys[documents.splits["train"]]))
    if distinct == 0:
        raise TfbertError(f"{source} gives no text to train on. Check the file and its column.")
    if distinct == 1 and recipe.next_sentence:
        raise TfbertError(
            f"{source} gives only one document to train on, and NSP draws its random sentences "
            "from another. Put a blank line between documents, or add --next_sentence false."
        )


def _write_spans(
    spool: Path,
    documents: Documents,
    split: str,
    layout: Layout,
    recipe: PretrainingRecipe,
    seed: int,
) -> int:
    corpus, chosen, others = documents.corpus, documents.splits[split], None
    if recipe.next_sentence:
        # A dev split of one document may borrow from train. Train never borrows.
        pools = (documents.splits[each] for each in (split, "train"))
        distinct = (pool[np.unique(corpus.keys[pool], return_index=True)[1]] for pool in pools)
        others = next(pool for pool in distinct if len(pool) > 1)
    pairing = Pairing(
        corpus,
        others=others,
        room=count_room(layout.max_seq_length, recipe.next_sentence),
        short_seq_prob=recipe.short_seq_prob,
        seed=seed,
    )
    passes = recipe.dupe_factor if split == "train" else 1
    with spool.open("wb") as file, progress(f"Pairing {split}", passes * len(chosen)) as advance:
        for _ in range(passes):
            for start in range(0, len(chosen), _CHUNK_RECORDS):
                some = chosen[start : start + _CHUNK_RECORDS].tolist()
                numbers = chain.from_iterable(chain.from_iterable(map(pairing.spans, some)))
                while len(block := np.fromiter(islice(numbers, 100_000), np.int64)):
                    file.write(block.tobytes())
                advance(len(some), "")
        return file.tell() // _SPANS.itemsize


def _shuffled(spool: Path, count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """The spans in a uniformly random order, a chunk at a time."""
    piles = [spool.with_suffix(f".{n}") for n in range(-(-count // _SHUFFLED_AT_ONCE))]
    with spool.open("rb") as file:
        while len(spans := np.fromfile(file, _SPANS, _SHUFFLED_AT_ONCE)):
            sizes = rng.multinomial(len(spans), np.full(len(piles), 1 / len(piles)))
            parts = np.split(rng.permutation(spans), np.cumsum(sizes)[:-1])
            for pile, part in zip(piles, parts, strict=True):
                with pile.open("ab") as pile_file:
                    pile_file.write(part.tobytes())
    for pile in piles:
        spans = rng.permutation(np.fromfile(pile, _SPANS))
        yield from (spans[n : n + _CHUNK_RECORDS] for n in range(0, len(spans), _CHUNK_RECORDS))


def lay_out_spans(
    corpus: Corpus,
    spans: np.ndarray,
    vocabulary: Vocabulary,
    layout: Layout,
    rng: np.random.Generator,
) -> tuple[Features, np.ndarray]:
    """Features for rows of `Spans`, with whether each was truncated."""
    starts, ends = spans[:, [0, 2]], spans[:, [1, 3]]
    lengths = ends - starts
    keep = np.stack(kept_lengths(lengths[:, 0], lengths[:, 1], layout), axis=1)
    if layout.truncation == "random":
        # Each token that has to go is taken from the front or the back, on a coin's toss.
        starts, heads = starts + rng.binomial(lengths - keep, 0.5), keep
    else:
        heads = head_lengths(keep, layout)
    tails = keep - heads
    # Only the tokens that stay are read.
    runs, sizes = np.stack([starts, ends - tails], -1), np.stack([heads, tails], -1)
    texts = [Tokens(corpus.read(runs[:, n], sizes[:, n]), np.int32(keep[:, n])) for n in (0, 1)]
    return lay_out(texts, vocabulary, layout)[0], (keep < lengths).any(axis=1)


class Masker:
    def __init__(self, vocabulary: Vocabulary, masking: Masking) -> None:
        if vocabulary.special.mask is None:
            raise TfbertError("The vocabulary has no [MASK], which MLM needs. Use the model's own.")
        self._special, self._masking = vocabulary.special, masking
        self._continues = _continues_a_word(vocabulary)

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


def _continues_a_word(vocabulary: Vocabulary) -> np.ndarray:
    """For each token. As in BERT, a punctuation mark or a Chinese character is a word itself."""
    tokens = vocabulary.tokens
    if vocabulary.spec is None or is_wordpiece(json.loads(vocabulary.spec)):
        return np.array([token.startswith("##") for token in tokens])
    return np.array(
        [not t.startswith(_WORD_STARTS) and bool(_PART_OF_A_WORD.match(t)) for t in tokens]
    )


def unmasked(features: Features, masks: Masks) -> Features:
    rows, slots = np.nonzero(masks.masked_lm_weights)
    ids = features.input_ids.copy()
    ids[rows, masks.masked_lm_positions[rows, slots]] = masks.masked_lm_ids[rows, slots]
    return features._replace(input_ids=ids)
