"""Reads fastText's format: a text on each line, among words such as `__label__good`."""

import re

from tfbert.data.tables.source import Source
from tfbert.data.tables.table import Rows, Table

_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")
# With a separator in it, the word is more likely the first cells of a table without a header.
_LABEL_WITHOUT_SEPARATOR = re.compile(r"(?<!\S)__label__[^\s,;|]+(?!\S)")
_DOCCANO_COMMENT = " __comment__"


def is_fasttext(source: Source, encoding: str) -> bool:
    """Tells whether the first line that holds anything has a fastText label."""
    for line in source.read_lines(encoding):
        if line.strip():
            return _LABEL_WITHOUT_SEPARATOR.search(line) is not None
    return False


def read_fasttext(source: Source, encoding: str, text: str, label: str) -> Table:
    """Returns a table of two columns with these names. Several labels on a line become a list."""

    def rows() -> Rows:
        for number, line in enumerate(source.read_lines(encoding), 1):
            yield number, _split_line(line) if line.strip() else ()

    return Table(source.path, unit="line", header=[text, label], all_rows=rows)


def _split_line(line: str) -> list[object]:
    """Returns a line's text cell and its label cell."""
    labels = list(dict.fromkeys(_LABEL.findall(line)))
    text, _, _ = _LABEL.sub("", line).partition(_DOCCANO_COMMENT)
    if len(labels) > 1:
        return [text.strip(), labels]
    return [text.strip(), labels[0] if labels else ""]
