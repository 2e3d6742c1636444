"""The output of WikiExtractor, which turns a Wikipedia dump into plain text.

It writes files such as `AA/wiki_00`, which may be compressed. An article stands between `<doc>`
tags, or is one line of JSON. Its text has a paragraph on each line.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.sax.saxutils import unescape

from tfbert.data.tables.source import Source
from tfbert.runtime.errors import TfbertError

_OPENING_TAG = re.compile(r'<doc id="[^"]*" .*?title="(.*)">')
_CLOSING_TAG = "</doc>"
_JSON_START = re.compile(r'\{"(?:id|revid|url|title|text)": ')


@dataclass(frozen=True)
class Article:
    """One article, without its tags."""

    title: str
    paragraphs: list[str]  # the first may be the title again

    @property
    def is_empty(self) -> bool:
        """Whether it has only its title, as a redirect does."""
        return self.paragraphs in ([], [self.title])


def find_files(folder: Path, encoding: str) -> list[Path]:
    """Returns WikiExtractor's files in the folders within this one, at any depth."""
    files = sorted(filter(Path.is_file, folder.glob("[!.]*/**/wiki_[0-9]*")))
    lines = (line for path in files for line in Source(path).read_lines(encoding))
    return files if starts_with_article(lines) else []


def starts_with_article(lines: Iterable[str]) -> bool:
    """Tells whether the first line that is not blank starts one of WikiExtractor's articles."""
    for line in lines:
        if line.strip():
            return bool(_OPENING_TAG.match(line)) or _parse_json_article(line) is not None
    return False


def read_articles(path: Path, lines: Iterable[str]) -> Iterator[Article]:
    """Yields the articles in a file's lines, without their tags."""
    title = ""
    text: list[str] = []
    for number, line in enumerate(map(str.strip, lines), start=1):
        opening_tag = _OPENING_TAG.fullmatch(line)
        if opening_tag or line == _CLOSING_TAG:
            if text:
                yield _make_article(title, text)
            title = opening_tag[1] if opening_tag else ""
            text = []
        elif not title and _JSON_START.match(line):
            article = _parse_json_article(line)
            if article is None:
                raise TfbertError(
                    f"{path}, line {number} is no whole article in WikiExtractor's JSON. "
                    "Delete the line, or extract the dump again."
                )
            yield article
        elif line:
            text.append(line)
    if text:  # the file was cut short
        yield _make_article(title, text)


def _parse_json_article(line: str) -> Article | None:
    if not _JSON_START.match(line):
        return None
    try:
        fields: dict[str, Any] = json.loads(line)
    except (ValueError, RecursionError):
        return None
    if not all(isinstance(fields.get(key), str) for key in ("url", "title", "text")):
        return None
    return _make_article(fields["title"], fields["text"].split("\n"))


def _make_article(title: str, lines: Iterable[str]) -> Article:
    # WikiExtractor escapes the text's own &, < and >.
    paragraphs = [unescape(line) for line in map(str.strip, lines) if line]
    return Article(title=unescape(title), paragraphs=paragraphs)
