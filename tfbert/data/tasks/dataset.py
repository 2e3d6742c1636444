"""Chooses the data set that the flags name: one table, a task file, or a built-in data set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfbert.data.checksums import describe_table
from tfbert.data.tables.saved_datasets import find_saved_splits
from tfbert.data.tasks.label_columns import build_column_tasks, name_task_after
from tfbert.data.tasks.source import SplitFiles, TaskSource, build_source, select_split_data
from tfbert.data.tasks.task_file import find_task_file, read_task_file
from tfbert.io.console import say
from tfbert.io.files import slugify
from tfbert.io.patterns import is_found, is_pattern, split_pattern
from tfbert.io.provenance import SPLIT_ROLES, DataFile
from tfbert.runtime.errors import TfbertError, listing
from tfbert.runtime.texts import as_column_names
from tfbert.settings.flags import DataFrame
from tfbert.settings.make_records import MakeRecordsSettings
from tfbert.settings.table import TABLE_FLAGS
from tfbert.settings.task_file import TASK_FLAGS


@dataclass(frozen=True)
class Dataset:
    """The tasks that go into one record set."""

    name: str
    description: str
    sources: Sequence[TaskSource] = ()
    task_file: Path | None = None

    def describe_data(self) -> list[DataFile]:
        """Returns the names and the checksums of any task file, and of each task's tables."""
        data = describe_table(self.task_file, "task file") if self.task_file else []
        for source in self.sources:
            for split in SPLIT_ROLES:
                if split in source.files:
                    data += describe_table(source.files[split], split, source.task.name)
        return data


def choose_dataset(settings: MakeRecordsSettings) -> Dataset:
    """Returns the data set that the settings name. Their flags override a task file's keys."""
    flags = _collect_flags(settings)
    data = flags.pop("data", settings.data)
    flags.pop("unlabelled_data", None)
    if settings.dataset is None and data is not None:
        return _build_from_table(data, flags, learns_labels=not settings.pretraining)

    task_file = read_task_file(find_task_file(str(settings.dataset or "sample")))
    return Dataset(
        name=slugify(task_file.path.stem) or "tasks",
        description=task_file.description,
        sources=task_file.build_sources(data, flags),
        task_file=task_file.path,
    )


def derive_dataset_name(path: Path) -> str:
    """Returns the name of the data set in a file or folder, which is its name without suffixes."""
    if is_pattern(path):
        path, _ = split_pattern(path)
    return slugify(path.absolute().name.split(".")[0]) or "data"


def _collect_flags(settings: MakeRecordsSettings) -> dict[str, Any]:
    """Returns the given flags that are keys of a task too, and the paths of the tables."""
    flags = {key: value for key, value in settings.given().items() if key in TASK_FLAGS}
    if not settings.text:
        flags.pop("text", None)
    for name in TABLE_FLAGS:
        table = getattr(settings, name)
        if isinstance(table, str | Path):
            if not is_found(Path(table)):
                raise TfbertError(f"{table} does not exist. Check the path given to --{name}.")
            flags[name] = Path(table)
    return flags


def _build_from_table(
    data: Path | DataFrame, flags: dict[str, Any], *, learns_labels: bool
) -> Dataset:
    """Returns a data set with a task for each label column, which is named after that column."""
    train_table = data
    if isinstance(data, Path):
        folder_splits = find_saved_splits(data)
        if "train" in folder_splits:
            train_table = folder_splits["train"]
            flags = _add_folder_splits(flags, data, folder_splits)
    files: SplitFiles = {"train": train_table} | select_split_data(flags)
    columns = as_column_names(flags.get("label"))
    if len(columns) > 1 and learns_labels:
        sources = build_column_tasks(columns, flags, files)
    else:
        task_name = name_task_after(columns[0] if len(columns) == 1 else "")
        sources = [build_source(task_name, flags, files)]
    name = derive_dataset_name(data) if isinstance(data, Path) else "data"
    return Dataset(name, description="", sources=tuple(sources))


def _add_folder_splits(
    flags: dict[str, Any], folder: Path, folder_splits: Mapping[str, Path]
) -> dict[str, Any]:
    """Takes the dev and test tables from a folder of splits, where the flags leave those open."""
    flags = dict(flags)
    for split in ("dev", "test"):
        if split in folder_splits and f"{split}_share" not in flags:
            flags.setdefault(f"{split}_data", folder_splits[split])

    unread = [
        path.name
        for split, path in folder_splits.items()
        if split != "train" and flags.get(f"{split}_data") is not path
    ]
    if unread:
        say(f"{folder}: not reading {listing(unread)}.")
    return flags
