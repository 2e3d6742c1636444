"""Writing a task's pretraining records, shuffled across shards, in a fixed amount of memory.

Spans go to one scratch file, and from there each to a random pile. A pile fits in memory,
where it is shuffled. Only then are their tokens read and masked.
"""

import zlib
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import get_args

import numpy as np

from tfbert.console import progress
from tfbert.errors import TfbertError
from tfbert.records.documents import Documents
from tfbert.records.manifest import PretrainingRecipe, SplitEntry, TaskEntry
from tfbert.records.masking import Masker
from tfbert.records.pairing import Pairing, Spans, lay_out_spans
from tfbert.records.serializing import serialize
from tfbert.records.shards import ShardWriter
from tfbert.tasks import SPLITS
from tfbert.text.features import Layout
from tfbert.text.vocabulary import Vocabulary
from tfbert.threads import CORES, prefetch

_SHUFFLED_AT_ONCE = 100_000
_CHUNK_RECORDS = 1024
_SPANS = np.dtype((np.int64, len(get_args(Spans))))


def write_pretraining_task(
    folder: Path,
    documents: Documents,
    vocabulary: Vocabulary,
    layout: Layout,
    recipe: PretrainingRecipe,
    seed: int,
) -> TaskEntry:
    corpus, name, mask = documents.corpus, documents.task.name, Masker(vocabulary, recipe.masking)
    _check_train(documents, recipe)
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
    corpus, own, others = documents.corpus, documents.splits[split], None
    if recipe.next_sentence:
        # A dev split of one document may borrow from train. Train never borrows.
        pools = (documents.splits[each] for each in (split, "train"))
        distinct = (pool[np.unique(corpus.keys[pool], return_index=True)[1]] for pool in pools)
        others = next(pool for pool in distinct if len(pool) > 1)
    pairing = Pairing(corpus, others, layout.max_seq_length, recipe.short_seq_prob, seed)
    passes = recipe.dupe_factor if split == "train" else 1
    with spool.open("wb") as file, progress(f"Pairing {split}", passes * len(own)) as advance:
        for _ in range(passes):
            for start in range(0, len(own), _CHUNK_RECORDS):
                some = own[start : start + _CHUNK_RECORDS].tolist()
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
