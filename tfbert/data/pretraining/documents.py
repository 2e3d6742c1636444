"""The documents to pretrain on, from a table or from text files, each in its split."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tfbert.data.pretraining.corpus import Corpus, count_room, tokenize_corpus
from tfbert.data.pretraining.sentences import Sentence, read_sentences, split_text
from tfbert.data.splitting.task_rows import TaskRows
from tfbert.io.console import progress, say, warn
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.choices import SPLITS
from tfbert.runtime.errors import TfbertError, counted
from tfbert.runtime.task import Task
from tfbert.runtime.vocabulary import Vocabulary
from tfbert.settings.make_records import DEFAULT_MAX_SEQ_LENGTH, MakeRecordsSettings

# No fine-tuning records share the split of text files, so they need no test split.
_TEXT_DEV_SHARE = 0.05


@dataclass(frozen=True)
class Documents:
    """A task's tokenized corpus, and the split of each of its documents."""

    task: Task
    corpus: Corpus
    splits: Arrays  # the indices of each split's documents
    sources: dict[str, str]  # the name of each split's file

    def find_distinct(self, split: str) -> np.ndarray:
        """Returns the indices of a split's documents, with one for each set of duplicates."""
        documents = self.splits[split]
        _, first_indices = np.unique(self.corpus.keys[documents], return_index=True)
        return documents[first_indices]


def read_table_documents(scratch: Path, rows: TaskRows, vocabulary: Vocabulary) -> Documents:
    """Tokenizes a task's rows into `scratch`. Each text is a document, and so is half of a pair."""
    task = rows.task
    corpus = tokenize_corpus(scratch / task.name, _read_table_sentences(rows), vocabulary)
    empty_count = len(rows.frame) * len(task.text) - len(corpus.keys)
    if empty_count:
        warn(task.about(f"left out {counted(empty_count, 'text')} with no tokens."))

    row_of_document = corpus.numbers // len(task.text)
    splits = {}
    for split in SPLITS:
        is_row_in_split = (rows.frame["split"] == split).to_numpy()
        splits[split] = np.flatnonzero(is_row_in_split[row_of_document])
    sources = {split: rows.source(split).path.name for split in SPLITS}
    return Documents(task, corpus, splits=splits, sources=sources)


def _read_table_sentences(rows: TaskRows) -> Iterator[Sentence]:
    """Yields the sentences of all texts. The documents are numbered row by row."""
    task = rows.task
    with progress(f"Reading {task.name}", len(rows.frame)) as advance:
        for chunk, columns in rows.chunks():
            texts = [text for row in zip(*columns, strict=True) for text in row]
            first_number = chunk.index[0] * len(task.text)
            for number, text in enumerate(texts, start=first_number):
                for sentence in split_text(text, task.clean):
                    yield number, sentence, True
            advance(len(chunk), "")


def read_text_documents(
    scratch: Path, files: Sequence[Path], settings: MakeRecordsSettings, vocabulary: Vocabulary
) -> Documents:
    """Tokenizes text files into `scratch`, and splits their documents at random."""
    task = Task("text", clean=settings.clean or "none")
    dev_share = _TEXT_DEV_SHARE if settings.dev_share is None else settings.dev_share
    test_share = settings.test_share or 0
    if dev_share + test_share >= 1:
        raise TfbertError("--dev_share and --test_share leave no train documents. Lower them.")
    say(f"Reading {counted(len(files), 'text file')}.")
    corpus = tokenize_corpus(
        scratch / task.name,
        read_sentences(files, encoding=settings.encoding, clean=task.clean),
        vocabulary=vocabulary,
        room=count_room(settings.max_seq_length or DEFAULT_MAX_SEQ_LENGTH, settings.next_sentence),
    )
    splits = _split_documents(
        corpus, dev_share=dev_share, test_share=test_share, seed=settings.random_seed
    )
    source = files[0].name
    if len(files) > 1:
        source += f" and {len(files) - 1:,} more"
    return Documents(task, corpus, splits=splits, sources=dict.fromkeys(SPLITS, source))


def _split_documents(corpus: Corpus, dev_share: float, test_share: float, seed: int) -> Arrays:
    """Returns the indices of each split's documents. Duplicates stay in one split."""
    distinct_keys, groups = np.unique(corpus.keys, return_inverse=True)
    group_count = len(distinct_keys)
    ranks = np.random.default_rng(seed).permutation(group_count)[groups]
    # Train keeps two documents, if there are two, as NSP needs them.
    dev_end = min(round(dev_share * group_count), group_count - 2)
    test_end = min(round((dev_share + test_share) * group_count), group_count - 2)
    return {
        "dev": np.flatnonzero(ranks < dev_end),
        "test": np.flatnonzero((dev_end <= ranks) & (ranks < test_end)),
        "train": np.flatnonzero(test_end <= ranks),
    }


def remove_held_out_from_train(tasks: Sequence[Documents]) -> list[Documents]:
    """Takes out of train any duplicate of a dev or test text, whichever task holds that."""
    held_out_keys = np.concatenate(
        [
            documents.corpus.keys[documents.splits[split]]
            for documents in tasks
            for split in ("dev", "test")
        ]
    )
    result = []
    for documents in tasks:
        train = documents.splits["train"]
        is_leaked = np.isin(documents.corpus.keys[train], held_out_keys)
        if is_leaked.any():
            count = counted(is_leaked.sum(), "train text")
            say(documents.task.about(f"left out {count} with a duplicate in dev or test."))
        result.append(replace(documents, splits=documents.splits | {"train": train[~is_leaked]}))
    return result
