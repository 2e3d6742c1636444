"""The sentences of the text to pretrain on, each with the number of its document.

A text file has a blank line between documents. In Google's format each line is a sentence, and is
taken as it is. A file that has a paragraph on each line is split at sentence ends.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, pairwise
from pathlib import Path

from tfbert.data.pretraining import wikiextractor
from tfbert.data.tables.source import Source
from tfbert.io.console import say
from tfbert.runtime.choices import Clean
from tfbert.runtime.cleaning import clean_column
from tfbert.runtime.errors import counted
from tfbert.runtime.sentences import split_sentences

_HTML_BREAK = re.compile(r"(?=</?(?:br|p|div|li|h[1-6])\b)", re.IGNORECASE)
_SAMPLE_CHARACTERS = 100_000
# A line of Google's format often seems to hold two sentences, as "U.S. Army" does. Bytes measure
# a line's content more evenly across scripts than characters do.
_PARAGRAPH_SENTENCES = 3
_PARAGRAPH_BYTES = 200

# Its document's number, its text after any clean-up, and whether it was split from a longer text.
# A plain tuple is several times faster to make than a named one.
Sentence = tuple[int, str, bool]


def split_text(text: str, clean: Clean) -> list[str]:
    """Returns the sentences of a text, after its clean-up."""
    if clean == "html":
        [text] = clean_column([with_line_breaks(text)], clean)
    return split_sentences(text)


def with_line_breaks(html: str) -> str:
    """Marks where HTML starts a new line, before clean-up takes the tags away."""
    return _HTML_BREAK.sub("\n", html) if "<" in html else html


def read_sentences(files: Sequence[Path], encoding: str, clean: Clean) -> Iterator[Sentence]:
    """Yields the sentences of text files. A file's end is a document's end too."""
    documents = count()
    paragraph_files = 0
    empty_articles = 0
    for path in files:
        lines = Source(path).read_lines(encoding)
        sample = _take_sample(lines)
        lines = chain(sample, lines)
        if wikiextractor.starts_with_article(sample):
            paragraph_files += 1
            for article in wikiextractor.read_articles(path, lines):
                if article.is_empty:
                    empty_articles += 1
                else:
                    yield from _split_paragraphs(article.paragraphs, documents, clean)
        elif _holds_paragraphs(sample, clean):
            paragraph_files += 1
            if not _has_blank_line_within(sample):
                # Without blank lines, all would be one document, which NSP and dev cannot use.
                lines = chain.from_iterable((line, "") for line in lines)
            yield from _split_paragraphs(lines, documents, clean)
        else:
            yield from _take_lines(lines, documents, clean)
    if paragraph_files:
        say(f"Split the paragraphs of {counted(paragraph_files, 'file')} at sentence ends.")
    if empty_articles:
        say(f"Left out {counted(empty_articles, 'article')} with only a title.")


def _take_sample(lines: Iterator[str]) -> list[str]:
    sample = []
    size = 0
    for line in lines:
        sample.append(line)
        size += len(line)
        if size >= _SAMPLE_CHARACTERS:
            break
    return sample


def _has_blank_line_within(lines: Sequence[str]) -> bool:
    """Tells whether a blank line stands between two others. One at either end parts nothing."""
    filled = [number for number, line in enumerate(lines) if line.strip()]
    return any(after - before > 1 for before, after in pairwise(filled))


def _holds_paragraphs(lines: Sequence[str], clean: Clean) -> bool:
    """Tells whether most of the text stands in long lines of several sentences."""
    total_bytes = 0
    paragraph_bytes = 0
    for line in lines:
        size = len(line.encode())
        total_bytes += size
        if size > _PARAGRAPH_BYTES and len(split_text(line, clean)) >= _PARAGRAPH_SENTENCES:
            paragraph_bytes += size
    return paragraph_bytes > total_bytes / 2


def _split_paragraphs(
    lines: Iterable[str], documents: Iterator[int], clean: Clean
) -> Iterator[Sentence]:
    """Yields each line's sentences. The first line, and each blank one, starts a document."""
    document = next(documents)
    for line in lines:
        if not line.strip():
            document = next(documents)
        for sentence in split_text(line, clean):
            yield document, sentence, True


def _take_lines(lines: Iterable[str], documents: Iterator[int], clean: Clean) -> Iterator[Sentence]:
    """Yields each line as a sentence. The first line, and each blank one, starts a document."""
    document = next(documents)
    for line in map(str.strip, lines):
        if not line:
            document = next(documents)
        elif clean == "none":
            yield document, line, False
        else:
            yield document, clean_column([line], clean)[0], False
