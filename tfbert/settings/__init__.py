"""Each job's settings. A field is a flag of the same name, and its `help` is the flag's help.

This file has how a flag is declared and checked, and the settings that several jobs share.
Nothing here loads TensorFlow, so --help and mistakes in flags need not wait for it.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, Field, dataclass, field, fields
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Protocol, get_args, get_origin, runtime_checkable

from tfbert.runtime.config import Hub, columns
from tfbert.runtime.errors import TfbertError, listing

_BOUNDS = {
    "at_least": operator.ge,
    "above": operator.gt,
    "at_most": operator.le,
    "below": operator.lt,
}

# These change how a job runs and where it writes, and never what it trains.
NO_EFFECT_ON_RESULT = frozenset(
    {
        "output_dir",
        "overwrite",
        "baselines",
        "eval_batch_size",
        "save_checkpoints_steps",
        "gradient_accumulation_steps",
    }
)
AUTO = "auto"
MODELS = (
    "tiny, mini, small, medium or base; a Hugging Face NAME or NAME@REVISION, a TF Hub handle or a "
    "KerasHub preset; or the folder of any of those, of a Google checkpoint, or of a run."
)
TABLE_FLAGS = ("data", "dev_data", "test_data", "unlabelled_data")  # each names a table
TABLE_OPTIONS = ("encoding", "columns", "separator", "quote", "missing_label")
# These decide what a record holds. The others decide only how outputs are read.
OF_RECORDS = ("doc_stride", "max_query_length")

SEPARATOR_WORDS = {"tab": "\t", "\\t": "\t", "space": " "}


@runtime_checkable
class DataFrame(Protocol):
    """pandas' own, known by a method so that settings need not import pandas."""

    def itertuples(self, index: bool = ..., name: Any = ...) -> Any: ...


_TYPES: dict[type, tuple[Any, str]] = {  # what passes for each, and its name in a message
    bool: (bool, "true or false"),
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    str: (str, "a string"),
    Path: (PathLike, "a path"),
    tuple: (list | tuple, "a list"),
    dict: (Mapping, "a table"),
    DataFrame: (DataFrame, "a pandas DataFrame"),
}


def flag(default: Any, help: str, **bounds: float) -> Any:
    return field(default=default, metadata={"help": help, "bounds": bounds})


def choices(annotation: Any) -> tuple[str, ...]:
    """The values that a `Literal`, or an optional one, allows."""
    literals = [t for t in (annotation, *get_args(annotation)) if get_origin(t) is Literal]
    return get_args(literals[0]) if literals else ()


def checked(name: str, value: Any, declared: Field[Any]) -> Any:
    """The value as its declared type. `name` is what a message calls it."""
    if value is None and NoneType in get_args(declared.type):
        return None
    if not (allowed := choices(declared.type)):
        typed = _typed(name, value, declared.type)
    elif (typed := value) not in allowed:
        raise TfbertError(f"{name} is {value!r}. Use one of: {listing(allowed)}.")
    bounds = declared.metadata["bounds"].items()
    if not all(math.isfinite(typed) and _BOUNDS[b](typed, limit) for b, limit in bounds):
        rule = " and ".join(f"{b.replace('_', ' ')} {limit}" for b, limit in bounds)
        raise TfbertError(f"{name} is {value}, and must be {rule}.")
    return typed


def _typed(name: str, value: Any, annotation: Any) -> Any:
    """The value as the plain type that is declared: 2 for a float is 2.0, and a list a tuple."""
    options = get_args(annotation) if isinstance(annotation, UnionType) else [annotation]
    for option in options:
        kind, inner = get_origin(option) or option, get_args(option)
        if kind is Any or (kind is DataFrame and isinstance(value, DataFrame)):
            return value
        if kind not in _TYPES or (isinstance(value, bool) and kind is not bool):
            continue
        if isinstance(value, _TYPES[kind][0]):
            if kind is dict:
                return {key: _typed(name, each, inner[1]) for key, each in value.items()}
            return tuple(_typed(name, v, inner[0]) for v in value) if inner else kind(value)
    wanted = dict.fromkeys(_TYPES[k][1] for o in options if (k := get_origin(o) or o) in _TYPES)
    raise TfbertError(f"{name} is {value!r:.60}, and must be {' or '.join(wanted)}.")


