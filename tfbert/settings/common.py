"""The settings that several jobs share."""

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import Any

from tfbert.errors import TfbertError
from tfbert.settings.checks import DataFrame, checked, flag
from tfbert.settings.choices import Hub
from tfbert.settings.columns import columns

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
TABLE_OPTIONS = ("encoding", "columns", "separator", "quote", "missing_label")


@dataclass(frozen=True, kw_only=True)
class Settings:
    overwrite: bool = flag(False, "Replace an earlier result in the same place.")

    def __post_init__(self) -> None:
        for each in fields(self):
            value = checked(f"--{each.name}", getattr(self, each.name), each)
            object.__setattr__(self, each.name, value)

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
        None, "The text column, or two for pairs. Default: the task's, or else `text`."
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
        if (count := len(columns(self.text))) > 2:
            raise TfbertError(
                f"--text names {count} columns. Give one, or two for pairs. "
                "Put a name that has spaces in quotes."
            )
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
        if (self.model is None) == (self.init_checkpoint is None) and not self._from_scratch():
            raise TfbertError(
                "Name the model to start from, with either --model (such as --model tiny) "
                "or --init_checkpoint."
            )

    def _from_scratch(self) -> bool:
        return False


# These are no methods, because all that a settings object shows is public.


def given(settings: Settings) -> dict[str, Any]:
    """The settings that are not at their defaults."""
    return {f.name: getattr(settings, f.name) for f in fields(settings) if settings._is_set(f.name)}


def as_flags(values: Mapping[str, Any]) -> list[str]:
    """Settings as the words of a command."""
    words: list[str] = []
    for name, value in values.items():
        if isinstance(value, dict):
            value = tuple(f"{key}={each}" for key, each in value.items())
        words += (
            [f"--{name}", *map(str, value)] if isinstance(value, tuple) else [f"--{name}={value}"]
        )
    return words


def model_flags(settings: VocabularySettings) -> list[str]:
    """The flags with which another job gets the same vocabulary."""
    model = settings.model or getattr(settings, "init_checkpoint", None)
    flags = {
        "model": model or ("MODEL" if settings.vocab_file else "tiny"),
        "hub": None if settings.hub == VocabularySettings.hub else settings.hub,
        "vocab_file": settings.vocab_file,
        "do_lower_case": settings.do_lower_case,
    }
    return [word for k, v in flags.items() if v is not None for word in (f"--{k}", str(v))]


def dialect_problem(separator: str | None, quote: str | None) -> str | None:
    if quote is not None and quote != "none" and (len(quote) != 1 or quote.isspace()):
        return f"quote is {quote!r}, and must be one character or none"
    if separator is not None and (not separator or set(separator) & {"\r", "\n", quote or '"'}):
        return f"separator is {separator!r}, and cannot be empty, a line break or the quote"
    return None


def from_scratch(settings: ModelSettings) -> bool:
    return settings._from_scratch()
