"""The settings of the jobs that read a table or a finished run, and the keys of a task file."""

from collections.abc import Mapping
from dataclasses import MISSING, Field, dataclass, fields
from pathlib import Path
from typing import Any, Literal

from tfbert.runtime.config import (
    ClassWeights,
    Clean,
    Divergence,
    KindName,
    Metric,
    Quantization,
    Truncation,
)
from tfbert.runtime.errors import TfbertError, listing
from tfbert.settings import (
    AUTO,
    KIND_KEYS,
    TABLE_OPTIONS,
    DataFrame,
    LabelSettings,
    Settings,
    TableSettings,
    VocabularySettings,
    WindowSettings,
    checked,
    dialect_problem,
    flag,
)

MAX_SEQ_LENGTH = 128
_CLASSES = (
    "The classes, each as NAME or NAME=DESCRIPTION. With few labels or none, these teach too."
)
_RUN = "A finished run's folder, an ONNX export, or a fine-tuned Hugging Face model."
OF_PRETRAINING = (
    *("next_sentence", "dupe_factor", "masked_lm_prob", "max_predictions_per_seq"),
    *("short_seq_prob", "do_whole_word_mask"),
)

SPLIT_COLUMNS = ("time_column", "group_column")
# As flags, these work with several tasks too.
FOR_ALL_TASKS = ("dev_share", "test_share", *SPLIT_COLUMNS, *TABLE_OPTIONS, *KIND_KEYS)
ALSO_FLAGS = (
    *("text", "label", "kind", "metric", "clean", "symmetric", "classes", "dev_data", "test_data"),
    *FOR_ALL_TASKS,
)


