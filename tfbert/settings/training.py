"""The settings of the jobs that train: finetune, pretrain, distill and grid."""

import math
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import Any, Literal

from tfbert.runtime.config import ClassWeights, HeadKind, Pooling, Precision
from tfbert.runtime.errors import TfbertError
from tfbert.settings import (
    AUTO,
    MODELS,
    NO_EFFECT_ON_RESULT,
    TABLE_OPTIONS,
    DataFrame,
    ModelSettings,
    Settings,
    WindowSettings,
    as_flags,
    flag,
)
from tfbert.settings.data import DATA_FLAGS, OF_PRETRAINING, DataSettings, MakeRecordsSettings

DISTILL_MINUTES = 20.0

# The grid places its own files, and --model takes the folder of a Google checkpoint.
_NOT_IN_A_GRID = {"output_dir", "overwrite", "records", "init_checkpoint", "bert_config_file"}
PRETRAINING_RECORDS = (*OF_PRETRAINING, "max_seq_length", "truncation", "head_length")


@dataclass(frozen=True, kw_only=True)
class TrainingSettings(ModelSettings):
    records: str | Path | None = flag(
        None, "A record set, or TFRecords from Google's script. Default: the newest in records/."
    )
    output_dir: str | Path | None = flag(
        None, "The run's folder. An unfinished run there resumes. Default: a new one under runs/."
    )
    max_seq_length: int | None = flag(
        None,
        "Tokens in a record. Default: that of the records, of make_records, or of --model auto.",
        at_least=1,
    )
    train_batch_size: int | None = flag(
        None,
        "Examples of each task in a step, over all devices. Default: the task's, or else 32.",
        at_least=1,
    )
    gradient_accumulation_steps: int = flag(
        1, "Take each batch in this many parts. The update is the same, in less memory.", at_least=1
    )
    eval_batch_size: int = flag(128, "Examples in a batch of dev or test.", at_least=1)
    learning_rate: float | None = flag(
        None, "The peak rate. Default: by the recipe and the model's size.", above=0
    )
    num_train_epochs: float | None = flag(
        None, "Passes over the records. Default: by the model's and the data's size.", above=0
    )
    num_train_steps: int | None = flag(
        None, "Steps in all. Default: by --num_train_epochs.", at_least=1
    )
    warmup_proportion: float = flag(0.1, "The share of steps that warm up.", at_least=0, at_most=1)
    num_warmup_steps: int | None = flag(
        None, "Steps that warm up. Default: by --warmup_proportion.", at_least=0
    )
    weight_decay: float = flag(0.01, "Decoupled decay, except of norms and biases.", at_least=0)
    layer_decay: float = flag(
        1.0, "Each layer's rate as a share of the rate above it, e.g. 0.95.", above=0, at_most=1
    )
    dropout: float | None = flag(
        None,
        "Sets every dropout rate. Default: the model's, unless the recipe turns it off.",
        at_least=0,
        below=1,
    )
    precision: Precision = flag(
        "auto", "What to compute in. `auto` is half precision where the processor gains by it."
    )
    xla: bool | None = flag(
        None,
        "Compile the steps; false compiles nothing. Default: on a GPU, or where that repays.",
    )
    eval_steps: int | None = flag(
        None,
        "Steps between dev scores; 0 is only at the end. Default: by the run's length.",
        at_least=0,
    )
    save_checkpoints_steps: int = flag(
        1000, "Steps between checkpoints; 0 is only at the end.", at_least=0
    )
    random_seed: int = flag(
        12345, "Seeds new weights, data order, masks, dropout and any split of --data.", at_least=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.num_train_epochs is not None and self.num_train_steps is not None:
            raise TfbertError(
                "--num_train_epochs and --num_train_steps both set the run's length. Give only one."
            )
        if self.num_warmup_steps is not None and self._is_set("warmup_proportion"):
            raise TfbertError(
                "--warmup_proportion and --num_warmup_steps both set the warm-up. Give only one."
            )

    @property
    def has_length(self) -> bool:
        return self.num_train_steps is not None or self.num_train_epochs is not None

    @property
    def has_warmup(self) -> bool:
        return self._is_set("num_warmup_steps") or self._is_set("warmup_proportion")

    def storable(self) -> dict[str, Any]:
        """In place of the settings that JSON could not hold."""
        return {}

    def as_typed(self, records: Path) -> list[str]:
        """The flags that the user gave, with `records` for the data, for a report's commands."""
        given, dropped = self.given() | self.storable(), {*NO_EFFECT_ON_RESULT, *self._of_data()}
        kept = {k: v for k, v in given.items() if k not in dropped and v is not None}
        return as_flags(kept | {"records": records})

    def _of_data(self) -> tuple[str, ...]:
        return DATA_FLAGS


@dataclass(frozen=True, kw_only=True)
class StudySettings(Settings):
    """The two studies' methods, which `training/studies.py` has. All are off by default."""

    head: HeadKind | None = flag(
        None,
        "Each task's head. `mlp` has two hidden layers; `bert` adds a layer before those. "
        "Default: linear, or that of the run in --model.",
    )
    loss_weighting: Literal["sum", "fixed", "uncertainty"] = flag(
        "fixed", "How tasks' losses add up: plainly, by their own weights, or by learned ones."
    )
    task_weights: dict[str, float] | None = flag(
        None, "Fixed weights, each as TASK=N. Default: the task's, or else 1."
    )
    task_sampling: Literal["all", "size"] = flag(
        "all", "A step takes a batch from all tasks, or from one that is drawn by its size."
    )
    sampling_temperature: float = flag(
        1.0, "With T, a task's chance goes as its size to the power 1/T.", above=0
    )
    task_prefix: Literal["none", "word", "token"] | None = flag(
        None,
        "Name the task after [CLS], by a word of the vocabulary or by a new token. Default: as in "
        "a run in --model that has the same tasks, or else none.",
    )
    smart: Literal["none", "random", "adversarial"] = flag(
        "none", "Add SMART's term, which penalises changes under perturbed embeddings."
    )
    smart_weight: float = flag(5.0, "The weight of SMART's term.", at_least=0)
    smart_noise: float | None = flag(
        None, "The noise's deviation. Default: 0.1 for random, 1e-5 for adversarial.", above=0
    )
    smart_step: float = flag(1e-3, "The adversarial step, under the max norm.", above=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        for task, weight in (self.task_weights or {}).items():
            if not 0 <= weight < math.inf:
                raise TfbertError(f"--task_weights gives {task} {weight}. Use a number from 0 up.")
        self._needs("task_weights", "loss_weighting", "fixed")
        self._needs("sampling_temperature", "task_sampling", "size")
        self._needs("smart_weight", "smart", "random", "adversarial")
        self._needs("smart_noise", "smart", "random", "adversarial")
        self._needs("smart_step", "smart", "adversarial")

    def task_chances(self, rows: Mapping[str, int]) -> dict[str, float] | None:
        """Each task's of being a step's only one. None is every task in every step."""
        if self.task_sampling == "all":
            return None
        power, largest = 1 / self.sampling_temperature, max(rows.values())
        odds = {task: (count / largest) ** power for task, count in rows.items()}
        return {task: odd / sum(odds.values()) for task, odd in odds.items()}


STUDY_FLAGS = tuple(each.name for each in fields(StudySettings) if each.name != "overwrite")


@dataclass(frozen=True, kw_only=True)
class FinetuneSettings(StudySettings, WindowSettings, TrainingSettings, DataSettings):
    """Fine-tune a pretrained BERT on a table or a record set, and report how good it is."""

    model: str | Path | None = flag(None, f"`{AUTO}`, to have one chosen for --minutes; {MODELS}")
    minutes: float | None = flag(
        None, "How long --model auto may take, downloads aside. Default: 10.", above=0
    )
    recipe: Literal["fitted", "google"] | None = flag(
        None,
        "Where defaults come from: rules that fit the model and the data, or Google's script. "
        "Default: fitted, or google with --init_checkpoint.",
    )
    num_train_steps: int | None = flag(
        None, "Steps in all; 0 only fits the heads. Default: by --num_train_epochs.", at_least=0
    )
    head_fit_rows: int | None = flag(
        None,
        "Start a new head from a fit to the frozen encoder's vectors of this many rows; "
        "0 starts it at random. Default: by the recipe.",
        at_least=0,
    )
    reset_pooler: bool | None = flag(
        None, "Start the pooler as one that passes the [CLS] vector on. Default: by the recipe."
    )
    token_dropout: float | None = flag(
        None,
        "The share of tokens that training leaves out of each text. Default: 0, except for a "
        "student of over ten classes.",
        at_least=0,
        below=1,
    )
    frozen_layers: int | None = flag(
        None, "Leave this many lower layers, and the embeddings, as they are.", at_least=0
    )
    patience: int | None = flag(
        None,
        "Stop after this many dev scores without a better one; 0 never stops. "
        "Default: by the recipe, or 0 if the run's length is given.",
        at_least=0,
    )
    calibrate: bool | None = flag(
        None,
        "Fit the temperature of the probabilities on dev. Default: by the recipe, which also "
        "takes the folds where dev is small.",
    )
    skip_copies: bool | None = flag(
        None, "Train once on copies of a text that share a label. Default: by the recipe."
    )
    class_weights: ClassWeights | None = flag(
        None, "`balanced` weighs a task's classes equally. Default: the task's, or else none."
    )
    class_temperature: float = flag(
        1.0, "With T, a class's share of an epoch goes as its size to the power 1/T.", at_least=1
    )
    correct_priors: bool | None = flag(
        None,
        "After training, shift the class priors to the best accuracy plus macro-F1 on dev, which "
        "skews the probabilities. Default: only under --metric macro_f1, and only the answers.",
    )
    head_learning_rate: float | None = flag(
        None, "The heads' peak rate. Default: by the recipe.", above=0
    )
    pooling: Pooling | None = flag(
        None,
        "What heads read: BERT's pooler, the [CLS] vector, or the mean of all tokens. "
        "Default: pooler, or that of the run in --model.",
    )
    swap_pairs: bool = flag(True, "Swap the texts of a symmetric pair at random, in training.")
    average_weights: bool | None = flag(
        None,
        "Also score the mean of the weights since the warm-up, and keep it if it is best. "
        "Default: false.",
    )
    ngrams: bool | None = flag(
        None,
        "Add a linear model of all of a text's tokens and their pairs to the encoder's answer. "
        "Default: true, except under --recipe google.",
    )
    baselines: bool = flag(True, "Where a task has no n-grams, fit a simple model to compare with.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.head_fit_rows and self.head not in (None, "linear"):
            raise TfbertError("--head_fit_rows needs --head linear. Drop the one or the other.")
        if self.ngrams and self.recipe_name == "google":
            raise TfbertError(
                "Google's recipe has no n-grams. Drop --ngrams, or add --recipe fitted."
            )
        for name in ("vocab_file", "do_lower_case", "bert_config_file", "hub"):
            if self.model == AUTO and self._is_set(name):
                raise TfbertError(f"--model auto chooses the model, so drop --{name}.")
        if self.has_table and self.records is not None:
            raise TfbertError("--records and --data or --dataset both name the data. Give one.")
        self._check_budget()
        if not self.has_table and (idle := list(filter(self._is_set, self._of_data()))):
            raise TfbertError(f"--{idle[0]} needs --data or --dataset. Records have it already.")

    @property
    def has_table(self) -> bool:
        return self._is_set("data") or self._is_set("dataset")

    @property
    def recipe_name(self) -> str:
        return self.recipe or ("google" if self.init_checkpoint else "fitted")

    def data_flags(self) -> dict[str, Any]:
        """Those that were given, and that are for the records."""
        return {name: value for name, value in self.given().items() if name in DATA_FLAGS}

    def _check_budget(self) -> None:
        self._needs("minutes", "model", AUTO)


@dataclass(frozen=True, kw_only=True)
class PretrainSettings(TrainingSettings):
    """Pretrain a BERT further, or from random weights, on records for MLM and NSP."""

    bert_config_file: str | Path | None = flag(
        None,
        "The config of a Google checkpoint. With --vocab_file, and no model or checkpoint, "
        "training starts from random weights. Default: the bert_config.json beside a checkpoint.",
    )
    task_adaptation: bool = flag(
        False, "Train on MLM alone, with all frozen but the embeddings and the MLM head."
    )
    mlm_head: Literal["checkpoint", "linear"] = flag(
        "checkpoint", "BERT's own MLM head, from the model if it has one, or a new linear layer."
    )
    dynamic_masking: bool = flag(False, "Mask afresh on each pass after the first.")
    max_predictions_per_seq: int | None = flag(
        None, "Only checked against the records. Default: theirs.", at_least=1
    )
    masked_lm_prob: float | None = flag(
        None, "The share that fresh masks take. Default: the records', or 0.15.", above=0, at_most=1
    )
    do_whole_word_mask: bool | None = flag(
        None, "Whether fresh masks take whole words. Default: as the records do, or else false."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._needs("masked_lm_prob", "dynamic_masking", True)
        self._needs("do_whole_word_mask", "dynamic_masking", True)

    @property
    def from_scratch(self) -> bool:
        nothing = self.model is None and self.init_checkpoint is None
        return nothing and self.bert_config_file is not None and self.vocab_file is not None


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
    minutes: float | None = flag(
        None, f"How long it may take, downloads aside. Default: {DISTILL_MINUTES:g}.", above=0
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

    @property
    def recipe_name(self) -> str:
        return "fitted"

    @property
    def teachers(self) -> tuple[str | Path, ...]:
        return self.teacher if isinstance(self.teacher, tuple) else (self.teacher,)

    def data_flags(self) -> dict[str, Any]:
        return {k: v for k, v in super().data_flags().items() if k != "unlabelled_data"}

    def storable(self) -> dict[str, Any]:
        data = "DataFrame" if isinstance(self.unlabelled_data, DataFrame) else self.unlabelled_data
        return {"teacher": tuple(map(str, self.teachers)), "unlabelled_data": data}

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
        return tuple(name for name in DATA_FLAGS if name not in (*shared, "unlabelled_data"))


CELL_FIELDS = {
    each.name: each
    for kind in (MakeRecordsSettings, FinetuneSettings)
    for each in fields(kind)
    if each.name not in {*_NOT_IN_A_GRID, *OF_PRETRAINING, "pretraining"}
}
PRETRAINING_NAMES = {*PRETRAINING_RECORDS, *(each.name for each in fields(PretrainSettings))} - {
    *_NOT_IN_A_GRID,
    *("model", "hub", "vocab_file", "do_lower_case"),
}


@dataclass(frozen=True, kw_only=True)
class GridSettings(Settings):
    """Train every cell of a grid with several seeds, and say which differences are real."""

    file: str | Path = flag(MISSING, "A TOML file with base settings, and axes or cells.")
    output_dir: str | Path | None = flag(
        None, "The grid's folder. A grid there carries on. Default: a new one under runs/."
    )
    seeds: int = flag(3, "Runs of each cell, with seeds from --random_seed up.", at_least=1)
    base: dict[str, Any] | None = flag(None, "Settings that override the file's base settings.")
    unset: tuple[str, ...] | None = flag(None, "Base settings to leave at their defaults.")
    axis: dict[str, str] | None = flag(None, "Other values for an axis, each as AXIS=A,B.")
    replace: dict[str, str] | None = flag(
        None, "Another value wherever the file has this one, each as OLD=NEW, such as mini=tiny."
    )
    pretraining: dict[str, str] | None = flag(
        None, "Settings that override those of every pretraining step, each as NAME=VALUE."
    )
    skip: tuple[str, ...] | None = flag(
        None, "Leave out the cells with this name or this choice. A * stands for anything."
    )
    dry_run: bool = flag(False, "Check the grid and print its plan, and train nothing.")
    overwrite: bool = flag(False, "Redo the runs whose data or settings have changed.")
