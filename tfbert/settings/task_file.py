"""The keys of a task file. They are checked as flags are, and some of them are flags too."""

from collections.abc import Mapping
from dataclasses import Field, dataclass, fields
from typing import Any

from tfbert.errors import TfbertError, listing
from tfbert.settings.checks import checked, flag
from tfbert.settings.choices import ClassWeights, Divergence
from tfbert.settings.common import TABLE_OPTIONS, dialect_problem
from tfbert.settings.records import MakeRecordsSettings
from tfbert.settings.windows import KIND_KEYS

# As flags, these work with several tasks too.
FOR_ALL_TASKS = ("dev_share", "test_share", *TABLE_OPTIONS, *KIND_KEYS)
ALSO_FLAGS = ("text", "label", "kind", "metric", "clean", "symmetric", *FOR_ALL_TASKS)


@dataclass(frozen=True)
class _FileKeys:
    description: str = flag(None, "What the data is, and whose.")
    kaggle: str = flag(None, "The handle of a Kaggle data set that holds the files.")
    tasks: dict[str, Any] = flag(None, "A table for each task, headed [tasks.NAME].")


@dataclass(frozen=True)
class _TaskKeys:
    batch_size: int = flag(None, "The task's examples in a step.", at_least=1)
    weight: float = flag(None, "The weight of the task's loss.", at_least=0)
    class_weights: ClassWeights = flag(None, "`balanced` weighs the classes equally.")
    smart_divergence: Divergence = flag(None, "How SMART compares two outputs.")
    prefix: str = flag(None, "The word for --task_prefix word.")
    train: str = flag(None, "The train file.")
    dev: str = flag(None, "The dev file.")
    test: str = flag(None, "The test file.")


FILE_KEYS = {each.name: each for each in fields(_FileKeys)}
TASK_KEYS = {each.name: each for each in fields(MakeRecordsSettings) if each.name in ALSO_FLAGS} | {
    each.name: each for each in fields(_TaskKeys)
}


def check_keys(table: Any, known: Mapping[str, Field[Any]], place: str) -> None:
    if not isinstance(table, dict):
        raise TfbertError(f"{place}: a task is a table, headed [tasks.NAME].")
    for key, value in table.items():
        if key not in known:
            raise TfbertError(f"{place}: unknown key `{key}`. The keys are {listing(known, 30)}.")
        checked(f"{place}: `{key}`", value, known[key])
        if key in TABLE_OPTIONS or (key == "label_separator" and value):
            continue
        names = value if isinstance(value, list) else [value]
        is_too_long = len(names) > 2 and key != "label"
        if not names or is_too_long or not all(str(name).strip() for name in names):
            wanted = "a column's name, or a list of two" if key == "text" else "filled in"
            raise TfbertError(f"{place}: `{key}` is {value!r}, and must be {wanted}.")
    if problem := dialect_problem(table.get("separator"), table.get("quote")):
        raise TfbertError(f"{place}: {problem}.")
