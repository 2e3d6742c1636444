"""From a TOML task file, or flags alone, to a data set's tasks and the files that hold them."""

from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from tfbert.buckets.copies import beside
from tfbert.datasets import kaggle
from tfbert.datasets.sources import Dataset, TaskSource
from tfbert.errors import TfbertError, listing
from tfbert.files import read_toml, slug
from tfbert.kinds import KINDS, kind_of
from tfbert.kinds.guessing import implied_kind
from tfbert.kinds.options import labelled_by, owners, with_flags
from tfbert.settings.checks import DataFrame
from tfbert.settings.columns import columns
from tfbert.settings.common import given
from tfbert.settings.records import MAX_SEQ_LENGTH, MakeRecordsSettings
from tfbert.settings.task_file import ALSO_FLAGS, FILE_KEYS, FOR_ALL_TASKS, TASK_KEYS, check_keys
from tfbert.settings.windows import KIND_KEYS
from tfbert.tables.options import table_options
from tfbert.tasks import SPLITS, Task

_BUILTIN = Path(__file__).parent / "builtin"


def choose_dataset(settings: MakeRecordsSettings) -> Dataset:
    """The data set that the settings name. Their column flags override the task's keys."""
    flags = {key: value for key, value in given(settings).items() if key in ALSO_FLAGS}
    if not settings.text:
        flags.pop("text", None)
    data = Path(settings.data) if isinstance(settings.data, str) else settings.data
    if isinstance(data, Path) and not data.exists():
        raise TfbertError(f"{data} does not exist. Check the path given to --data.")
    if settings.dataset is None and data is not None:
        name = slug(label).lower() if isinstance(label := flags.get("label"), str) else ""
        name = "label" if name in ("", "overall") else name
        source = _source(name, flags, {"train": data}, "The flags")
        return Dataset(named_after(data) if isinstance(data, Path) else "data", "", (source,))
    return _read_task_file(_find(str(settings.dataset or "sample")), data, flags)


def named_after(path: Path) -> str:
    return slug(path.absolute().name.split(".")[0]) or "data"


def _find(dataset: str) -> Path:
    builtin = {path.stem: path for path in sorted(_BUILTIN.glob("*.toml"))}
    if dataset in builtin:
        return builtin[dataset]
    if not Path(dataset).is_file():
        raise TfbertError(
            f"--dataset {dataset} is neither a task file nor a built-in data set "
            f"({listing(builtin)}). For a table of your own, use --data with --text and --label."
        )
    return Path(dataset)


def _read_task_file(path: Path, data: Path | DataFrame | None, flags: dict[str, Any]) -> Dataset:
    top = read_toml(path, "--dataset takes a task file, and --data takes a table.")
    builtin = path.parent == _BUILTIN
    shown = f"--dataset {path.stem}" if builtin else str(path)
    check_keys(top, FILE_KEYS, shown)
    tasks = top.get("tasks", {})
    if not tasks:
        raise TfbertError(f"{path} has no task. Add a table headed [tasks.NAME].")
    if len(tasks) > 1 and (unclear := [key for key in flags if key not in FOR_ALL_TASKS]):
        raise TfbertError(f"{shown} has several tasks, so set `{unclear[0]}` in a task file.")

    places = {name: f"{shown}, [tasks.{name}]" for name in tasks}
    if len({name.casefold() for name in tasks}) < len(tasks):
        raise TfbertError(f"{shown}: two tasks' names differ only in case. Rename one.")
    for name, keys in tasks.items():
        if name != slug(name) or name in ("", "overall"):
            raise TfbertError(
                f"{places[name]}: rename the task. A name has only letters, digits, _ and -, "
                "and is not `overall`."
            )
        check_keys(keys, TASK_KEYS, places[name])

    sources = []
    for name, keys in tasks.items():
        names = {split: keys[split] for split in SPLITS if split in keys}
        files: dict[str, Path | DataFrame]
        if isinstance(data, DataFrame) or (data is not None and not data.is_dir()):
            if len({each.get("train") for each in tasks.values()}) > 1 or set(names) - {"train"}:
                raise TfbertError(f"{shown} names several files, so give --data their folder.")
            files = {"train": data}
        elif "train" not in names:
            raise TfbertError(f'{places[name]}: add `train = "FILE"`, or give --data the table.')
        elif data is None and "kaggle" in top:
            files = {split: kaggle.fetch(top["kaggle"], file) for split, file in names.items()}
        else:
            files = {split: beside(data or path.parent, file) for split, file in names.items()}
        for split, file in files.items():
            if isinstance(file, Path) and not file.exists():
                raise TfbertError(
                    f"{places[name]}: the {split} file "
                    f"{file.name if builtin and data is None else file} does not exist. "
                    "Give --data the folder that holds it."
                )
        # Of several tasks, each takes the flags that its kind has.
        has = KINDS[_with_kind(keys, files).get("kind", Task.kind)].READING.keys
        own = {k: v for k, v in flags.items() if len(tasks) == 1 or k not in KIND_KEYS or k in has}
        source = _source(name, keys | own, files, places[name])
        sources.append(source if builtin else replace(source, place=places[name]))
    with_flags([source.task for source in sources], flags)
    return Dataset(slug(path.stem) or "tasks", top.get("description", ""), tuple(sources))


