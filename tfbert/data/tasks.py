"""From a TOML task file, or flags alone, to a data set's tasks and the files that hold them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from tfbert.data.examples import open_table
from tfbert.data.seen import main_column
from tfbert.data.tables import source_of
from tfbert.data.tables.conll import CONLL_SUFFIXES
from tfbert.data.tables.json_files import is_squad
from tfbert.data.tables.parquet import saved_splits
from tfbert.data.tables.table import ROWS_TO_SEE, MissingColumnsError, Table, matches
from tfbert.io.console import say
from tfbert.io.files import read_toml, slug
from tfbert.io.remote import beside
from tfbert.kinds import KINDS, kind_of, labelled_by, owners, with_flags
from tfbert.runtime.cells import TOO_DEEP, CellError, as_text, label_list, structured
from tfbert.runtime.config import SPLITS, KindName, Task, columns
from tfbert.runtime.errors import TfbertError, first_line, listing
from tfbert.runtime.tags import OUTSIDE
from tfbert.settings import KIND_KEYS, TABLE_FLAGS, DataFrame, TableOptions, table_options
from tfbert.settings.data import (
    ALSO_FLAGS,
    FILE_KEYS,
    FOR_ALL_TASKS,
    MAX_SEQ_LENGTH,
    SPLIT_COLUMNS,
    TASK_KEYS,
    MakeRecordsSettings,
    check_keys,
)

_BUILTIN = Path(__file__).parent / "builtin"

_Files = dict[str, Path | DataFrame]  # by split
_FEW_TAGS = 50
_SHARE_OF_SLIPS = 0.05  # of rows, in which a label may stand twice by mistake


@dataclass(frozen=True)
class TaskSource:
    """A split without a file takes its share of the train file."""

    task: Task
    files: _Files
    shares: dict[str, float]
    options: TableOptions
    place: str | None = None  # in a user's task file, for messages
    has_default_splits: bool = False
    keys: dict[str, Any] = field(default_factory=dict)  # that the user gave, or that those imply


@dataclass(frozen=True)
class Dataset:
    name: str
    description: str
    sources: tuple[TaskSource, ...]


def choose_dataset(settings: MakeRecordsSettings) -> Dataset:
    """The data set that the settings name. Their column flags override the task's keys."""
    flags = {key: value for key, value in settings.given().items() if key in ALSO_FLAGS}
    if not settings.text:
        flags.pop("text", None)
    for name in TABLE_FLAGS:
        if isinstance(table := getattr(settings, name), str | Path):
            flags[name] = Path(table)
            if not flags[name].exists():
                raise TfbertError(f"{table} does not exist. Check the path given to --{name}.")
    data = flags.pop("data", settings.data)
    flags.pop("unlabelled_data", None)
    if settings.dataset is None and data is not None:
        name = slug(label).lower() if isinstance(label := flags.get("label"), str) else ""
        name = "label" if name in ("", "overall") else name
        table, flags = _with_saved_splits(data, flags)
        source = _source(name, flags, {"train": table} | _ready(flags), "The flags")
        return Dataset(named_after(data) if isinstance(data, Path) else "data", "", (source,))
    return _read_task_file(_find(str(settings.dataset or "sample")), data, flags)


