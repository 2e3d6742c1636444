"""Fingerprints all that a command's result depends on, by content, without TensorFlow."""

import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfbert.auto import candidates
from tfbert.data.checksums import hash_dataframe, list_visible_files
from tfbert.data.records.finding import find_record_set
from tfbert.data.tasks.task_file import find_task_file, read_task_file
from tfbert.io.console import quietly, restore_urls
from tfbert.io.files import sha256, strip_checkpoint_suffix
from tfbert.io.patterns import find_matches, is_found, is_pattern
from tfbert.io.provenance import compute_id, get_tfbert_version
from tfbert.io.remote import FILES_BESIDE_A_CHECKPOINT, MODEL_SETTINGS, localize_relative
from tfbert.jobs.outputs import list_output_files
from tfbert.models.run.files import RUN_FOLDER
from tfbert.pretrained.hub import find_cached_commit, find_commit
from tfbert.pretrained.named_models import SIZES, is_size
from tfbert.runtime.choices import SPLITS
from tfbert.runtime.errors import TfbertError
from tfbert.settings.base import Settings
from tfbert.settings.finetune import FinetuneSettings
from tfbert.settings.flags import DataFrame
from tfbert.settings.model import AUTO
from tfbert.settings.table import TABLE_FLAGS

if TYPE_CHECKING:
    import pandas as pd

_NOT_PART_OF_A_REQUEST = ("overwrite", "output_dir", "output_file")
_FILE_SETTINGS = (*TABLE_FLAGS, "records", "vocab_file", "bert_config_file")
_TASK_FILE_KEYS = (*SPLITS, "dev_data", "test_data")
_DEFAULT_MODEL = "tiny"


class _UnknownInputError(TfbertError):
    """An input has no checksum: it is missing, or is a pipe, or only its job can fetch it."""


def fingerprint_request(command: str, settings: Settings, output: Path) -> str | None:
    """Hashes tfbert's version, a command, its settings and the contents of its local inputs.

    Returns None if an input cannot be hashed. Any fault in it is left for the job to explain.
    """
    try:
        values = {
            name: _describe_dataframe(value) if _is_pandas_frame(value) else value
            for name, value in vars(settings).items()
            if name not in _NOT_PART_OF_A_REQUEST
        }
        # An output may lie in a folder that is read, such as an export's.
        written = {file.resolve() for file in list_output_files(output)}
        checksums = {
            restore_urls(str(file)): sha256(file)
            for file in _list_input_files(command, settings)
            if file.resolve() not in written
        }
    except (TfbertError, OSError, ValueError, RecursionError):
        return None
    return compute_id(
        {
            "version": get_tfbert_version(),
            "command": command,
            "settings": restore_urls(json.dumps(values, default=str)),
            "files": checksums,
        }
    )


def find_hub_commits(settings: Settings) -> dict[str, str] | None:
    """Returns the commit of each Hugging Face model that a finished job may have read.

    It asks only the cache. The result is None if a model came from elsewhere, and has no commit.
    """
    commits = {}
    for name in _name_on_hub(_list_implied_models(settings), settings):
        commit = find_cached_commit(name)
        if commit:  # the job has not read the others
            commits[name] = commit

    named = [model for model in _list_named_models(settings) if not _list_model_files(model)]
    for name in _name_on_hub(named, settings):
        commit = find_cached_commit(name)
        if commit is None:
            return None
        commits[name] = commit
    return commits


def are_commits_current(commits: dict[str, str]) -> bool:
    """Tells whether these Hugging Face names still mean these commits. It may ask the hub."""
    try:
        return all(find_commit(name) == commit for name, commit in commits.items())
    except TfbertError:
        return False


def _describe_dataframe(frame: "pd.DataFrame") -> list[Any]:
    """Returns the hash of the cells, and the columns' types, which an output file keeps."""
    import pandas as pd  # slow to import, and `predict` does without

    types: list[Any] = []
    for dtype in frame.dtypes:
        is_categorical = isinstance(dtype, pd.CategoricalDtype)
        types.append([dtype.ordered, list(dtype.categories)] if is_categorical else str(dtype))
    return [hash_dataframe(frame), types]


