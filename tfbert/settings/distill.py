"""The settings of distill."""

from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import Literal

from tfbert.errors import TfbertError
from tfbert.settings.checks import DataFrame, flag
from tfbert.settings.common import AUTO, MODELS, TABLE_OPTIONS
from tfbert.settings.records import DATA_FLAGS
from tfbert.settings.training import FinetuneSettings

MINUTES = 20.0


@dataclass(frozen=True, kw_only=True)
class DistillSettings(FinetuneSettings):
    """Train a small model, the student, to give the answers of a large one, its teacher."""

    teacher: str | Path | tuple[str | Path, ...] = flag(
        MISSING, "A finished run, an ONNX export or a fine-tuned hub model. Several are averaged."
    )
    model: str | Path | None = flag(None, f"The student: {MODELS} Default: tiny.")
    teacher_layers: int | None = flag(
        None, "In place of --model: so many of the first teacher's lowest layers.", at_least=1
    )
    records: str | Path | None = flag(
        None, "The labelled rows, for any tokenizer. Default: the teacher's own record set."
    )
    unlabelled_data: str | Path | DataFrame | None = flag(
        None, "More texts, as a table with the task's text columns, or a .txt with one a line."
    )
    minutes: float | None = flag(
        None, f"How long it may take, downloads aside. Default: {MINUTES:g}.", above=0
    )
    teacher_texts: int | None = flag(
        None,
        "About how many texts the teacher labels: first the real ones, and then new ones. "
        "Default: by --minutes.",
        at_least=1,
    )
    teacher_precision: Literal["auto", "float32", "int8"] = flag(
        "auto", "`auto` is int8 where that is faster and gives nearly the same answers."
    )
    label_weight: float = flag(
        0.3,
        "A labelled row's own label counts this much, and the teacher the rest.",
        at_least=0,
        at_most=1,
    )
    teacher_temperature: float | None = flag(
        None,
        "Softens the teacher's probabilities of classes, so that the student also learns which "
        "classes are near the right one. Default: 2 with over ten classes, and otherwise 1.",
        at_least=1,
    )
    recipe: Literal["fitted"] | None = flag(None, "A student has only this one. Default: fitted.")
    num_train_epochs: float | None = flag(
        None, "Passes over all the student's texts. Default: by --minutes.", above=0
    )

    def _check_model(self) -> None:
        if self.teacher == ():
            raise TfbertError("--teacher is empty. Name a finished run or a fine-tuned hub model.")
        if self.model == AUTO:
            raise TfbertError("Only finetune can choose a model. Name the student, such as tiny.")
        named = [n for n in ("model", "init_checkpoint", "teacher_layers") if self._is_set(n)]
        if len(named) > 1:
            raise TfbertError(f"--{named[0]} and --{named[1]} both name the student. Give one.")

    def _check_budget(self) -> None:
        """--minutes needs no other flag."""

    def _of_data(self) -> tuple[str, ...]:
        shared = ("text", *TABLE_OPTIONS) if self._is_set("unlabelled_data") else ()
        return tuple(name for name in DATA_FLAGS if name not in shared)


def teacher_names(settings: DistillSettings) -> tuple[str | Path, ...]:
    return settings.teacher if isinstance(settings.teacher, tuple) else (settings.teacher,)