def _with_saved_splits(data: Any, flags: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """A folder of splits gives the train table, and any other that the flags leave open."""
    if not isinstance(data, Path) or "train" not in (splits := saved_splits(data)):
        return data, flags
    held_out = (s for s in ("dev", "test") if s in splits and f"{s}_share" not in flags)
    ready = {f"{split}_data": splits[split] for split in held_out} | flags
    used = [splits["train"], *_ready(ready).values()]
    if unread := [path.name for path in splits.values() if not any(path is each for each in used)]:
        say(f"{data}: not reading {listing(unread)}.")
    return splits["train"], ready


def _ready(keys: Mapping[str, Any]) -> dict[str, Any]:
    """What `dev_data` and `test_data` name, by split."""
    return {split: keys[key] for split in SPLITS if (key := f"{split}_data") in keys}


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
        names = {split: keys[split] for split in SPLITS if split in keys} | _ready(keys)
        names = {split: file for split, file in names.items() if split not in _ready(flags)}
        files: _Files
        if isinstance(data, DataFrame) or (data is not None and not data.is_dir()):
            if len({each.get("train") for each in tasks.values()}) > 1 or set(names) - {"train"}:
                raise TfbertError(f"{shown} names several files, so give --data their folder.")
            files = {"train": data}
        elif "train" not in names:
            raise TfbertError(f'{places[name]}: add `train = "FILE"`, or give --data the table.')
        elif data is None and "kaggle" in top:
            files = {split: _from_kaggle(top["kaggle"], file) for split, file in names.items()}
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
        has = KINDS[_with_kind(keys, files).get("kind", Task.kind)].reading.keys
        lacks = set(KIND_KEYS) - set(has) if len(tasks) > 1 else set()
        taken = {key: value for key, value in flags.items() if key not in lacks}
        source = _source(name, keys | taken, files | _ready(flags), places[name])
        sources.append(source if builtin else replace(source, place=places[name]))
    with_flags([source.task for source in sources], flags)
    return Dataset(slug(path.stem) or "tasks", top.get("description", ""), tuple(sources))


def with_keys(source: TaskSource, keys: dict[str, Any]) -> TaskSource:
    """The task as it would be had its user given these too."""
    changed = _source(source.task.name, source.keys | keys, source.files, "The task")
    return replace(changed, place=source.place)


def default_length(sources: Sequence[TaskSource]) -> int:
    lengths = (kind_of(source.task).reading.max_seq_length for source in sources)
    return max(lengths, default=MAX_SEQ_LENGTH)


def _with_kind(keys: dict[str, Any], files: _Files) -> dict[str, Any]:
    kind = keys.get("kind") or implied_kind(keys, files["train"])
    return keys | {"kind": kind} if kind else keys


def _source(name: str, keys: dict[str, Any], files: _Files, place: str) -> TaskSource:
    keys = _with_kind(keys, files)
    kind = keys.get("kind", Task.kind)
    metrics, reading = KINDS[kind].objectives, KINDS[kind].reading
    if (metric := keys.get("metric", metrics[0])) not in metrics:
        raise TfbertError(f"{place}: {kind} has no {metric}. Use {' or '.join(metrics)}.")
    if foreign := [key for key in KIND_KEYS if key in keys and key not in reading.keys]:
        raise TfbertError(f"{place}: {foreign[0]} is for {owners(foreign[0])}, and not {kind}.")
    *text, label = (names[0] for names in reading.columns)
    values = {each.name: keys[each.name] for each in fields(Task) if each.name in keys}
    values.update(text=columns(keys.get("text", text)), label=label, metric=metric)
    task = labelled_by(Task(name, **values), keys.get("label"))
    if task.symmetric and len(task.text) != 2:
        raise TfbertError(f"{place}: only a pair can be symmetric. Name two text columns.")
    if problem := KINDS[kind].check(keys):
        raise TfbertError(f"{place}: {problem}.")

    # Whoever names a dev or test file has chosen the splits. Only --test_data leaves dev open.
    shares, takes_shares = {}, len(files) == 1 or "test_data" in keys
    for split in ("dev", "test"):
        if split not in files:
            shares[split] = keys.get(f"{split}_share", 0.1 if takes_shares else 0.0)
        elif f"{split}_share" in keys:
            raise TfbertError(f"{place}: {split} has both a file and a share. Give only one.")
    if sum(shares.values()) >= 1:
        raise TfbertError(f"{place}: dev_share and test_share leave no train rows. Lower them.")
    if len(named := [key for key in SPLIT_COLUMNS if key in keys]) > 1:
        raise TfbertError(
            f"{place}: time_column and group_column each decide the splits. Give the one that is "
            "most like the model's use: later rows, or other groups."
        )
    if named and not any(shares.values()):
        raise TfbertError(f"{place}: no share is taken from train, so {named[0]} has no effect.")
    is_default = any(shares.values()) and not keys.keys() & {"dev_share", "test_share", *named}
    return TaskSource(task, files, shares, table_options(keys), None, is_default, keys)


def _from_kaggle(handle: str, file: str) -> Path:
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


# --- What only a task's train table can say: the names of its columns, and its kind


def with_train_table(source: TaskSource, with_labels: bool = True) -> tuple[TaskSource, Table]:
    """The task, and its train table."""
    asked, data = source.task, source.files["train"]
    try:
        table = open_table(data, asked, source.options, with_labels)
    except MissingColumnsError as error:
        if (source := with_keys(source, _usual_columns(source, error))).task == asked:
            raise
        table = open_table(data, source.task, source.options, with_labels)
    if not source.task.text[1:]:
        source = with_keys(source, {k: v for k, v in table.usual.items() if k not in source.keys})
    if source.task != asked:
        names = *source.task.text, source.task.label
        say(f"{table.path}: reading the columns {', '.join(map(repr, names))}.")
    if source.task.text[1:] and not kind_of(source.task).has_windows:
        main = main_column(next(table.chunks(source.task.text)).columns)
        if main is not None and not source.task.symmetric:
            source = with_keys(source, {"main_text": main})
    if "kind" in source.keys or not matches(table.header, source.task.label):
        return source, table
    if kind := "multilabel" if table.is_multilabel else kind_of_lists(table, source.task):
        say(f"{table.path} has lists under {source.task.label!r}, so its --kind is {kind}.")
        source = with_keys(source, {"kind": kind})
    options = replace(table.options, has_words=kind_of(source.task).reading.has_words)
    return source, replace(table, options=options)


def _usual_columns(source: TaskSource, error: MissingColumnsError) -> dict[str, Any]:
    """For those that the user has not named, the first of a kind's usual names that is there."""
    *text, label = (
        next((name for name in names if matches(error.header, name)), names[0])
        for names in kind_of(source.task).reading.columns
    )
    return {k: v for k, v in {"text": text, "label": label}.items() if k not in source.keys}


def implied_kind(keys: Mapping[str, Any], data: object) -> KindName | None:
    """By a task's other keys, or by the format of its train file."""
    if "label_separator" in keys or len(columns(keys.get("label"))) > 1:
        return "multilabel"
    if not isinstance(data, Path) or not data.is_file():
        return None
    if (source := source_of(data)).suffix in CONLL_SUFFIXES:
        return "tagging"
    # Some of SQuAD's columns may serve another kind too.
    names_others = len(columns(keys.get("text"))) == 1 or keys.get("label") in ("title", "id")
    return "span" if not names_others and is_squad(source, keys.get("encoding", "utf-8")) else None


def kind_of_lists(table: Table, task: Task) -> KindName | None:
    """By its labels, where some are lists of several."""
    text, label = table.index(task.text[0]), table.index(task.label)
    seen: list[tuple[Any, list[Any]]] = []
    has_several = has_words = is_wrapped = False
    for number, (place, row) in enumerate(table.rows()):
        try:
            value = label_list(row[label])
            words = structured(row[text]) if isinstance(value, list) else None
        except CellError as error:
            cure = " Flatten it." if str(error) == TOO_DEEP else ""
            raise TfbertError(f"{table.place(place)} {error}.{cure}") from None
        if isinstance(value, list):
            is_several = len(value) > 1 or _has_spans(value)
            if value and (len(seen) < ROWS_TO_SEE or is_several):
                seen.append((words, value))
            has_several |= is_several
            is_wrapped |= is_several and as_text(row[label]).lstrip().startswith("{")
        else:
            has_words |= table.holds_only_text and bool(as_text(value).strip())
        if (has_several or has_words) and number >= ROWS_TO_SEE:
            break
    # Among other words, one such as [0, 5] is a class's name.
    if not has_several or (has_words and not is_wrapped):
        return None
    are_tags = any(_has_spans(tags) for _, tags in seen) or _are_tags(seen)
    return "tagging" if are_tags and len(task.text) == 1 else "multilabel"


def _are_tags(seen: Sequence[tuple[Any, list[Any]]]) -> bool:
    """Tags come one for each word, from a small set. Unlike a text's labels, they repeat."""
    rows = [list(map(str, tags)) for _, tags in seen]
    words = (text if isinstance(text, list) else as_text(text).split() for text, _ in seen)
    fits = [len(each) == len(tags) for each, tags in zip(words, rows, strict=True)]
    every = [tag for tags in rows for tag in tags]
    if len(set(every)) > max(len(every) / 2, _FEW_TAGS):
        return False
    repeats = sum(len(set(tags)) < len(tags) for tags in rows)
    repeat = repeats > (0 if OUTSIDE in every else _SHARE_OF_SLIPS * len(rows))
    are_lists = all(isinstance(text, list) for text, _ in seen)
    return (repeat and 2 * sum(fits) > len(fits)) or (are_lists and all(fits))


def _has_spans(items: Sequence[Any]) -> bool:
    return any(isinstance(each, list | tuple | dict) for each in items)
