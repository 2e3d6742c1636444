"""Each task's documents for pretraining, tokenized and split."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tfbert.console import counted, progress, say, warn
from tfbert.datasets.corpus import read_sentences
from tfbert.datasets.rows import TaskRows
from tfbert.errors import TfbertError
from tfbert.records.corpus import Corpus, tokenize_corpus
from tfbert.settings.records import MakeRecordsSettings
from tfbert.tasks import SPLITS, Task
from tfbert.text.cleanup import cleaned
from tfbert.text.sentences import sentences, with_line_breaks
from tfbert.text.vocabulary import Vocabulary

# No fine-tuning records share the split of text files, so they need no test split.
_TEXT_DEV_SHARE = 0.05


@dataclass(frozen=True)
class Documents:
    task: Task
    corpus: Corpus
    splits: dict[str, np.ndarray]  # which of the corpus's documents each has
    sources: dict[str, str]  # the name of each split's file


def from_table(scratch: Path, rows: TaskRows, vocabulary: Vocabulary) -> Documents:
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
        warn(f"{task.name}: left out {counted(empty, 'text')} with no tokens.")
    own = {split: (rows.frame["split"] == split).to_numpy() for split in SPLITS}
    splits = {split: np.flatnonzero(own[split][corpus.numbers // width]) for split in SPLITS}
    return Documents(task, corpus, splits, {split: rows.source(split) for split in SPLITS})


def from_text_files(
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
    splits = {
        split: np.flatnonzero(chosen == n) for n, split in enumerate(("dev", "test", "train"))
    }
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
            say(f"{each.task.name}: left out {count} with a copy in dev or test.")
        result.append(replace(each, splits=each.splits | {"train": train[~is_copy]}))
    return result
