"""Writes pretraining records by the official recipe, with a shuffle in fixed memory.

A record's texts are spans of the corpus. Those go to one scratch file, and from there each to a
random pile. A pile fits in memory, where it is shuffled. Only then are tokens read and masked.
"""

import math
import zlib
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO, NamedTuple, get_args

import numpy as np

from tfbert.data.pretraining.corpus import count_room
from tfbert.data.pretraining.documents import Documents
from tfbert.data.pretraining.masking import Masker
from tfbert.data.pretraining.pairing import Pairing, Spans, prepare_corpus
from tfbert.data.records.manifest import PretrainingRecipe, SplitEntry, TaskEntry
from tfbert.data.records.serialization import serialize
from tfbert.data.records.shards import ShardWriter
from tfbert.io.console import progress
from tfbert.runtime.choices import SPLITS
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.features import build_features
from tfbert.runtime.layout import Features, Layout
from tfbert.runtime.machine import CORES
from tfbert.runtime.threads import prefetch
from tfbert.runtime.tokenizer import Tokens
from tfbert.runtime.truncation import compute_head_lengths, compute_kept_lengths
from tfbert.runtime.vocabulary import Vocabulary

_PILE_RECORDS = 100_000  # on average
_CHUNK_RECORDS = 1024
_CHUNK_DOCUMENTS = 1024
_MAX_BUFFERED_NUMBERS = 100_000  # one document may have any number of spans
_SPANS_DTYPE = np.dtype((np.int64, len(get_args(Spans))))


class _SpanChunk(NamedTuple):
    """Some records that are still to be encoded."""

    spans: np.ndarray  # (records, 5), as in `Spans`
    rng: np.random.Generator  # the chunk's own, so that the threads' timing changes nothing


class _EncodedChunk(NamedTuple):
    records: list[bytes]
    truncated_count: int
    random_next_count: int


