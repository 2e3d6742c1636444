"""The keys of a TOML task file. They are checked as flags are, and many of them are flags too."""

from collections.abc import Mapping
from dataclasses import Field, dataclass, fields
from typing import Any

from tfbert.runtime.choices import ClassWeights, Divergence
from tfbert.runtime.errors import TfbertError, listing
from tfbert.settings.dataset import SPLIT_COLUMNS
from tfbert.settings.flags import check_value, flag
from tfbert.settings.make_records import MakeRecordsSettings
from tfbert.settings.table import TABLE_OPTIONS, find_dialect_problem
from tfbert.settings.windows import WINDOW_FLAGS

# The keys that only some task types have.
KIND_KEYS = ("label_separator", *WINDOW_FLAGS)
# The keys whose flags may be given for a multitask data set too.
MULTITASK_FLAGS = (
    "dev_share",
    "test_share",
    "weight_column",
    *SPLIT_COLUMNS,
    *TABLE_OPTIONS,
    *KIND_KEYS,
)
# All of a task's keys that are also flags.
TASK_FLAGS = (
    "text",
    "label",
    "kind",
    "metric",
    "clean",
    "symmetric",
    "classes",
    "dev_data",
    "test_data",
    *MULTITASK_FLAGS,
)


@dataclass(frozen=True)
class _FileKeys:
    """The keys at the top of the file."""

    description: str = flag(None, "What the data is, and whose.")
    kaggle: str = flag(None, "The handle of a Kaggle data set that holds the files.")
    tasks: dict[str, Any] = flag(None, "A table for each task, headed [tasks.NAME].")


@dataclass(frozen=True)
class _TaskOnlyKeys:
    """A task's keys other than `TASK_FLAGS`."""

    batch_size: int = flag(None, "The task's batch size.", at_least=1)
    weight: float = flag(None, "The weight of the task's loss.", at_least=0)
    class_weights: ClassWeights = flag(None, "`balanced` weights the classes equally.")
    smart_divergence: Divergence = flag(None, "How SMART compares two outputs.")
    prefix: str = flag(None, "The word for --task_prefix word.")
    train: str = flag(None, "The train file.")
    dev: str = flag(None, "The dev file.")
    test: str = flag(None, "The test file.")


FILE_KEYS = {field.name: field for field in fields(_FileKeys)}
TASK_KEYS = {field.name: field for field in fields(MakeRecordsSettings) if field.name in TASK_FLAGS}
TASK_KEYS |= {field.name: field for field in fields(_TaskOnlyKeys)}


def check_keys(table: Any, known: Mapping[str, Field[Any]], place: str) -> None:
    """Checks the names and values in one TOML table of a task file.

    `known` is `FILE_KEYS` or `TASK_KEYS`, and `place` tells the user where the table is.
    """
    if not isinstance(table, dict):
        raise TfbertError(f"{place}: a task is a table, headed [tasks.NAME].")

    for key, value in table.items():
        if key not in known:
            raise TfbertError(f"{place}: unknown key `{key}`. The keys are {listing(known, 30)}.")
        check_value(f"{place}: `{key}`", value, known[key])
        if _is_blank(value) and not _may_be_blank(key, value):
            wanted = "a column's name, or a list of names" if key == "text" else "filled in"
            raise TfbertError(f"{place}: `{key}` is {value!r}, and must be {wanted}.")

    problem = find_dialect_problem(table.get("separator"), table.get("quote"))
    if problem:
        raise TfbertError(f"{place}: {problem}.")


def _is_blank(value: Any) -> bool:
    """Returns whether a value is only white space, an empty list, or a list with a blank item."""
    items = value if isinstance(value, list) else [value]
    return not items or any(not str(item).strip() for item in items)


def _may_be_blank(key: str, value: Any) -> bool:
    if key == "label_separator":
        return value != ""  # a space separates labels, but the empty string cannot
    return key in TABLE_OPTIONS
