"""How a task type's tables are read: the usual columns, and how a label is taken from its cells."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tfbert.runtime.task import Task
from tfbert.settings.make_records import DEFAULT_MAX_SEQ_LENGTH


class LabelCell(NamedTuple):
    """A row's label, as it was read from the table."""

    text: str  # JSON, or the empty string for a row without a label
    note: str = ""  # what was mended or left out; a warning puts "In 3 rows, " before it


# Reads one row's label, from the task, the row's texts, and the cells of its label column and side
# columns. It may raise a `CellError`.
LabelReader = Callable[[Task, Sequence[str], Sequence[Any]], LabelCell]


@dataclass(frozen=True)
class Reading:
    """How a task type's tables are read. The defaults suit a label that is one word or number."""

    # The usual names of each text column and then of the label column. The first is the default.
    columns: Sequence[Sequence[str]] = (("text",), ("label",))
    # Further columns that belong to the label, where a table has them.
    side_columns: Sequence[str] = ()
    # Builds the label reader of a table. It may first look through the rows, each given as its last
    # text and its label's cell. Where each class has a column, the cell is a dict of those cells.
    label: Callable[[Iterable[tuple[str, Any]]], LabelReader] | None = None
    # Advice that follows the count of rows without a label.
    unlabelled_hint: str = ""
    # Whether a text may be given as a list of words.
    has_words: bool = False
    # The text columns by which rows are kept together in one split. None stands for all of them.
    grouped_by: slice | None = None
    # Those of `KIND_KEYS` that this task type has.
    keys: Sequence[str] = ()
    # The default of --max_seq_length.
    max_seq_length: int = DEFAULT_MAX_SEQ_LENGTH
