"""The flags that say how to read a table: its dialect, its text columns and its labels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tfbert.runtime.errors import TfbertError
from tfbert.runtime.texts import as_column_names
from tfbert.settings.base import Settings
from tfbert.settings.flags import flag

# The flags whose value is a table.
TABLE_FLAGS = ("data", "dev_data", "test_data", "unlabelled_data")
# The flags that become a `TableOptions`.
TABLE_OPTIONS = ("encoding", "columns", "separator", "quote", "missing_label")
# Names for the separators that are awkward to type in a shell.
SEPARATOR_WORDS = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True, kw_only=True)
class TableSettings(Settings):
    """The flags of every job that reads texts from a table."""

    text: str | tuple[str, ...] | None = flag(
        None,
        "The text column. Name two for sentence pairs, or more if a row has more texts. "
        "Default: the task's, or else `text`.",
    )
    encoding: str = flag("utf-8", "The table's text encoding.")
    columns: str | tuple[str, ...] | None = flag(
        None, "A name for each column of a file that has no header."
    )
    separator: str | None = flag(
        None,
        "The delimiter between cells, such as @, tab or space. "
        "Default: detected among tab, comma, ; and |.",
    )
    quote: str | None = flag(
        None,
        "The character that quotes a cell, or `none`. "
        "Default: the double quote, if the file uses quoting.",
    )
    missing_label: str | int | tuple[str | int, ...] | None = flag(
        None,
        "Label values that mark a row as unlabelled, such as -1. "
        "Such a row is treated as one with an empty label.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        problem = find_dialect_problem(self.separator, self.quote)
        if problem:
            raise TfbertError(f"--{problem}.")


@dataclass(frozen=True, kw_only=True)
class LabelSettings(TableSettings):
    """The flags of every job that also reads labels from its table."""

    label: str | tuple[str, ...] | None = flag(
        None,
        "The label column. Several columns make a multitask data set, or one multi-label task if "
        "they hold only 0 and 1. Default: the task's, or else `label`.",
    )
    label_separator: str | None = flag(
        None,
        "The delimiter between the labels in a multi-label cell, such as / or space. "
        "Default: the task's, or else any of comma, ; and |.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        # The command line always gives a tuple, but one column is a plain name.
        if isinstance(self.label, tuple) and len(self.label) < 2:
            self._normalise("label", self.label[0] if self.label else None)
        if self.label_separator == "":
            raise TfbertError("--label_separator is empty. Give what stands between the labels.")


@dataclass(frozen=True)
class TableOptions:
    """What the table readers need to know, from flags or from a task file."""

    encoding: str = "utf-8"
    columns: tuple[str, ...] = ()  # the header of a file that has none
    separator: str | None = None
    quote: str | None = None  # a character, or "none"
    missing_label: tuple[str, ...] = ()
    has_words: bool = False  # the task's texts may be lists of words, or have a word on each line
    # Given the names that a file has for its label ids, says whether they should replace the ids.
    takes_names: Callable[[Sequence[str]], bool] = field(default=bool, repr=False, compare=False)

    @property
    def is_delimited(self) -> bool:
        """Whether the user gave an option that only a delimited file, such as a CSV, can have."""
        return bool(self.columns or self.separator or self.quote)


def build_table_options(given: Mapping[str, Any]) -> TableOptions:
    """Builds the readers' options from flags, or from the keys of a task file."""
    options = {name: given[name] for name in TABLE_OPTIONS if given.get(name) is not None}

    missing_labels = options.get("missing_label", ())
    if not isinstance(missing_labels, list | tuple):
        missing_labels = [missing_labels]
    options["missing_label"] = tuple(str(label) for label in missing_labels)

    options["columns"] = as_column_names(options.get("columns"))
    if options.get("separator") in SEPARATOR_WORDS:
        options["separator"] = SEPARATOR_WORDS[options["separator"]]
    return TableOptions(**options)


def find_dialect_problem(separator: str | None, quote: str | None) -> str | None:
    """Returns what is wrong with a separator or a quote, or None if both can be used.

    The clause starts with the option's name, so that it fits a flag and a task file's key alike.
    """
    if quote is not None and quote != "none":
        is_one_character = len(quote) == 1 and not quote.isspace()
        if not is_one_character:
            return f"quote is {quote!r}, and must be one character or none"
    if separator is not None:
        forbidden = {"\r", "\n", quote or '"'}
        if separator == "" or forbidden.intersection(separator):
            return f"separator is {separator!r}, and cannot be empty, a line break or the quote"
    return None