@dataclass(frozen=True, kw_only=True)
class DataSettings(LabelSettings):
    dataset: str | Path | None = flag(
        None,
        "A built-in data set (cs224n, finefoods, sample) or a task file, whose files --data holds. "
        "Default: the table in --data, or in make_records the sample.",
    )
    data: str | Path | DataFrame | None = flag(
        None,
        "A table (CSV, Excel, JSON, Parquet, a labelling tool's export and more), a TOML task "
        "file, or a record set. For --pretraining, also plain text or WikiExtractor's folder.",
    )
    dev_data: str | Path | DataFrame | None = flag(
        None, "A table of dev rows. Default: a share of --data."
    )
    test_data: str | Path | DataFrame | None = flag(
        None, "A table of test rows. Default: a share of --data, unless there is --dev_data."
    )
    classes: str | tuple[str, ...] | None = flag(None, _CLASSES)
    unlabelled_data: str | Path | DataFrame | None = flag(
        None, "More texts, as a table with the task's text columns, or a .txt with one a line."
    )
    time_column: str | None = flag(
        None, "A column of dates. Test gets the latest rows, and dev those before them."
    )
    group_column: str | None = flag(
        None, "A column such as a customer's or a product's, whose rows stay in one split."
    )
    kind: KindName | None = flag(
        None,
        "What a label is. Default: the task's, or what the file's format or its lists of labels "
        "show, or else classification.",
    )
    metric: Metric | None = flag(
        None, "What picks the best weights. Default: the task's, or else its kind's first."
    )
    clean: Clean | None = flag(None, "Clean-up of the text. Default: the task's, or else none.")
    symmetric: bool | None = flag(
        None, "Whether a pair's label holds in either order. Default: the task's, or else false."
    )
    dev_share: float | None = flag(
        None, "The share of rows for dev. Default: the task's, or else 0.1.", at_least=0, below=1
    )
    test_share: float | None = flag(
        None, "The share of rows for test. Default: the task's, or else 0.1.", at_least=0, below=1
    )
    split_by: Literal["text", "row"] = flag(
        "text", "`text` keeps copies of a text in one split. `row` lets them leak, and counts them."
    )
    truncation: Truncation | None = flag(
        None,
        "Which tokens of a long text stay. Default: as in a run in --model, or else head+tail. "
        "For pretraining, random.",
    )
    head_length: int | None = flag(
        None, "Tokens that head+tail keeps from the start. Default: half of the room.", at_least=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        is_path = isinstance(self.data, str | Path)
        if is_path and self.dataset is None and str(self.data).lower().endswith(".toml"):
            object.__setattr__(self, "dataset", self.data)
            object.__setattr__(self, "data", None)


DATA_FLAGS = tuple(each.name for each in fields(DataSettings) if each.name != "overwrite")


@dataclass(frozen=True, kw_only=True)
class MakeRecordsSettings(WindowSettings, VocabularySettings, DataSettings):
    """Turn texts into a record set, for fine-tuning or for pretraining."""

    max_seq_length: int | None = flag(
        None,
        "Tokens in a record, with [CLS] and [SEP]. Default: that of a run in --model, or else 128, "
        "or 384 for answers in passages.",
        at_least=5,
    )
    pretraining: bool = flag(False, "Write records for `pretrain`, which need no labels.")
    next_sentence: bool = flag(True, "Pair texts for NSP. Without it, records are for MLM alone.")
    dupe_factor: int = flag(10, "Passes over the train text, each masked anew.", at_least=1)
    masked_lm_prob: float = flag(0.15, "The share of tokens to mask.", above=0, at_most=1)
    max_predictions_per_seq: int = flag(20, "The most masked tokens in a record.", at_least=1)
    short_seq_prob: float = flag(
        0.1, "The chance that a document aims at shorter records.", at_least=0, at_most=1
    )
    do_whole_word_mask: bool = flag(False, "Mask all the pieces of a word together.")
    random_seed: int = flag(12345, "Seeds the split, and any pairs and masks.", at_least=0)
    output_dir: str | Path | None = flag(None, "Default: a new folder under records/.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in OF_PRETRAINING:
            self._needs(name, "pretraining", True)
        if self.truncation == "random" and not self.pretraining:
            raise TfbertError("--truncation random needs --pretraining. Choose another mode.")
        if self.truncation_mode != "head+tail":
            self._needs("head_length", "truncation", "head+tail")
        if (self.head_length or 0) > (room := (self.max_seq_length or MAX_SEQ_LENGTH) - 2):
            raise TfbertError(
                f"--head_length is {self.head_length}, but --max_seq_length leaves room for "
                f"{room} tokens. Lower the one or raise the other."
            )

    @property
    def truncation_mode(self) -> Truncation:
        return self.truncation or ("random" if self.pretraining else "head+tail")


@dataclass(frozen=True, kw_only=True)
class _UseSettings(WindowSettings, TableSettings):
    data: str | Path | DataFrame = flag(MISSING, "A table, in any format that make_records reads.")
    task: str | None = flag(None, "Which of the run's tasks. Default: its only one.")
    eval_batch_size: int = flag(128, "Examples in a batch.", at_least=1)


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings(_UseSettings, LabelSettings):
    """Score a run on a table of labelled texts, or compare several."""

    run: str | Path | tuple[str | Path, ...] = flag(
        MISSING, f"{_RUN} Any others are compared with the first."
    )
    by: str | tuple[str, ...] | None = flag(
        None, "Columns whose values are each scored apart. One of dates gives a curve over time."
    )
    output_file: str | Path | None = flag(
        None, "An .html file for the report, or a JSON file for the scores."
    )

    @property
    def runs(self) -> tuple[str | Path, ...]:
        return self.run if isinstance(self.run, tuple) else (self.run,)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < len(self.runs) == len(set(map(str, self.runs))):
            raise TfbertError("--run must name a run, or several that differ.")


@dataclass(frozen=True, kw_only=True)
class PredictSettings(_UseSettings):
    """Write a run's answer for every row of a table."""

    run: str | Path = flag(MISSING, _RUN)
    output_file: str | Path = flag(
        MISSING,
        "The file to write: CSV, or by its name .tsv, .parquet, .jsonl, .json or .xlsx. For "
        "questions, predictions.json, nbest_predictions.json and null_odds.json are as in "
        "run_squad.py.",
    )
    top_k: int | None = flag(
        None, "Add the likeliest answers, each with its probability.", at_least=1
    )
    min_confidence: float | None = flag(
        None, "Leave a prediction empty if its probability is lower.", at_least=0, at_most=1
    )
    explain: bool = flag(False, "Add `evidence`: the words that weighed most for each answer.")
    unfamiliar: bool = flag(
        False, "Add `unfamiliar`, which marks texts that are far from all that was trained on."
    )


@dataclass(frozen=True, kw_only=True)
class ReviewSettings(LabelSettings):
    """Write a table again, with the rows on top that most need a label or a second look."""

    data: str | Path | DataFrame = flag(MISSING, "A table, with all of its labels, some or none.")
    output_file: str | Path = flag(
        MISSING, "The file to write: CSV, or by its name .tsv, .parquet, .jsonl, .json or .xlsx."
    )
    rows: int = flag(100, "How many rows a person will look at.", at_least=1)
    classes: str | tuple[str, ...] | None = flag(None, _CLASSES)
    model: str | Path = flag(
        AUTO, "Whose vectors to judge by. `auto` is E5-small, or a multilingual MiniLM."
    )
    kind: KindName | None = flag(
        None, "One class a text, or several labels. Default: what the labels show."
    )
    clean: Clean = flag("none", "Clean-up of the text.")
    random_seed: int = flag(12345, "Seeds the random share.", at_least=0)


@dataclass(frozen=True, kw_only=True)
class ReportSettings(Settings):
    """Make a run's report again, from its folder."""

    run: str | Path = flag(MISSING, "The folder of a finished run.")
    records: str | Path | None = flag(
        None, "The run's records, to fit baselines that it lacks. Default: where they were."
    )
    overwrite: bool = flag(False, "Fit the baselines again too.")


@dataclass(frozen=True, kw_only=True)
class ExportSettings(Settings):
    """Write a run's model in a format that other tools open."""

    run: str | Path = flag(MISSING, "A finished run's folder, or a fine-tuned Hugging Face model.")
    format: Literal["onnx", "savedmodel", "huggingface", "kerashub"] = flag(
        MISSING,
        "A folder that answers without TensorFlow, a SavedModel from raw text to answers, "
        "a Transformers folder, or a preset.",
    )
    quantize: Quantization = flag(
        "none",
        "`int8` makes an ONNX export a quarter of the size, and faster, and scores it on dev.",
    )
    early_exit: bool = flag(
        False, "In an ONNX export, the n-grams answer alone where they are sure, which is faster."
    )
    output_dir: str | Path | None = flag(None, "Default: a new folder under runs/.")
    task: str | None = flag(
        None, "Which of the run's tasks. Default: its only one, or in ONNX and a SavedModel all."
    )
    encoder_only: bool = flag(False, "Leave the heads out.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._needs("task", "encoder_only", False)
        self._needs("quantize", "format", "onnx")
        self._needs("early_exit", "format", "onnx")
        self._needs("early_exit", "encoder_only", False)


# --- The keys of a task file. They are checked as flags are, and some of them are flags too.


@dataclass(frozen=True)
class _FileKeys:
    description: str = flag(None, "What the data is, and whose.")
    kaggle: str = flag(None, "The handle of a Kaggle data set that holds the files.")
    tasks: dict[str, Any] = flag(None, "A table for each task, headed [tasks.NAME].")


@dataclass(frozen=True)
class _TaskKeys:
    batch_size: int = flag(None, "The task's examples in a step.", at_least=1)
    weight: float = flag(None, "The weight of the task's loss.", at_least=0)
    class_weights: ClassWeights = flag(None, "`balanced` weighs the classes equally.")
    smart_divergence: Divergence = flag(None, "How SMART compares two outputs.")
    prefix: str = flag(None, "The word for --task_prefix word.")
    train: str = flag(None, "The train file.")
    dev: str = flag(None, "The dev file.")
    test: str = flag(None, "The test file.")


FILE_KEYS = {each.name: each for each in fields(_FileKeys)}
TASK_KEYS = {each.name: each for each in fields(MakeRecordsSettings) if each.name in ALSO_FLAGS}
TASK_KEYS |= {each.name: each for each in fields(_TaskKeys)}


def check_keys(table: Any, known: Mapping[str, Field[Any]], place: str) -> None:
    if not isinstance(table, dict):
        raise TfbertError(f"{place}: a task is a table, headed [tasks.NAME].")
    for key, value in table.items():
        if key not in known:
            raise TfbertError(f"{place}: unknown key `{key}`. The keys are {listing(known, 30)}.")
        checked(f"{place}: `{key}`", value, known[key])
        if key in TABLE_OPTIONS or (key == "label_separator" and value):
            continue
        names = value if isinstance(value, list) else [value]
        if not names or not all(str(name).strip() for name in names):
            wanted = "a column's name, or a list of names" if key == "text" else "filled in"
            raise TfbertError(f"{place}: `{key}` is {value!r}, and must be {wanted}.")
    if problem := dialect_problem(table.get("separator"), table.get("quote")):
        raise TfbertError(f"{place}: {problem}.")
