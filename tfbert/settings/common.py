"""How a setting is declared and checked, and the settings that several jobs share."""

import math
import operator
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from tfbert.errors import TfbertError, listing
from tfbert.settings.choices import Hub

_BOUNDS = {
    "at_least": operator.ge,
    "above": operator.gt,
    "at_most": operator.le,
    "below": operator.lt,
}


def flag(default: Any, help: str, **bounds: float) -> Any:
    return field(default=default, metadata={"help": help, "bounds": bounds})


def choices(annotation: Any) -> tuple[str, ...]:
    """The values that a `Literal`, or an optional one, allows."""
    literals = [t for t in (annotation, *get_args(annotation)) if get_origin(t) is Literal]
    return get_args(literals[0]) if literals else ()


@dataclass(frozen=True, kw_only=True)
class Settings:
    overwrite: bool = flag(False, "Replace an earlier result in the same place.")

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            if value is None:
                continue
            if (allowed := choices(each.type)) and value not in allowed:
                raise TfbertError(f"--{each.name} is {value!r}. Use one of: {listing(allowed)}.")
            bounds = each.metadata["bounds"].items()
            if not all(math.isfinite(value) and _BOUNDS[b](value, limit) for b, limit in bounds):
                rule = " and ".join(f"{b.replace('_', ' ')} {limit}" for b, limit in bounds)
                raise TfbertError(f"--{each.name} is {value}, and must be {rule}.")

    def _is_set(self, name: str) -> bool:
        return getattr(self, name) != getattr(type(self), name)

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

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.text_columns) > 2:
            raise TfbertError(
                f"--text names {len(self.text_columns)} columns. Give one, or two for pairs. "
                "Put a name that has spaces in quotes."
            )

    @property
    def text_columns(self) -> tuple[str, ...]:
        return (self.text,) if isinstance(self.text, str) else tuple(self.text or ())


@dataclass(frozen=True, kw_only=True)
class VocabularySettings(Settings):
    model: str | Path | None = flag(None, "The model whose vocabulary to use. Default: tiny.")
    hub: Hub = flag("huggingface", "Where tiny, mini, small, medium and base come from.")
    vocab_file: str | Path | None = flag(None, "A vocab.txt to use in place of the model's.")
    do_lower_case: bool | None = flag(
        None, "Lower-case the text and drop its accents. Default: as the vocabulary needs."
    )


@dataclass(frozen=True, kw_only=True)
class ModelSettings(VocabularySettings):
    model: str | Path | None = flag(
        None,
        "tiny, mini, small, medium or base; a Hugging Face name, TF Hub handle or KerasHub preset; "
        "or the folder of any of those, of a Google checkpoint, or of a run.",
    )
    init_checkpoint: str | Path | None = flag(
        None, "A Google checkpoint, such as DIR/bert_model.ckpt, in place of --model."
    )
    bert_config_file: str | Path | None = flag(
        None, "The config of a Google checkpoint. Default: the bert_config.json beside it."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.model is None) == (self.init_checkpoint is None) and not self.from_scratch:
            raise TfbertError(
                "Name the model to start from, with either --model (such as --model tiny) "
                "or --init_checkpoint."
            )

    @property
    def from_scratch(self) -> bool:
        return False
