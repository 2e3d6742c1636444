"""fastText's lines, in which a word that starts with __label__ is a label."""

import re

from tfbert.tables.source import Source
from tfbert.tables.table import Rows, Table

_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")
# With a separator in it, the word is rather the first cells of a table without a header.
_PLAIN_LABEL = re.compile(r"(?<!\S)__label__[^\s,;|]+(?!\S)")


def is_fasttext(source: Source, encoding: str) -> bool:
    return bool(_PLAIN_LABEL.search(next(filter(str.strip, source.lines(encoding)), "")))


def read_fasttext(source: Source, encoding: str, text: str, label: str) -> Table:
    def rows() -> Rows:
        for number, line in enumerate(source.lines(encoding), 1):
            labels = list(dict.fromkeys(_LABEL.findall(line)))
            cells = [_LABEL.sub("", line).strip(), labels if labels[1:] else "".join(labels)]
            yield number, cells if line.strip() else ()

    return Table(source.path, "line", [text, label], rows)
