"""Each job's settings. A field is a flag of the same name, and its `help` is the flag's help."""

import math
import operator
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from tfbert.errors import TfbertError, listing

Kind = Literal["classification", "regression"]
Metric = Literal["accuracy", "macro_f1", "pearson"]
Clean = Literal["none", "html"]
Truncation = Literal["head", "tail", "head+tail"]
Pooling = Literal["pooler", "cls", "mean"]
HeadKind = Literal["linear", "mlp", "bert"]
ClassWeights = Literal["none", "balanced"]
Divergence = Literal["kl", "squared"]
Hub = Literal["huggingface", "tfhub", "kerashub"]
Precision = Literal["auto", "float32", "bfloat16", "float16"]

_BOUNDS = {
    "at_least": operator.ge,
    "above": operator.gt,
    "at_most": operator.le,
    "below": operator.lt,
}


def _flag(default: Any, help: str, **bounds: float) -> Any:
    return field(default=default, metadata={"help": help, "bounds": bounds})


def choices(annotation: Any) -> tuple[str, ...]:
    """The values that a `Literal`, or an optional one, allows."""
    literals = [t for t in (annotation, *get_args(annotation)) if get_origin(t) is Literal]
    return get_args(literals[0]) if literals else ()


@dataclass(frozen=True, kw_only=True)
class _Settings:
    overwrite: bool = _flag(False, "Replace an earlier result in the same place.")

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

    def _needs(self, name: str, other: str, *values: str) -> None:
        """Refuses a setting that would have no effect."""
        if getattr(self, name) != getattr(type(self), name) and getattr(self, other) not in values:
            raise TfbertError(
                f"--{name} needs --{other} {' or '.join(values)}. Change the one or drop the other."
            )


@dataclass(frozen=True, kw_only=True)
class _TableSettings(_Settings):
    text: str | tuple[str, ...] | None = _flag(
        None, "The text column, or two for pairs. Default: the task's, or else `text`."
    )
    encoding: str = _flag("utf-8", "The table's text encoding.")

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
class VocabularySettings(_Settings):
    model: str | Path | None = _flag(None, "The model whose vocabulary to use. Default: tiny.")
    hub: Hub = _flag("huggingface", "Where tiny, mini, small, medium and base come from.")
    vocab_file: str | Path | None = _flag(None, "A vocab.txt to use in place of the model's.")
    do_lower_case: bool | None = _flag(
        None, "Lower-case the text and drop its accents. Default: as the vocabulary needs."
    )


@dataclass(frozen=True, kw_only=True)
class ModelSettings(VocabularySettings):
    model: str | Path | None = _flag(
        None,
        "tiny, mini, small, medium or base; a Hugging Face name, TF Hub handle or KerasHub preset; "
        "or the folder of any of those, of a Google checkpoint, or of a run.",
    )
    init_checkpoint: str | Path | None = _flag(
        None, "A Google checkpoint, such as DIR/bert_model.ckpt, in place of --model."
    )
    bert_config_file: str | Path | None = _flag(
        None, "The config of a Google checkpoint. Default: the bert_config.json beside it."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.model is None) == (self.init_checkpoint is None):
            raise TfbertError(
                "Name the model to start from, with either --model (such as --model tiny) "
                "or --init_checkpoint."
            )


