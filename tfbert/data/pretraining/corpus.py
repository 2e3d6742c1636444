"""A corpus to pretrain on, tokenized into scratch files.

Only a few numbers for each document stay in memory.
"""

import hashlib
import os
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from tfbert.data.pretraining.sentences import Sentence
from tfbert.runtime.sentences import split_sentences
from tfbert.runtime.tokenizer import Tokenizer, Tokens, build_tokenizer
from tfbert.runtime.unknown_tokens import UnknownTokens
from tfbert.runtime.vocabulary import Vocabulary

_CHUNK_CHARACTERS = 200_000
_CHUNK_SENTENCES = 100_000
_ID_BYTES = 4
_KEY_BYTES = 8


@dataclass(frozen=True)
class Corpus:
    """Tokenized documents. It lacks the documents and the sentences that have no tokens."""

    tokens_file: Path
    sentence_starts: np.ndarray  # in tokens, with the end of the last one; mapped from a file
    document_starts: np.ndarray  # in sentences, with the end of the last one
    numbers: np.ndarray  # that each document came with
    keys: np.ndarray  # a hash of each document's tokens
    is_split: np.ndarray  # whether each document's sentences were split from longer texts
    warnings: tuple[str, ...] = ()

    def read(self, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Reads runs of tokens, and returns their ids end to end."""
        runs = np.stack([sizes, starts], axis=-1)[sizes > 0]
        byte_runs = (runs * _ID_BYTES).tolist()
        with self.tokens_file.open("rb") as file:
            descriptor = file.fileno()
            parts = [os.pread(descriptor, size, offset) for size, offset in byte_runs]
        return np.frombuffer(b"".join(parts), np.int32)


def count_room(max_seq_length: int, next_sentence: bool) -> int:
    """Returns how many tokens of text fit in a record, beside [CLS] and each text's [SEP]."""
    return max_seq_length - (3 if next_sentence else 2)


@dataclass(frozen=True)
class _Chunk:
    """Some consecutive sentences. Each array has a value for each sentence."""

    tokens: Tokens
    documents: np.ndarray
    is_split: np.ndarray


class _DocumentIndex:
    """Gathers the facts that `Corpus` has of each document, while the chunks go by."""

    def __init__(self) -> None:
        self.first_sentences = array("q")
        self.numbers = array("q")
        self.keys = bytearray()
        self.is_split = bytearray()
        self.sentence_count = 0
        self._digest = hashlib.blake2b(digest_size=_KEY_BYTES)  # of the latest document

    def add(self, chunk: _Chunk) -> None:
        ids, lengths = chunk.tokens
        bounds = np.concatenate([[0], np.cumsum(lengths)])
        is_split = chunk.is_split.tolist()
        first_sentences = np.flatnonzero(np.diff(chunk.documents, prepend=-1)).tolist()
        for first, end in pairwise([*first_sentences, len(lengths)]):
            began_in_last_chunk = bool(self.numbers) and self.numbers[-1] == chunk.documents[first]
            if not began_in_last_chunk:
                self._start_document(chunk.documents[first], self.sentence_count + first)
            self._digest.update(ids[bounds[first] : bounds[end]].data)
            self.keys[-_KEY_BYTES:] = self._digest.digest()
            self.is_split[-1] |= any(is_split[first:end])
        self.sentence_count += len(lengths)

    def _start_document(self, number: int, first_sentence: int) -> None:
        self._digest = hashlib.blake2b(digest_size=_KEY_BYTES)
        self.first_sentences.append(first_sentence)
        self.numbers.append(number)
        self.keys += bytes(_KEY_BYTES)
        self.is_split.append(False)


def tokenize_corpus(
    folder: Path, sentences: Iterable[Sentence], vocabulary: Vocabulary, room: int | None = None
) -> Corpus:
    """Writes the tokens of sentences, which come in order, into a new folder.

    A whole line of more than `room` tokens is split at its sentence ends.
    """
    folder.mkdir()
    tokenizer = build_tokenizer(vocabulary)
    unknown = UnknownTokens(vocabulary)
    index = _DocumentIndex()
    token_count = 0
    with (folder / "tokens").open("wb") as tokens, (folder / "starts").open("wb") as starts:
        starts.write(np.int64(0).tobytes())
        for chunk in _tokenize_chunks(sentences, tokenizer, unknown=unknown, room=room):
            sentence_ends = token_count + np.cumsum(chunk.tokens.lengths, dtype=np.int64)
            tokens.write(chunk.tokens.ids.tobytes())
            starts.write(sentence_ends.tobytes())
            token_count += len(chunk.tokens.ids)
            index.add(chunk)
    return Corpus(
        tokens_file=folder / "tokens",
        sentence_starts=np.asarray(np.memmap(folder / "starts", np.int64, "r")),
        document_starts=np.append(index.first_sentences, index.sentence_count),
        numbers=np.array(index.numbers),
        keys=np.frombuffer(index.keys, np.int64),
        is_split=np.frombuffer(index.is_split, bool),
        warnings=tuple(unknown.warnings()),
    )


def _tokenize_chunks(
    sentences: Iterable[Sentence], tokenize: Tokenizer, unknown: UnknownTokens, room: int | None
) -> Iterator[_Chunk]:
    """Yields the sentences that have tokens, and counts the unknown tokens in `unknown`."""
    for batch in _batch_sentences(sentences):
        documents, texts, is_split = zip(*batch, strict=True)
        chunk = _Chunk(tokenize(texts), documents=np.array(documents), is_split=np.array(is_split))
        unknown.add([texts], [chunk.tokens])
        if room is not None:
            chunk = _split_long_lines(chunk, texts=texts, tokenize=tokenize, room=room)
        has_tokens = chunk.tokens.lengths > 0
        yield _Chunk(
            Tokens(chunk.tokens.ids, chunk.tokens.lengths[has_tokens]),
            documents=chunk.documents[has_tokens],
            is_split=chunk.is_split[has_tokens],
        )


def _batch_sentences(sentences: Iterable[Sentence]) -> Iterator[list[Sentence]]:
    batch = []
    size = 0
    for sentence in sentences:
        batch.append(sentence)
        size += len(sentence[1])
        if size >= _CHUNK_CHARACTERS:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch


def _split_long_lines(
    chunk: _Chunk, texts: Sequence[str], tokenize: Tokenizer, room: int
) -> _Chunk:
    """Replaces each whole line that no record could hold by its sentences."""
    ids, lengths = chunk.tokens
    is_long = (lengths > room) & ~chunk.is_split
    bounds = np.concatenate([[0], np.cumsum(lengths)])
    sentence_counts = np.ones(len(lengths), int)
    id_parts = []
    length_parts = []
    done = 0
    for line in np.flatnonzero(is_long).tolist():
        split = tokenize(split_sentences(texts[line]))
        id_parts += [ids[bounds[done] : bounds[line]], split.ids]
        length_parts += [lengths[done:line], split.lengths]
        sentence_counts[line] = len(split.lengths)
        done = line + 1
    id_parts.append(ids[bounds[done] :])
    length_parts.append(lengths[done:])
    return _Chunk(
        Tokens(np.concatenate(id_parts), np.concatenate(length_parts)),
        documents=np.repeat(chunk.documents, sentence_counts),
        is_split=np.repeat(chunk.is_split | is_long, sentence_counts),
    )


def cut_long_sentences(corpus: Corpus, longest: int) -> Corpus:
    """Cuts the split documents' sentences of over `longest` tokens into parts of even length."""
    if not corpus.is_split.any():
        return corpus
    path = corpus.tokens_file.with_name("cut_starts")
    with path.open("wb") as file:
        for first in range(0, len(corpus.sentence_starts) - 1, _CHUNK_SENTENCES):
            starts = corpus.sentence_starts[first : first + _CHUNK_SENTENCES + 1]
            lengths = np.diff(starts)
            indices = first + np.arange(len(lengths))
            documents = np.searchsorted(corpus.document_starts, indices, side="right") - 1
            part_counts = np.where(corpus.is_split[documents], np.ceil(lengths / longest), 1)
            part_counts = part_counts.astype(int)

            # Each of these has a value for each part.
            sentence = np.repeat(np.arange(len(lengths)), part_counts)
            part = np.arange(len(sentence)) - np.searchsorted(sentence, sentence)
            part_starts = starts[sentence] + part * lengths[sentence] // part_counts[sentence]
            file.write(part_starts.tobytes())
        file.write(corpus.sentence_starts[-1:].tobytes())
    sentence_starts = np.asarray(np.memmap(path, np.int64, "r"))
    first_tokens = corpus.sentence_starts[corpus.document_starts]
    document_starts = np.searchsorted(sentence_starts, first_tokens)
    return replace(corpus, sentence_starts=sentence_starts, document_starts=document_starts)
