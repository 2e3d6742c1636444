"""The settings of `distill`."""

from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import Any, Literal

from tfbert.runtime.errors import TfbertError
from tfbert.settings.dataset import DATA_FLAGS
from tfbert.settings.finetune import FinetuneSettings
from tfbert.settings.flags import DATAFRAME_NAME, DataFrame, flag
from tfbert.settings.model import AUTO, MODEL_SOURCES_HELP
from tfbert.settings.table import TABLE_OPTIONS

DEFAULT_DISTILL_MINUTES = 20.0


@dataclass(frozen=True, kw_only=True)
class DistillSettings(FinetuneSettings):
    """Distil a large model, the teacher, into a small student that matches its predictions."""

    teacher: str | Path | tuple[str | Path, ...] = flag(
        MISSING,
        "The teacher: a finished run, an ONNX export or a fine-tuned Hugging Face model. "
        "The predictions of several teachers are averaged.",
    )
    model: str | Path | None = flag(None, f"The student: {MODEL_SOURCES_HELP} Default: tiny.")
    teacher_layers: int | None = flag(
        None,
        "Start the student from this many of the first teacher's lowest layers, "
        "in place of --model.",
        at_least=1,
    )
    speedup: float | None = flag(
        None,
        "Structured pruning: make the student from the first teacher, in place of --model, so "
        "that its int8 export has this many times the throughput of the teacher's.",
        above=1,
    )
    records: str | Path | None = flag(
        None,
        "A record set with the labelled rows, which may have been made for any tokenizer. "
        "Default: the teacher's own record set.",
    )
    minutes: float | None = flag(
        None,
        f"The time budget, not counting downloads. Default: {DEFAULT_DISTILL_MINUTES:g}.",
        above=0,
    )
    teacher_texts: int | None = flag(
        None,
        "About how many texts the teacher labels: first the real texts, and then texts from "
        "data augmentation. Default: set by --minutes.",
        at_least=1,
    )
    teacher_precision: Literal["auto", "float32", "int8"] = flag(
        "auto",
        "The precision that the teacher runs in. "
        "`auto` is int8 where that is faster and gives nearly the same predictions.",
    )
    label_weight: float = flag(
        0.3,
        "The weight of a labelled row's true label. The teacher's soft label gets the rest.",
        at_least=0,
        at_most=1,
    )
    teacher_temperature: float | None = flag(
        None,
        "The distillation temperature. It softens the teacher's class probabilities, so that the "
        "student also learns which classes resemble the right one. "
        "Default: 2 with --speedup or with over ten classes, and otherwise 1.",
        at_least=1,
    )
    recipe: Literal["fitted"] | None = flag(
        None, "Where the default hyperparameters come from. Default: fitted, the only choice."
    )
    num_train_epochs: float | None = flag(
        None,
        "The number of epochs over all of the student's texts. Default: set by --minutes.",
        above=0,
    )

    @property
    def recipe_name(self) -> str:
        """Always the fitted recipe, even for a student from a Google checkpoint."""
        return "fitted"

    @property
    def teachers(self) -> tuple[str | Path, ...]:
        """The value of --teacher as a tuple, even if it is one teacher."""
        return self.teacher if isinstance(self.teacher, tuple) else (self.teacher,)

    @property
    def starts_from_teacher(self) -> bool:
        """Whether the student is made from the first teacher, and not from --model."""
        return self.speedup is not None or self.teacher_layers is not None

    def data_flags(self) -> dict[str, Any]:
        """Returns the settings for `make_records`, without the texts that the teacher labels."""
        flags = super().data_flags()
        flags.pop("unlabelled_data", None)
        return flags

    def get_json_substitutes(self) -> dict[str, Any]:
        """Returns the teachers as strings, and a placeholder for a DataFrame of texts."""
        unlabelled_data = self.unlabelled_data
        if isinstance(unlabelled_data, DataFrame):
            unlabelled_data = DATAFRAME_NAME
        teachers = tuple(str(teacher) for teacher in self.teachers)
        return {"teacher": teachers, "unlabelled_data": unlabelled_data}

    def _check_model(self) -> None:
        if not self.teachers:
            raise TfbertError("--teacher is empty. Name a finished run or a fine-tuned hub model.")
        if self.model == AUTO:
            raise TfbertError("Only finetune can choose a model. Name the student, such as tiny.")
        student_flags = ("model", "init_checkpoint", "teacher_layers", "speedup")
        given = [name for name in student_flags if self._is_given(name)]
        if len(given) > 1:
            raise TfbertError(f"--{given[0]} and --{given[1]} both name the student. Give one.")

    def _check_time_budget(self) -> None:
        """Accepts --minutes under any recipe."""

    def _list_record_flags(self) -> tuple[str, ...]:
        # Distillation reads the unlabelled table itself, and needs these flags even with --records.
        read_directly = {"unlabelled_data"}
        if self._is_given("unlabelled_data"):
            read_directly |= {"text", *TABLE_OPTIONS}
        return tuple(name for name in DATA_FLAGS if name not in read_directly)