@dataclass(frozen=True, kw_only=True)
class Settings:
    overwrite: bool = flag(False, "Replace an earlier result in the same place.")

    def __post_init__(self) -> None:
        for each in fields(self):
            value = checked(f"--{each.name}", getattr(self, each.name), each)
            object.__setattr__(self, each.name, value)

    def given(self) -> dict[str, Any]:
        """The settings that are not at their defaults."""
        return {name: value for name, value in vars(self).items() if self._is_set(name)}

    def _is_set(self, name: str) -> bool:
        value = getattr(self, name)
        return isinstance(value, DataFrame) or value != getattr(type(self), name, MISSING)

    def _needs(self, name: str, other: str, *values: object) -> None:
        """Refuses a setting that would have no effect."""
        if self._is_set(name) and getattr(self, other) not in values:
            wanted = " or ".join(str(value).lower() for value in values)
            raise TfbertError(
                f"--{name} needs --{other} {wanted}. Change the one or drop the other."
            )


@dataclass(frozen=True, kw_only=True)
class TableSettings(Settings):
    text: str | tuple[str, ...] | None = flag(
        None, "The text column, two for pairs, or any number. Default: the task's, or else `text`."
    )
    encoding: str = flag("utf-8", "The table's text encoding.")
    columns: str | tuple[str, ...] | None = flag(
        None, "A name for each column of a file that has no header."
    )
    separator: str | None = flag(
        None,
        "What stands between cells, such as @, tab or space. "
        "Default: whichever of tab, comma, ; and | gives the columns.",
    )
    quote: str | None = flag(
        None, 'The character that quotes a cell, or `none`. Default: ", if the file uses quotes.'
    )
    missing_label: str | int | tuple[str | int, ...] | None = flag(
        None, "Labels that mean that a row has none, such as -1. Those rows are left out."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if problem := dialect_problem(self.separator, self.quote):
            raise TfbertError(f"--{problem}.")


@dataclass(frozen=True, kw_only=True)
class LabelSettings(TableSettings):
    label: str | tuple[str, ...] | None = flag(
        None,
        "The label column, or a column of 0 and 1 for each of several labels. "
        "Default: the task's, or else `label`.",
    )
    label_separator: str | None = flag(
        None,
        "What stands between the labels in a cell, such as / or space. "
        "Default: the task's, or else any of comma, ; and |.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.label, tuple) and len(self.label) < 2:
            object.__setattr__(self, "label", next(iter(self.label), None))
        if self.label_separator == "":
            raise TfbertError("--label_separator is empty. Give what stands between the labels.")


@dataclass(frozen=True, kw_only=True)
class VocabularySettings(Settings):
    model: str | Path | None = flag(None, "The model whose vocabulary to use. Default: tiny.")
    hub: Hub = flag("huggingface", "Where tiny, mini, small, medium and base come from.")
    vocab_file: str | Path | None = flag(
        None, "A vocab.txt or tokenizer.json. Default: the model's."
    )
    do_lower_case: bool | None = flag(
        None, "Lower-case the text and drop its accents. Default: as the vocabulary needs."
    )

    def model_flags(self) -> list[str]:
        """The flags with which another job gets the same vocabulary."""
        model = self.model or getattr(self, "init_checkpoint", None)
        flags = {
            "model": model or ("MODEL" if self.vocab_file else "tiny"),
            "hub": None if self.hub == VocabularySettings.hub else self.hub,
            "vocab_file": self.vocab_file,
            "do_lower_case": self.do_lower_case,
        }
        return [word for k, v in flags.items() if v is not None for word in (f"--{k}", str(v))]


@dataclass(frozen=True, kw_only=True)
class ModelSettings(VocabularySettings):
    model: str | Path | None = flag(None, MODELS)
    init_checkpoint: str | Path | None = flag(
        None, "A Google checkpoint, such as DIR/bert_model.ckpt, in place of --model."
    )
    bert_config_file: str | Path | None = flag(
        None, "The config of a Google checkpoint. Default: the bert_config.json beside it."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_model()

    def _check_model(self) -> None:
        if (self.model is None) == (self.init_checkpoint is None) and not self.from_scratch:
            raise TfbertError(
                "Name the model to start from, with either --model (such as --model tiny) "
                "or --init_checkpoint."
            )

    @property
    def from_scratch(self) -> bool:
        return False


def as_flags(values: Mapping[str, Any]) -> list[str]:
    """Settings as the words of a command."""
    words: list[str] = []
    for name, value in values.items():
        if isinstance(value, dict):
            value = tuple(f"{key}={each}" for key, each in value.items())
        is_list = isinstance(value, tuple)
        words += [f"--{name}", *map(str, value)] if is_list else [f"--{name}={value}"]
    return words


def dialect_problem(separator: str | None, quote: str | None) -> str | None:
    if quote is not None and quote != "none" and (len(quote) != 1 or quote.isspace()):
        return f"quote is {quote!r}, and must be one character or none"
    if separator is not None and (not separator or set(separator) & {"\r", "\n", quote or '"'}):
        return f"separator is {separator!r}, and cannot be empty, a line break or the quote"
    return None


@dataclass(frozen=True, kw_only=True)
class WindowSettings(Settings):
    """The flags of run_squad.py. They are keys of a task, which each later job may set anew."""

    doc_stride: int | None = flag(
        None,
        "Tokens from one window of a long text to the next. "
        "Default: the task's, or else 128 for a passage and half a window for tagging.",
        at_least=1,
    )
    max_query_length: int | None = flag(
        None, "The most tokens of a question. Default: the task's, or else 64.", at_least=1
    )
    n_best_size: int | None = flag(
        None,
        "How many starts, ends and answers to consider. Default: the task's, or else 20.",
        at_least=1,
    )
    max_answer_length: int | None = flag(
        None, "The most tokens of an answer. Default: the task's, or else 30.", at_least=1
    )
    version_2_with_negative: bool | None = flag(
        None, "Whether a question may have no answer. Default: whether a train question has none."
    )
    null_score_diff_threshold: float | None = flag(
        None,
        "Give no answer where its score beats the best answer's by more than this. "
        "Default: the best on dev, or else 0.",
        above=-1e30,
    )


WINDOW_FLAGS = tuple(each.name for each in fields(WindowSettings) if each.name != "overwrite")
KIND_KEYS = ("label_separator", *WINDOW_FLAGS)  # which only some kinds of task have


@dataclass(frozen=True)
class TableOptions:
    encoding: str = "utf-8"
    columns: tuple[str, ...] = ()  # the header of a file that has none
    separator: str | None = None
    quote: str | None = None  # a character, or "none"
    missing_label: tuple[str, ...] = ()
    has_words: bool = False  # the task's texts may be lists of words, or have a word on each line
    # Whether label ids should become the names that a file gives for them.
    takes_names: Callable[[Sequence[str]], bool] = field(default=bool, repr=False, compare=False)

    @property
    def is_delimited(self) -> bool:
        return bool(self.columns or self.separator or self.quote)


def table_options(given: Mapping[str, Any]) -> TableOptions:
    """From flags, or from the keys of a task file."""
    values = {name: given[name] for name in TABLE_OPTIONS if given.get(name) is not None}
    marks = values.get("missing_label", ())
    values["missing_label"] = tuple(map(str, marks if isinstance(marks, list | tuple) else [marks]))
    values["columns"] = columns(values.get("columns"))
    if separator := values.get("separator"):
        values["separator"] = SEPARATOR_WORDS.get(separator, separator)
    return TableOptions(**values)