class PretrainingWriter:
    """Writes the records of one task's documents."""

    def __init__(
        self,
        documents: Documents,
        vocabulary: Vocabulary,
        layout: Layout,
        recipe: PretrainingRecipe,
    ) -> None:
        self._masker = Masker(vocabulary, recipe.masking)
        _check_train_documents(documents, recipe)
        self._documents = documents
        self._corpus = prepare_corpus(documents.corpus, layout, next_sentence=recipe.next_sentence)
        self._vocabulary = vocabulary
        self._layout = layout
        self._recipe = recipe

    def write(self, folder: Path, seed: int) -> TaskEntry:
        """Writes the shards of all splits into a new folder, and returns the manifest's entry."""
        folder.mkdir()
        return TaskEntry(
            task=self._documents.task,
            unlabelled_rows=0,
            splits={split: self._write_split(folder, split, seed) for split in SPLITS},
            warnings=self._corpus.warnings,
        )

    def _write_split(self, folder: Path, split: str, seed: int) -> SplitEntry:
        name = self._documents.task.name
        rng = np.random.default_rng([seed, zlib.crc32(f"{name}/{split}".encode())])
        spool = self._corpus.tokens_file.with_name(split)
        record_count = self._write_spans(spool, split, seed=int(rng.integers(2**63)))

        shuffled_spans = _shuffle_spans(spool, record_count, rng)
        chunks = (_SpanChunk(spans, rng.spawn(1)[0]) for spans in shuffled_spans)
        shards = ShardWriter(folder, split, record_count)
        truncated_count = 0
        random_next_count = 0
        with progress(f"Writing {name} {split}", record_count) as advance:
            for encoded in prefetch(self._encode, chunks, CORES):
                shards.write(encoded.records)
                truncated_count += encoded.truncated_count
                random_next_count += encoded.random_next_count
                advance(len(encoded.records), "")
        return SplitEntry(
            source=self._documents.sources[split],
            records=record_count,
            truncated=truncated_count,
            leaked=0,
            shards=shards.checksums,
            documents=len(self._documents.splits[split]),
            random_next=random_next_count if self._recipe.next_sentence else None,
        )

    def _write_spans(self, spool: Path, split: str, seed: int) -> int:
        """Draws the spans of a split's records into a scratch file, and returns their number."""
        recipe = self._recipe
        documents = self._documents.splits[split]
        pairing = Pairing(
            self._corpus,
            others=self._find_random_next_documents(split) if recipe.next_sentence else None,
            room=count_room(self._layout.max_seq_length, recipe.next_sentence),
            short_seq_prob=recipe.short_seq_prob,
            seed=seed,
        )
        passes = recipe.dupe_factor if split == "train" else 1
        with (
            spool.open("wb") as file,
            progress(f"Pairing {split}", passes * len(documents)) as advance,
        ):
            for _ in range(passes):
                for start in range(0, len(documents), _CHUNK_DOCUMENTS):
                    chunk = documents[start : start + _CHUNK_DOCUMENTS].tolist()
                    _append_spans(file, chain.from_iterable(map(pairing.spans, chunk)))
                    advance(len(chunk), "")
            return file.tell() // _SPANS_DTYPE.itemsize

    def _find_random_next_documents(self, split: str) -> np.ndarray:
        """Returns the distinct documents from which a split draws its random second texts."""
        documents = self._documents.find_distinct(split)
        if len(documents) > 1:
            return documents
        # A dev split of one document borrows from train. Train never needs to borrow.
        return self._documents.find_distinct("train")

    def _encode(self, chunk: _SpanChunk) -> _EncodedChunk:
        features, is_truncated = self._read_features(chunk)
        features, masks = self._masker(features, chunk.rng)
        is_random_next = chunk.spans[:, -1]
        arrays = features._asdict() | masks._asdict()
        if self._recipe.next_sentence:
            arrays["next_sentence_labels"] = is_random_next
        return _EncodedChunk(
            records=serialize(arrays),
            truncated_count=int(is_truncated.sum()),
            random_next_count=int(is_random_next.sum()),
        )

    def _read_features(self, chunk: _SpanChunk) -> tuple[Features, np.ndarray]:
        """Returns the features of a chunk's records, and whether each was truncated."""
        layout = self._layout
        # Each array has the shape (records, 2), for the texts A and B.
        starts = chunk.spans[:, [0, 2]]
        ends = chunk.spans[:, [1, 3]]
        lengths = ends - starts
        kept = np.stack(compute_kept_lengths(lengths[:, 0], lengths[:, 1], layout), axis=1)
        if layout.truncation == "random":
            # Each token that has to go is taken from the front or the back, on a coin's toss.
            starts = starts + chunk.rng.binomial(lengths - kept, 0.5)
            head_sizes = kept
        else:
            head_sizes = compute_head_lengths(kept, layout)
        tail_sizes = kept - head_sizes

        # Only the tokens that stay are read, in a run for each text's head and one for its tail.
        run_starts = np.stack([starts, ends - tail_sizes], axis=-1)  # (records, 2, 2)
        run_sizes = np.stack([head_sizes, tail_sizes], axis=-1)
        texts = []
        for text in (0, 1):
            ids = self._corpus.read(run_starts[:, text], run_sizes[:, text])
            texts.append(Tokens(ids, kept[:, text].astype(np.int32)))
        features = build_features(texts, self._vocabulary, layout)[0]
        return features, (kept < lengths).any(axis=1)


def _check_train_documents(documents: Documents, recipe: PretrainingRecipe) -> None:
    source = documents.sources["train"]
    distinct_count = len(documents.find_distinct("train"))
    if distinct_count == 0:
        raise TfbertError(f"{source} gives no text to train on. Check the file and its column.")
    if distinct_count == 1 and recipe.next_sentence:
        raise TfbertError(
            f"{source} gives only one document to train on, and NSP draws its random sentences "
            "from another. Put a blank line between documents, or add --next_sentence false."
        )


def _append_spans(file: BinaryIO, spans: Iterator[Spans]) -> None:
    numbers = chain.from_iterable(spans)
    while True:
        block = np.fromiter(islice(numbers, _MAX_BUFFERED_NUMBERS), np.int64)
        if len(block) == 0:
            return
        file.write(block.tobytes())


def _shuffle_spans(spool: Path, count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yields the spans in a scratch file in a uniformly random order, a chunk at a time."""
    pile_count = math.ceil(count / _PILE_RECORDS)
    piles = [spool.with_suffix(f".{number}") for number in range(pile_count)]
    with spool.open("rb") as file:
        for _ in range(0, count, _PILE_RECORDS):
            spans = np.fromfile(file, _SPANS_DTYPE, _PILE_RECORDS)
            sizes = rng.multinomial(len(spans), np.full(pile_count, 1 / pile_count))
            parts = np.split(rng.permutation(spans), np.cumsum(sizes)[:-1])
            for pile, part in zip(piles, parts, strict=True):
                with pile.open("ab") as pile_file:
                    pile_file.write(part.tobytes())
    for pile in piles:
        spans = rng.permutation(np.fromfile(pile, _SPANS_DTYPE))
        for start in range(0, len(spans), _CHUNK_RECORDS):
            yield spans[start : start + _CHUNK_RECORDS]