def with_keys(source: TaskSource, keys: dict[str, Any]) -> TaskSource:
    """The task as it would be had its user given these too."""
    changed = _source(source.task.name, source.keys | keys, source.files, "The task")
    return replace(changed, place=source.place)


def default_length(sources: Sequence[TaskSource]) -> int:
    lengths = (kind_of(source.task).READING.max_seq_length for source in sources)
    return max(lengths, default=MAX_SEQ_LENGTH)


def _with_kind(keys: dict[str, Any], files: dict[str, Path | DataFrame]) -> dict[str, Any]:
    kind = keys.get("kind") or implied_kind(keys, files["train"])
    return keys | {"kind": kind} if kind else keys


def _source(
    name: str, keys: dict[str, Any], files: dict[str, Path | DataFrame], place: str
) -> TaskSource:
    keys = _with_kind(keys, files)
    kind = keys.get("kind", Task.kind)
    metrics, reading = KINDS[kind].OBJECTIVES, KINDS[kind].READING
    if (metric := keys.get("metric", metrics[0])) not in metrics:
        raise TfbertError(f"{place}: {kind} has no {metric}. Use {' or '.join(metrics)}.")
    if foreign := [key for key in KIND_KEYS if key in keys and key not in reading.keys]:
        raise TfbertError(f"{place}: {foreign[0]} is for {owners(foreign[0])}, and not {kind}.")
    *text, label = (names[0] for names in reading.columns)
    own = {each.name: keys[each.name] for each in fields(Task) if each.name in keys}
    own.update(text=columns(keys.get("text", text)), label=label, metric=metric)
    task = labelled_by(Task(name, **own), keys.get("label"))
    if task.symmetric and len(task.text) < 2:
        raise TfbertError(f"{place}: only a pair can be symmetric. Name two text columns.")
    if problem := KINDS[kind].check(keys):
        raise TfbertError(f"{place}: {problem}.")

    shares = {}
    for split in ("dev", "test"):
        if split not in files:
            # Whoever names a dev or test file has chosen the splits, so no more is taken unasked.
            shares[split] = keys.get(f"{split}_share", 0.1 if len(files) == 1 else 0.0)
        elif f"{split}_share" in keys:
            raise TfbertError(f"{place}: {split} has both a file and a share. Give only one.")
    if sum(shares.values()) >= 1:
        raise TfbertError(f"{place}: dev_share and test_share leave no train rows. Lower them.")
    is_default = len(files) == 1 and not keys.keys() & {"dev_share", "test_share"}
    return TaskSource(task, files, shares, table_options(keys), None, is_default, keys)