def _list_input_files(command: str, settings: Settings) -> Iterator[Path]:
    inputs = {name: getattr(settings, name, None) for name in _FILE_SETTINGS}
    if any(_is_foreign_table(value) for value in inputs.values()):
        raise _UnknownInputError

    dataset = getattr(settings, "dataset", None)
    if dataset is not None:
        yield from _list_dataset_files(str(dataset), inputs.pop("data"))
    for value in inputs.values():
        if isinstance(value, str | Path):
            yield from _list_files(Path(value))
    for model in _list_named_models(settings):
        yield from _list_model_files(model)

    has_table = isinstance(settings, FinetuneSettings) and settings.has_table
    if command in ("finetune", "pretrain") and not has_table and inputs["records"] is None:
        with quietly():
            newest = find_record_set(None, "pretraining" if command == "pretrain" else "finetuning")
        yield from _list_files(newest)


def _is_pandas_frame(value: object) -> bool:
    pandas = sys.modules.get("pandas")  # whoever has a DataFrame has imported it
    return (
        isinstance(value, DataFrame) and pandas is not None and isinstance(value, pandas.DataFrame)
    )


def _is_foreign_table(value: object) -> bool:
    """Tells whether a value is a data frame of another library than pandas."""
    return isinstance(value, DataFrame) and not _is_pandas_frame(value)


def _list_dataset_files(dataset: str, data: object) -> Iterator[Path]:
    """Yields a task file and its tables. `data` is their folder, or the one train table."""
    task_file = read_task_file(find_task_file(dataset))
    yield task_file.path
    if isinstance(data, DataFrame):
        return
    if data is None and task_file.kaggle:
        raise _UnknownInputError

    folder = task_file.path.parent if data is None else Path(str(data))
    tables = []
    for keys in task_file.tasks.values():
        if not isinstance(keys, dict):
            raise _UnknownInputError
        names = [str(keys[key]) for key in _TASK_FILE_KEYS if key in keys]
        tables += [localize_relative(folder, name) for name in names]
    tables = [table for table in tables if is_found(table)]
    holds_named_tables = folder.is_dir() and any(table.is_relative_to(folder) for table in tables)
    if data is not None and not holds_named_tables:  # then `data` is the train table itself
        tables.append(folder)
    for table in tables:
        yield from _list_files(table)


def _list_files(path: Path) -> list[Path]:
    """Returns the files of a path: a file, a folder, or patterns with commas between them."""
    if path.is_file():
        return [path]
    if path.is_dir():
        return [file for file in list_visible_files(path) if "__pycache__" not in file.parts]

    matches = []
    if "," in str(path) and not path.exists():
        matches = [Path(part) for part in str(path).split(",")]
    elif is_pattern(path):
        matches = find_matches(path)
    if not matches:
        raise _UnknownInputError
    return [file for match in matches for file in _list_files(match)]


def _list_named_models(settings: Settings) -> list[str]:
    models: list[object] = []
    for name in MODEL_SETTINGS:
        value = getattr(settings, name, None)
        models += value if isinstance(value, tuple) else [value]
    return [str(model) for model in models if model not in (None, AUTO)]


def _list_implied_models(settings: Settings) -> list[str]:
    """Returns the models that a job may choose by itself."""
    if not hasattr(settings, "model") or getattr(settings, "init_checkpoint", None):
        return []
    if settings.model is None:
        return [_DEFAULT_MODEL]
    if settings.model != AUTO:
        return []
    choices = (*candidates.ENGLISH, candidates.FALLBACK, candidates.MULTILINGUAL, candidates.LARGE)
    return [choice.name for choice in choices]


def _name_on_hub(models: Sequence[str], settings: Settings) -> list[str]:
    """Returns the models' names on Hugging Face. The sizes of other hubs have fixed versions."""
    names = []
    for model in models:
        if not is_size(model):
            names.append(model.removeprefix("hf://"))
        elif getattr(settings, "hub", "huggingface") == "huggingface":
            names.append(SIZES["huggingface"][model])
    return names


def _list_model_files(model: str) -> list[Path]:
    """Returns the files of a run, of another folder or of a checkpoint. A hub's model has none."""
    path = Path(model)
    if path.is_dir():
        # Users keep exports and predictions in a run's folder, and those are no part of it.
        return RUN_FOLDER.find_own_files(path) or _list_files(path)
    prefix = Path(strip_checkpoint_suffix(model))
    if not Path(f"{prefix}.index").is_file():
        return []
    return [
        file
        for file in prefix.parent.iterdir()
        if file.name.startswith(f"{prefix.name}.") or file.name in FILES_BESIDE_A_CHECKPOINT
    ]
