"""The documents to pretrain on: found, split, and tokenized into scratch files.

Only a few numbers for each document stay in memory. Text files are in Google's format: a sentence
a line, and a blank line between documents.
"""

import hashlib
import os
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from tfbert.data.splits import TaskRows
from tfbert.data.tables import has_table_name
from tfbert.data.tables.source import Source
from tfbert.io.console import progress, say, warn
from tfbert.io.files import matching
from tfbert.runtime.cells import Arrays
from tfbert.runtime.config import SPLITS, Clean, Task
from tfbert.runtime.errors import TfbertError, counted, listing
from tfbert.runtime.pipeline import UnknownTokens
from tfbert.runtime.tokenizer import cleaned, sentences, tokenizer_for
from tfbert.runtime.vocabulary import Vocabulary
from tfbert.settings.data import MakeRecordsSettings

_CHUNK_CHARACTERS = 200_000
_ID_BYTES = 4

# No fine-tuning records share the split of text files, so they need no test split.
_TEXT_DEV_SHARE = 0.05
_HTML_BREAK = re.compile(r"(?=</?(?:br|p|div|li|h[1-6])\b)", re.IGNORECASE)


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
    tokenize, unknown = tokenizer_for(vocabulary, clean), UnknownTokens(vocabulary)

    folder.mkdir()
    document_starts, numbers, keys = array("q"), array("q"), bytearray()
    digest, tokens_before, sentences_before = hashlib.blake2b(digest_size=8), 0, 0
    with (folder / "tokens").open("wb") as tokens, (folder / "starts").open("wb") as starts:
        starts.write(np.int64(0).tobytes())
        for chunk in _sentence_chunks(sentences):
            numbered, texts = zip(*chunk, strict=True)
            unknown.add([texts], [found := tokenize(texts)])
            ids, owners = found.ids, np.array(numbered)[found.lengths > 0]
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
    mapped = np.asarray(np.memmap(folder / "starts", np.int64, "r"))
    starts_at, given = np.array(document_starts), np.array(numbers)
    hashes = np.frombuffer(keys, np.int64)
    return Corpus(folder / "tokens", mapped, starts_at, given, hashes, tuple(unknown.warnings()))


def _sentence_chunks(sentences: Iterable[tuple[int, str]]) -> Iterator[list[tuple[int, str]]]:
    chunk, size = [], 0
    for each in sentences:
        chunk.append(each)
        size += len(each[1])
        if size >= _CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


@dataclass(frozen=True)
class Documents:
    task: Task
    corpus: Corpus
    splits: Arrays  # which of the corpus's documents each has
    sources: dict[str, str]  # the name of each split's file


def table_documents(scratch: Path, rows: TaskRows, vocabulary: Vocabulary) -> Documents:
    """Each text is a document, and so is each half of a pair."""
    task, width = rows.task, len(rows.task.text)

    def numbered() -> Iterator[tuple[int, str]]:
        with progress(f"Reading {task.name}", len(rows.frame)) as advance:
            for part, columns in rows.chunks():
                texts = [text for row in zip(*columns, strict=True) for text in row]
                if task.clean == "html":
                    texts = cleaned(list(map(with_line_breaks, texts)), task.clean)
                for number, text in enumerate(texts, part.index[0] * width):
                    yield from ((number, sentence) for sentence in sentences(text))
                advance(len(part), "")

    corpus = tokenize_corpus(scratch / task.name, numbered(), vocabulary, "none")
    if empty := len(rows.frame) * width - len(corpus.keys):
        warn(task.about(f"left out {counted(empty, 'text')} with no tokens."))
    in_split = {split: (rows.frame["split"] == split).to_numpy() for split in SPLITS}
    splits = {split: np.flatnonzero(in_split[split][corpus.numbers // width]) for split in SPLITS}
    sources = {split: rows.source(split).path.name for split in SPLITS}
    return Documents(task, corpus, splits, sources)


def with_line_breaks(html: str) -> str:
    """Marks where HTML starts a new line, before clean-up takes the tags away."""
    return _HTML_BREAK.sub("\n", html) if "<" in html else html


def text_file_documents(
    scratch: Path, files: Sequence[Path], settings: MakeRecordsSettings, vocabulary: Vocabulary
) -> Documents:
    task = Task("text", clean=settings.clean or "none")
    dev_share = _TEXT_DEV_SHARE if settings.dev_share is None else settings.dev_share
    shares = np.cumsum([dev_share, settings.test_share or 0])
    if shares[-1] >= 1:
        raise TfbertError("--dev_share and --test_share leave no train documents. Lower them.")
    say(f"Reading {counted(len(files), 'text file')}, with a sentence on each line.")
    lines = read_sentences(files, settings.encoding)
    corpus = tokenize_corpus(scratch / task.name, lines, vocabulary, task.clean)

    distinct, groups = np.unique(corpus.keys, return_inverse=True)
    ranks = np.random.default_rng(settings.random_seed).permutation(len(distinct))
    # Train keeps two documents, if there are two, as NSP needs them.
    ends = np.minimum(np.rint(shares * len(distinct)), len(distinct) - 2)
    chosen = np.searchsorted(ends, ranks, side="right")[groups]
    splits = {s: np.flatnonzero(chosen == n) for n, s in enumerate(("dev", "test", "train"))}
    source = files[0].name + (f" and {len(files) - 1:,} more" if files[1:] else "")
    return Documents(task, corpus, splits, dict.fromkeys(SPLITS, source))


def without_held_out(tasks: Sequence[Documents]) -> list[Documents]:
    """Takes out of train any copy of a dev or test text, whichever task holds that."""
    held_out = np.concatenate([t.corpus.keys[t.splits[s]] for t in tasks for s in ("dev", "test")])
    result = []
    for each in tasks:
        train = each.splits["train"]
        is_copy = np.isin(each.corpus.keys[train], held_out)
        if is_copy.any():
            count = counted(is_copy.sum(), "train text")
            say(each.task.about(f"left out {count} with a copy in dev or test."))
        result.append(replace(each, splits=each.splits | {"train": train[~is_copy]}))
    return result


def find_text_files(settings: MakeRecordsSettings) -> list[Path]:
    """The files that --data names, or none if the settings mean a table."""
    names_columns = settings.dataset or settings.text or settings.label or settings.columns
    if not settings.pretraining or not isinstance(settings.data, str | Path) or names_columns:
        return []
    data = Path(settings.data)
    if data.is_file() and has_table_name(data):
        return []
    if data.is_dir():
        files = sorted(filter(Path.is_file, data.glob("[!.]*")))
        if not files and any(data.glob("[!.]*/[!.]*")):  # a folder for each class
            return []
        if not files:
            raise TfbertError(f"{data} holds no files. Give --data a folder of text files.")
        if inner := [each.name for each in sorted(data.glob("[!.]*")) if each.is_dir()]:
            warn(
                f"{data}: left out {counted(len(inner), 'folder')} in it ({listing(inner, 4)}). "
                "For their files, give --data a pattern such as 'DIR/*/*.txt'."
            )
    else:
        files = matching(data, "--data")
    if tables := [path for path in files if has_table_name(path)]:
        raise TfbertError(
            f"{tables[0]} is a table. Give --data one table, or only text, as in 'DIR/*.txt'."
        )
    return files


def read_sentences(files: Sequence[Path], encoding: str) -> Iterator[tuple[int, str]]:
    """Each sentence, with a number for its document. A file's end is a document's too."""
    document = 0
    for path in files:
        for line in Source(path).lines(encoding):
            if sentence := line.strip():
                yield document, sentence
            else:
                document += 1
        document += 1