@dataclass(frozen=True, kw_only=True)
class MakeRecordsSettings(VocabularySettings, _TableSettings):
    """Turn a table of labelled texts into a record set."""

    dataset: str | Path | None = _flag(
        None,
        "A built-in data set (cs224n, finefoods, sample) or a TOML task file. "
        "Default: the table in --data, or else the sample.",
    )
    data: str | Path | None = _flag(
        None, "A CSV, TSV, JSON Lines, Parquet or Excel table, or the folder of a task's files."
    )
    label: str | None = _flag(None, "The label column. Default: the task's, or else `label`.")
    kind: Kind | None = _flag(None, "What a label is. Default: the task's, or else classification.")
    metric: Metric | None = _flag(
        None, "What picks the best weights. Default: the task's, or else accuracy or pearson."
    )
    clean: Clean | None = _flag(None, "Clean-up of the text. Default: the task's, or else none.")
    symmetric: bool | None = _flag(
        None, "Whether a pair's label holds in either order. Default: the task's, or else false."
    )
    dev_share: float | None = _flag(
        None, "The share of rows for dev. Default: the task's, or else 0.1.", at_least=0, below=1
    )
    test_share: float | None = _flag(
        None, "The share of rows for test. Default: the task's, or else 0.1.", at_least=0, below=1
    )
    split_by: Literal["text", "row"] = _flag(
        "text", "`text` keeps copies of a text in one split. `row` lets them leak, and counts them."
    )
    max_seq_length: int = _flag(128, "Tokens in a record, with [CLS] and [SEP].", at_least=5)
    truncation: Truncation = _flag("head+tail", "Which tokens of a long text stay.")
    head_length: int | None = _flag(
        None, "Tokens that head+tail keeps from the start. Default: half of the room.", at_least=0
    )
    random_seed: int = _flag(12345, "Seeds the split.", at_least=0)
    output_dir: str | Path | None = _flag(None, "Default: a new folder under records/.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._needs("head_length", "truncation", "head+tail")
        if (self.head_length or 0) > self.max_seq_length - 2:
            raise TfbertError(
                f"--head_length is {self.head_length}, but --max_seq_length leaves room for "
                f"{self.max_seq_length - 2} tokens. Lower the one or raise the other."
            )


@dataclass(frozen=True, kw_only=True)
class FinetuneSettings(ModelSettings):
    """Fine-tune a pretrained BERT on a record set, and report how good it is."""

    records: str | Path | None = _flag(
        None, "A record set, or TFRecords from Google's script. Default: the newest in records/."
    )
    output_dir: str | Path | None = _flag(
        None, "The run's folder. An unfinished run there resumes. Default: a new one under runs/."
    )
    max_seq_length: int | None = _flag(
        None, "Checked against the records, which set the length.", at_least=1
    )
    train_batch_size: int | None = _flag(
        None,
        "Examples of each task in a step, over all devices. Default: the task's, or else 32.",
        at_least=1,
    )
    eval_batch_size: int = _flag(128, "Examples in a batch of dev or test.", at_least=1)
    learning_rate: float | None = _flag(
        None, "The peak rate. Default: by the model's size.", above=0
    )
    num_train_epochs: float | None = _flag(
        None, "Passes over the records. Default: by the model's and the data's size.", above=0
    )
    num_train_steps: int | None = _flag(None, "Steps, in place of --num_train_epochs.", at_least=1)
    warmup_proportion: float = _flag(0.1, "The share of steps that warm up.", at_least=0, at_most=1)
    weight_decay: float = _flag(0.01, "Decoupled decay, except of norms and biases.", at_least=0)
    layer_decay: float = _flag(
        1.0, "Each layer's rate as a share of the rate above it, e.g. 0.95.", above=0, at_most=1
    )
    class_weights: ClassWeights | None = _flag(
        None, "`balanced` weighs a task's classes equally. Default: the task's, or else none."
    )
    head: HeadKind = _flag(
        "linear", "Each task's head. `mlp` has two hidden layers; `bert` adds a layer before those."
    )
    pooling: Pooling = _flag(
        "pooler", "What heads read: BERT's pooler, the [CLS] vector, or the mean of all tokens."
    )
    dropout: float | None = _flag(
        None,
        "Sets every dropout rate. Default: the model's, and 0.1 in heads.",
        at_least=0,
        below=1,
    )
    loss_weighting: Literal["sum", "fixed", "uncertainty"] = _flag(
        "fixed", "How tasks' losses add up: plainly, by their own weights, or by learned ones."
    )
    task_weights: dict[str, float] | None = _flag(
        None, "Fixed weights, each as TASK=N. Default: the task's, or else 1."
    )
    task_sampling: Literal["all", "size"] = _flag(
        "all", "A step takes a batch from all tasks, or from one that is drawn by its size."
    )
    sampling_temperature: float = _flag(
        1.0, "With T, a task's chance goes as its size to the power 1/T.", above=0
    )
    swap_pairs: bool = _flag(True, "Swap the texts of a symmetric pair at random, in training.")
    task_prefix: Literal["none", "word", "token"] = _flag(
        "none", "Name the task after [CLS], by a word of the vocabulary or by a new token."
    )
    smart: Literal["none", "random", "adversarial"] = _flag(
        "none", "Add SMART's term, which penalises changes under perturbed embeddings."
    )
    smart_weight: float = _flag(5.0, "The weight of SMART's term.", at_least=0)
    smart_noise: float | None = _flag(
        None, "The noise's deviation. Default: 0.1 for random, 1e-5 for adversarial.", above=0
    )
    smart_step: float = _flag(1e-3, "The adversarial step, under the max norm.", above=0)
    precision: Precision = _flag(
        "auto", "What to compute in. `auto` is mixed precision on GPUs that have it, else float32."
    )
    eval_steps: int | None = _flag(
        None, "Steps between dev scores; 0 is only at the end. Default: about an epoch.", at_least=0
    )
    average_weights: bool = _flag(
        True, "Also score the mean of the weights so far on dev, and keep it if it is the best."
    )
    save_checkpoints_steps: int = _flag(
        1000, "Steps between checkpoints; 0 is only at the end.", at_least=0
    )
    random_seed: int = _flag(12345, "Seeds new weights, data order and dropout.", at_least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.num_train_epochs is not None and self.num_train_steps is not None:
            raise TfbertError(
                "--num_train_epochs and --num_train_steps both set the run's length. Give only one."
            )
        for task, weight in (self.task_weights or {}).items():
            if not 0 <= weight < math.inf:
                raise TfbertError(f"--task_weights gives {task} {weight}. Use a number from 0 up.")
        self._needs("task_weights", "loss_weighting", "fixed")
        self._needs("sampling_temperature", "task_sampling", "size")
        self._needs("smart_weight", "smart", "random", "adversarial")
        self._needs("smart_noise", "smart", "random", "adversarial")
        self._needs("smart_step", "smart", "adversarial")


@dataclass(frozen=True, kw_only=True)
class _UseSettings(_TableSettings):
    run: str | Path = _flag(MISSING, "The folder of a finished run.")
    data: str | Path = _flag(MISSING, "A CSV, TSV, JSON Lines, Parquet or Excel table.")
    task: str | None = _flag(None, "Which of the run's tasks. Default: its only one.")
    eval_batch_size: int = _flag(128, "Examples in a batch.", at_least=1)


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings(_UseSettings):
    """Score a run on a table of labelled texts."""

    label: str | None = _flag(None, "The label column. Default: the task's.")
    output_file: str | Path | None = _flag(None, "A JSON file for the scores. Default: none.")


@dataclass(frozen=True, kw_only=True)
class PredictSettings(_UseSettings):
    """Write a run's answer for every row of a table."""

    output_file: str | Path = _flag(MISSING, "The CSV file to write.")
