"""Reads a TOML task file, and finds the files of its tasks."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tfbert.data.tables.parts.finding import names_parts
from tfbert.data.tasks.source import (
    SplitFiles,
    TaskSource,
    add_implied_kind,
    build_source,
    select_split_data,
)
from tfbert.io.console import say
from tfbert.io.files import slugify
from tfbert.io.json_and_toml import read_toml
from tfbert.io.patterns import is_found
from tfbert.io.remote import localize_relative
from tfbert.kinds import KINDS
from tfbert.kinds.task_flags import apply_task_flags
from tfbert.runtime.choices import SPLITS
from tfbert.runtime.errors import TfbertError, first_line, listing
from tfbert.runtime.task import Task
from tfbert.settings.flags import DataFrame
from tfbert.settings.task_file import FILE_KEYS, KIND_KEYS, MULTITASK_FLAGS, TASK_KEYS, check_keys

RESERVED_TASK_NAMES = ("", "overall")  # `overall` names the score of all tasks together

_BUILTIN_FOLDER = Path(__file__).parents[1] / "builtin"


@dataclass(frozen=True)
class TaskFile:
    """The contents of a task file."""

    path: Path
    description: str
    kaggle: str | None  # the handle of the Kaggle data set that holds the files
    tasks: dict[str, dict[str, Any]]  # each task's keys, by its name

    def build_sources(
        self, data: Path | DataFrame | None, flags: dict[str, Any]
    ) -> tuple[TaskSource, ...]:
        """Checks the tasks, and returns them with the flags in place of their own keys.

        `data` is the value of --data: the one train table, or the folder that holds the files.
        """
        self._check_flags(flags)
        self._check_tasks()
        sources = []
        for name, keys in self.tasks.items():
            files = self._find_files(name, data, flags)
            self._check_files_exist(name, files, data)
            task_flags = flags
            if len(self.tasks) > 1:
                task_flags = _drop_flags_of_other_kinds(flags, add_implied_kind(keys, files))
            place = self._name_task(name)
            files |= select_split_data(flags)
            source = build_source(name, keys | task_flags, files, place=place)
            if not _is_builtin(self.path):
                source = replace(source, place=place)
            sources.append(source)
        # The tasks have the flags already. This call refuses a flag that none of them takes.
        apply_task_flags([source.task for source in sources], flags)
        return tuple(sources)

    def _name_task(self, name: str) -> str:
        return f"{_name_file(self.path)}, [tasks.{name}]"

    def _check_flags(self, flags: dict[str, Any]) -> None:
        ambiguous = [key for key in flags if key not in MULTITASK_FLAGS]
        if len(self.tasks) > 1 and ambiguous:
            raise TfbertError(
                f"{_name_file(self.path)} has several tasks, so set `{ambiguous[0]}` in a task "
                "file."
            )

    def _check_tasks(self) -> None:
        if len({name.casefold() for name in self.tasks}) < len(self.tasks):
            raise TfbertError(
                f"{_name_file(self.path)}: two tasks' names differ only in case. Rename one."
            )
        for name, keys in self.tasks.items():
            if name != slugify(name) or name in RESERVED_TASK_NAMES:
                raise TfbertError(
                    f"{self._name_task(name)}: rename the task. A name has only letters, digits, "
                    "_ and -, and is not `overall`."
                )
            check_keys(keys, TASK_KEYS, self._name_task(name))

    def _find_files(
        self, name: str, data: Path | DataFrame | None, flags: dict[str, Any]
    ) -> SplitFiles:
        """Returns a task's files, except for those that --dev_data and --test_data replace."""
        keys = self.tasks[name]
        file_names = {split: keys[split] for split in SPLITS if split in keys}
        file_names |= select_split_data(keys)
        for split in select_split_data(flags):
            file_names.pop(split, None)

        if isinstance(data, DataFrame) or (data is not None and _is_table(data, file_names)):
            train_names = {task_keys.get("train") for task_keys in self.tasks.values()}
            if len(train_names) > 1 or "dev" in file_names or "test" in file_names:
                raise TfbertError(
                    f"{_name_file(self.path)} names several files, so give --data their folder."
                )
            return {"train": data}
        if "train" not in file_names:
            raise TfbertError(
                f'{self._name_task(name)}: add `train = "FILE"`, or give --data the table.'
            )
        if data is None and self.kaggle is not None:
            return {split: _fetch_kaggle(self.kaggle, file) for split, file in file_names.items()}
        folder = data or self.path.parent
        return {split: localize_relative(folder, file) for split, file in file_names.items()}

    def _check_files_exist(
        self, name: str, files: SplitFiles, data: Path | DataFrame | None
    ) -> None:
        for split, file in files.items():
            if isinstance(file, Path) and not is_found(file):
                shown = file.name if _is_builtin(self.path) and data is None else file
                raise TfbertError(
                    f"{self._name_task(name)}: the {split} file {shown} does not exist. "
                    "Give --data the folder that holds it."
                )


def find_task_file(dataset: str) -> Path:
    """Returns the task file that --dataset names, which may be a built-in one."""
    builtin = {path.stem: path for path in sorted(_BUILTIN_FOLDER.glob("*.toml"))}
    if dataset in builtin:
        return builtin[dataset]
    if not Path(dataset).is_file():
        raise TfbertError(
            f"--dataset {dataset} is neither a task file nor a built-in data set "
            f"({listing(builtin)}). For a table of your own, use --data with --text and --label."
        )
    return Path(dataset)


def read_task_file(path: Path) -> TaskFile:
    """Reads a task file, and checks its top-level keys."""
    contents = read_toml(path, "--dataset takes a task file, and --data takes a table.")
    check_keys(contents, FILE_KEYS, _name_file(path))
    if not contents.get("tasks"):
        raise TfbertError(f"{path} has no task. Add a table headed [tasks.NAME].")
    return TaskFile(
        path=path,
        description=contents.get("description", ""),
        kaggle=contents.get("kaggle"),
        tasks=contents["tasks"],
    )


def _is_table(data: Path, file_names: dict[str, str]) -> bool:
    """Tells whether --data is the train table itself, and not the folder of a task's files."""
    if not data.is_dir():
        return True
    names_other_splits = bool(file_names.keys() - {"train"})
    holds_named_file = any(is_found(data / name) for name in file_names.values())
    return not names_other_splits and not holds_named_file and names_parts(data)


def _is_builtin(path: Path) -> bool:
    return path.parent == _BUILTIN_FOLDER


def _name_file(path: Path) -> str:
    """Names a task file for a message, as the user gave it."""
    return f"--dataset {path.stem}" if _is_builtin(path) else str(path)


def _drop_flags_of_other_kinds(flags: dict[str, Any], keys: dict[str, Any]) -> dict[str, Any]:
    """Returns the flags without those that only other task types have."""
    kind = KINDS[keys.get("kind", Task.kind)]
    foreign_keys = set(KIND_KEYS) - set(kind.reading.keys)
    return {key: value for key, value in flags.items() if key not in foreign_keys}


def _fetch_kaggle(handle: str, file: str) -> Path:
    """Downloads a data set, or finds it in kagglehub's cache, and returns one of its files."""
    import kagglehub  # slow to import, and seldom needed

    say(f"Fetching {file} from the Kaggle data set {handle}.")
    try:
        return Path(kagglehub.dataset_download(handle)) / file
    except Exception as error:  # kagglehub's failures share no base class
        raise TfbertError(
            f"Could not fetch {file} from Kaggle ({first_line(error)}). Download it from "
            f"https://www.kaggle.com/datasets/{handle} and give its path to --data."
        ) from error
