"""A corpus as token ids in scratch files. Only a few numbers for each document stay in memory."""

import hashlib
import os
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from tfbert.settings.choices import Clean
from tfbert.text.coverage import UnknownTokens
from tfbert.text.graph.wordpiece import fast_tokenizer
from tfbert.text.tokenizer import Tokens
from tfbert.text.vocabulary import Vocabulary
from tfbert.threads import CORES, prefetch

_CHUNK_CHARACTERS = 200_000
_ID_BYTES = 4


@dataclass(frozen=True)
class Corpus:
    """Documents and sentences without tokens are not in it."""

    tokens_file: Path
    sentence_starts: np.ndarray  # in tokens, with the end of the last one; mapped from a file
    document_starts: np.ndarray  # in sentences, with the end of the last one
    numbers: np.ndarray  # that each document came with
    keys: np.ndarray  # a hash of each document's tokens
    warnings: tuple[str, ...] = ()

    def read(self, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """These runs of tokens, end to end."""
        runs = (np.stack([sizes, starts], axis=-1)[sizes > 0] * _ID_BYTES).tolist()
        with self.tokens_file.open("rb") as file:
            read = partial(os.pread, file.fileno())
            return np.frombuffer(b"".join([read(*run) for run in runs]), np.int32)


def tokenize_corpus(
    folder: Path, sentences: Iterable[tuple[int, str]], vocabulary: Vocabulary, clean: Clean
) -> Corpus:
    """`sentences` come in order, each with a number for its document."""
    tokenize, unknown = fast_tokenizer(vocabulary, clean), UnknownTokens(vocabulary)

    def encode(chunk: list[tuple[int, str]]) -> tuple[np.ndarray, Sequence[str], Tokens]:
        owners, texts = zip(*chunk, strict=True)
        return np.array(owners), texts, tokenize(texts)

    folder.mkdir()
    document_starts, numbers, keys = array("q"), array("q"), bytearray()
    digest, tokens_before, sentences_before = hashlib.blake2b(digest_size=8), 0, 0
    with (folder / "tokens").open("wb") as tokens, (folder / "starts").open("wb") as starts:
        starts.write(np.int64(0).tobytes())
        for numbered, texts, found in prefetch(encode, _chunks(sentences), CORES):
            unknown.add([texts], [found])
            ids, owners = found.ids, numbered[found.lengths > 0]
            lengths = found.lengths[found.lengths > 0]
            bounds = np.concatenate([[0], np.cumsum(lengths)])
            tokens.write(ids.tobytes())
            starts.write((bounds[1:] + tokens_before).tobytes())
            firsts = np.flatnonzero(np.diff(owners, prepend=-1)).tolist()
            for first, end in zip(firsts, [*firsts[1:], len(owners)], strict=False):
                if not numbers or numbers[-1] != owners[first]:  # else it began in the last chunk
                    digest = hashlib.blake2b(digest_size=8)
                    document_starts.append(sentences_before + first)
                    numbers.append(owners[first])
                    keys += bytes(8)
                digest.update(ids[bounds[first] : bounds[end]].data)
                keys[-8:] = digest.digest()
            tokens_before += len(ids)
            sentences_before += len(lengths)
    document_starts.append(sentences_before)
    return Corpus(
        folder / "tokens",
        np.asarray(np.memmap(folder / "starts", np.int64, "r")),
        np.frombuffer(document_starts, np.int64),
        np.frombuffer(numbers, np.int64),
        np.frombuffer(keys, np.int64),
        tuple(unknown.warnings()),
    )


def _chunks(sentences: Iterable[tuple[int, str]]) -> Iterator[list[tuple[int, str]]]:
    chunk, size = [], 0
    for each in sentences:
        chunk.append(each)
        size += len(each[1])
        if size >= _CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
