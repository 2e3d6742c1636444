"""Builds a task from its keys, which a task file or the flags give, and checks them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from tfbert.data.tasks.task_type import infer_kind_from_keys
from tfbert.kinds import KINDS, kind_of
from tfbert.kinds.task_flags import apply_label_flag, name_kinds_with_key
from tfbert.runtime.choices import SPLITS
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.task import Task
from tfbert.runtime.texts import as_column_names
from tfbert.settings.dataset import SPLIT_COLUMNS
from tfbert.settings.flags import DataFrame
from tfbert.settings.make_records import DEFAULT_MAX_SEQ_LENGTH
from tfbert.settings.table import TableOptions, build_table_options
from tfbert.settings.task_file import KIND_KEYS

_DEFAULT_SHARE = 0.1  # of the train file, for dev and for test

SplitFiles = dict[str, Path | DataFrame]  # by split


@dataclass(frozen=True)
class TaskSource:
    """A task, and where its rows come from."""

    task: Task
    files: SplitFiles
    shares: dict[str, float]  # of the train file, for each split that has no file
    options: TableOptions
    place: str | None = None  # in a user's task file, for messages
    has_default_splits: bool = False  # the user has chosen no share and no column to split by
    keys: dict[str, Any] = field(default_factory=dict)  # that the user gave, or that those imply
    is_split_first: bool = False  # before the other tasks, which then keep to its splits


def build_source(
    name: str, keys: dict[str, Any], files: SplitFiles, place: str = "The flags"
) -> TaskSource:
    """Returns the task that the keys describe.

    `place` starts an error's message, and says where the keys were given.
    """
    keys = add_implied_kind(keys, files)
    task = _build_task(name, keys, place)
    shares = _choose_shares(keys, files, place)
    _check_split_columns(keys, shares, place)
    has_chosen_splits = any(key in keys for key in ("dev_share", "test_share", *SPLIT_COLUMNS))
    return TaskSource(
        task=task,
        files=files,
        shares=shares,
        options=build_table_options(keys),
        has_default_splits=any(shares.values()) and not has_chosen_splits,
        keys=keys,
    )


def add_keys(source: TaskSource, keys: dict[str, Any]) -> TaskSource:
    """Returns the task as it would be if its user had given these keys too."""
    changed = build_source(source.task.name, source.keys | keys, source.files, place="The task")
    return replace(changed, place=source.place)


def add_implied_kind(keys: dict[str, Any], files: SplitFiles) -> dict[str, Any]:
    """Returns the keys with the task type that they or the train file imply, if they lack one."""
    if keys.get("kind"):
        return keys
    kind = infer_kind_from_keys(keys, files["train"])
    if kind is None:
        return keys
    return keys | {"kind": kind}


def select_split_data(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the values of the keys `dev_data` and `test_data`, by split."""
    return {split: keys[f"{split}_data"] for split in SPLITS if f"{split}_data" in keys}


def choose_default_length(sources: Sequence[TaskSource]) -> int:
    """Returns the default of --max_seq_length: the longest that one of the task types asks for."""
    lengths = (kind_of(source.task).reading.max_seq_length for source in sources)
    return max(lengths, default=DEFAULT_MAX_SEQ_LENGTH)


def _build_task(name: str, keys: dict[str, Any], place: str) -> Task:
    kind_name = keys.get("kind", Task.kind)
    kind = KINDS[kind_name]
    metric = keys.get("metric", kind.objectives[0])
    if metric not in kind.objectives:
        choices = " or ".join(kind.objectives)
        raise TfbertError(f"{place}: {kind_name} has no {metric}. Use {choices}.")
    for key in KIND_KEYS:
        if key in keys and key not in kind.reading.keys:
            raise TfbertError(
                f"{place}: {key} is for {name_kinds_with_key(key)}, and not {kind_name}."
            )

    *default_text, default_label = (names[0] for names in kind.reading.columns)
    values = {key.name: keys[key.name] for key in fields(Task) if key.name in keys}
    values["text"] = as_column_names(keys.get("text", default_text))
    values["label"] = default_label
    values["metric"] = metric
    task = apply_label_flag(Task(name, **values), keys.get("label"))

    if task.symmetric and len(task.text) != 2:
        raise TfbertError(f"{place}: only a pair can be symmetric. Name two text columns.")
    problem = kind.find_key_problem(keys)
    if problem:
        raise TfbertError(f"{place}: {problem}.")
    return task


def _choose_shares(keys: dict[str, Any], files: SplitFiles, place: str) -> dict[str, float]:
    # Whoever names a dev or test file has chosen the splits. Only --test_data leaves dev open.
    is_open = len(files) == 1 or "test_data" in keys
    default_share = _DEFAULT_SHARE if is_open else 0.0
    shares = {}
    for split in ("dev", "test"):
        if split not in files:
            shares[split] = keys.get(f"{split}_share", default_share)
        elif f"{split}_share" in keys:
            raise TfbertError(f"{place}: {split} has both a file and a share. Give only one.")
    if sum(shares.values()) >= 1:
        raise TfbertError(f"{place}: dev_share and test_share leave no train rows. Lower them.")
    return shares


def _check_split_columns(keys: dict[str, Any], shares: dict[str, float], place: str) -> None:
    given = [key for key in SPLIT_COLUMNS if key in keys]
    if len(given) > 1:
        raise TfbertError(
            f"{place}: time_column and group_column each decide the splits. Give the one that is "
            "most like the model's use: later rows, or other groups."
        )
    if given and not any(shares.values()):
        raise TfbertError(f"{place}: no share is taken from train, so {given[0]} has no effect.")
