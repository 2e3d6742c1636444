"""The documents to pretrain on: found, split, and tokenized into scratch files.

Only a few numbers for each document stay in memory.
"""

import hashlib
import os
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from tfbert.data import wikiextractor
from tfbert.data.sentences import Sentence, read_sentences, split_text
from tfbert.data.splits import TaskRows
from tfbert.data.tables import has_table_name
from tfbert.io.console import progress, say, warn
from tfbert.io.files import matching
from tfbert.runtime.cells import Arrays
from tfbert.runtime.config import SPLITS, Task
from tfbert.runtime.errors import TfbertError, counted, listing
from tfbert.runtime.pipeline import UnknownTokens
from tfbert.runtime.tokenizer import Tokenizer, Tokens, sentences, tokenizer_for
from tfbert.runtime.vocabulary import Vocabulary
from tfbert.settings.data import MAX_SEQ_LENGTH, MakeRecordsSettings

_CHUNK_CHARACTERS = 200_000
_CHUNK_SENTENCES = 100_000
_ID_BYTES = 4
_KEY_BYTES = 8

# No fine-tuning records share the split of text files, so they need no test split.
_TEXT_DEV_SHARE = 0.05


@dataclass(frozen=True)
class Corpus:
    """Documents and sentences without tokens are not in it."""

    tokens_file: Path
    sentence_starts: np.ndarray  # in tokens, with the end of the last one; mapped from a file
    document_starts: np.ndarray  # in sentences, with the end of the last one
    numbers: np.ndarray  # that each document came with
    keys: np.ndarray  # a hash of each document's tokens
    is_split: np.ndarray  # whether each document's sentences were split from longer texts
    warnings: tuple[str, ...] = ()

    def read(self, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """These runs of tokens, end to end."""
        runs = (np.stack([sizes, starts], axis=-1)[sizes > 0] * _ID_BYTES).tolist()
        with self.tokens_file.open("rb") as file:
            read = partial(os.pread, file.fileno())
            return np.frombuffer(b"".join([read(*run) for run in runs]), np.int32)


def count_room(max_seq_length: int, next_sentence: bool) -> int:
    """Returns how many tokens of text fit in a record, beside [CLS] and each text's [SEP]."""
    return max_seq_length - (3 if next_sentence else 2)


@dataclass(frozen=True)
class _Chunk:
    """Some consecutive sentences. Each array has a value for each sentence."""

    tokens: Tokens
    documents: np.ndarray
    is_split: np.ndarray


def tokenize_corpus(
    folder: Path, sentences: Iterable[Sentence], vocabulary: Vocabulary, room: int | None = None
) -> Corpus:
    """Writes the tokens of sentences, which come in order, into a new folder.

    A whole line of more than `room` tokens is split at its sentence ends.
    """
    folder.mkdir()
    unknown = UnknownTokens(vocabulary)
    document_starts = array("q")
    numbers = array("q")
    keys = bytearray()
    is_split = bytearray()
    tokens_before = 0
    sentences_before = 0
    with (folder / "tokens").open("wb") as tokens, (folder / "starts").open("wb") as starts:
        starts.write(np.int64(0).tobytes())
        for chunk in _tokenize_chunks(sentences, tokenizer_for(vocabulary), unknown, room):
            ids, lengths = chunk.tokens
            bounds = np.concatenate([[0], np.cumsum(lengths)])
            tokens.write(ids.tobytes())
            starts.write((bounds[1:] + tokens_before).tobytes())

            firsts = np.flatnonzero(np.diff(chunk.documents, prepend=-1)).tolist()
            split_flags = chunk.is_split.tolist()
            for first, end in pairwise([*firsts, len(lengths)]):
                began_in_last_chunk = bool(numbers) and numbers[-1] == chunk.documents[first]
                if not began_in_last_chunk:
                    digest = hashlib.blake2b(digest_size=_KEY_BYTES)
                    document_starts.append(sentences_before + first)
                    numbers.append(chunk.documents[first])
                    keys += bytes(_KEY_BYTES)
                    is_split.append(False)
                digest.update(ids[bounds[first] : bounds[end]].data)
                keys[-_KEY_BYTES:] = digest.digest()
                is_split[-1] |= any(split_flags[first:end])
            tokens_before += len(ids)
            sentences_before += len(lengths)
    document_starts.append(sentences_before)
    return Corpus(
        tokens_file=folder / "tokens",
        sentence_starts=np.asarray(np.memmap(folder / "starts", np.int64, "r")),
        document_starts=np.array(document_starts),
        numbers=np.array(numbers),
        keys=np.frombuffer(keys, np.int64),
        is_split=np.frombuffer(is_split, bool),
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
        split = tokenize(sentences(texts[line]))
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


@dataclass(frozen=True)
class Documents:
    task: Task
    corpus: Corpus
    splits: Arrays  # which of the corpus's documents each has
    sources: dict[str, str]  # the name of each split's file


def table_documents(scratch: Path, rows: TaskRows, vocabulary: Vocabulary) -> Documents:
    """Each text is a document, and so is each half of a pair."""
    task, width = rows.task, len(rows.task.text)

    def numbered() -> Iterator[Sentence]:
        with progress(f"Reading {task.name}", len(rows.frame)) as advance:
            for part, columns in rows.chunks():
                texts = [text for row in zip(*columns, strict=True) for text in row]
                for number, text in enumerate(texts, part.index[0] * width):
                    for sentence in split_text(text, task.clean):
                        yield number, sentence, True
                advance(len(part), "")

    corpus = tokenize_corpus(scratch / task.name, numbered(), vocabulary)
    if empty := len(rows.frame) * width - len(corpus.keys):
        warn(task.about(f"left out {counted(empty, 'text')} with no tokens."))
    in_split = {split: (rows.frame["split"] == split).to_numpy() for split in SPLITS}
    splits = {split: np.flatnonzero(in_split[split][corpus.numbers // width]) for split in SPLITS}
    sources = {split: rows.source(split).path.name for split in SPLITS}
    return Documents(task, corpus, splits, sources)


def text_file_documents(
    scratch: Path, files: Sequence[Path], settings: MakeRecordsSettings, vocabulary: Vocabulary
) -> Documents:
    task = Task("text", clean=settings.clean or "none")
    dev_share = _TEXT_DEV_SHARE if settings.dev_share is None else settings.dev_share
    shares = np.cumsum([dev_share, settings.test_share or 0])
    if shares[-1] >= 1:
        raise TfbertError("--dev_share and --test_share leave no train documents. Lower them.")
    say(f"Reading {counted(len(files), 'text file')}.")
    corpus = tokenize_corpus(
        scratch / task.name,
        read_sentences(files, encoding=settings.encoding, clean=task.clean),
        vocabulary=vocabulary,
        room=count_room(settings.max_seq_length or MAX_SEQ_LENGTH, settings.next_sentence),
    )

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
    files = _find_in_folder(data, settings.encoding) if data.is_dir() else matching(data, "--data")
    tables = [path for path in files if has_table_name(path)]
    if tables:
        raise TfbertError(
            f"{tables[0]} is a table. Give --data one table, or only text, as in 'DIR/*.txt'."
        )
    return files


def _find_in_folder(folder: Path, encoding: str) -> list[Path]:
    """Returns a folder's own files and WikiExtractor's, or none if it holds class folders."""
    entries = sorted(folder.glob("[!.]*"))
    wiki_files = wikiextractor.find_files(folder, encoding)
    files = [entry for entry in entries if entry.is_file()] + wiki_files
    if not files and any(folder.glob("[!.]*/[!.]*")):
        return []
    if not files:
        raise TfbertError(f"{folder} holds no files. Give --data a folder of text files.")

    read_folders = {parent for path in wiki_files for parent in path.parents}
    read = read_folders.union(files)
    for inner in sorted(read_folders):
        if folder in inner.parents:
            entries += sorted(inner.glob("[!.]*"))
    unread = [entry for entry in entries if entry not in read]
    for noun, is_one in (("folder", Path.is_dir), ("file", Path.is_file)):
        names = [entry.relative_to(folder) for entry in unread if is_one(entry)]
        if names:
            warn(
                f"{folder}: left out {counted(len(names), noun)} in it ({listing(names, 4)}). "
                "To read more, give --data a pattern such as 'DIR/*/*.txt'."
            )
    return files
