"""What a user may say about a table, where its file does not."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfbert.settings.columns import columns
from tfbert.settings.common import TABLE_OPTIONS

SEPARATOR_WORDS = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class TableOptions:
    encoding: str = "utf-8"
    columns: tuple[str, ...] = ()  # the header of a file that has none
    separator: str | None = None
    quote: str | None = None  # a character, or "none"
    missing_label: tuple[str, ...] = ()
    has_words: bool = False  # the task's texts may be lists of words, or have a word on each line

    @property
    def is_delimited(self) -> bool:
        return bool(self.columns or self.separator or self.quote)


def table_options(given: Mapping[str, Any]) -> TableOptions:
    """From flags, or from the keys of a task file."""
    own = {name: given[name] for name in TABLE_OPTIONS if given.get(name) is not None}
    marks = own.get("missing_label", ())
    own["missing_label"] = tuple(map(str, marks if isinstance(marks, list | tuple) else [marks]))
    own["columns"] = columns(own.get("columns"))
    if separator := own.get("separator"):
        own["separator"] = SEPARATOR_WORDS.get(separator, separator)
    return TableOptions(**own)
