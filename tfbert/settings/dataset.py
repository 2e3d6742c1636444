"""The flags that describe a data set: its files, its task and its splits."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tfbert.runtime.choices import Clean, KindName, Metric, Truncation
from tfbert.settings.base import list_flags
from tfbert.settings.flags import DataFrame, flag
from tfbert.settings.table import LabelSettings

DATA_HELP = (
    "The data: a table (CSV, Excel, JSON, Parquet, a labelling tool's export and more), "
    "a TOML task file, or a record set."
)
CLASSES_HELP = (
    "The classes, each as NAME or NAME=DESCRIPTION. "
    "Zero-shot and few-shot learning use their names and descriptions."
)
CLEAN_HELP = (
    "How to clean the texts before they are tokenized. "
    "`html` replaces tags by spaces, and entities by their characters."
)
TRUNCATION_HELP = (
    "Which tokens of a long text to keep: `head` keeps its start, `tail` its end, and "
    "`head+tail` both. `random` is only for pretraining. "
    "Default: as in the run that --model names, or else head+tail."
)

# The flags that name a column by which rows are split.
SPLIT_COLUMNS = ("time_column", "group_column")


@dataclass(frozen=True, kw_only=True)
class DataSettings(LabelSettings):
    """The flags with which make_records, finetune and distill turn tables into records."""

    dataset: str | Path | None = flag(
        None,
        "A built-in data set (cs224n, finefoods, sample) or a task file. --data then says where "
        "its files are. Default: the table in --data. Without --data, make_records uses sample.",
    )
    data: str | Path | DataFrame | None = flag(None, DATA_HELP)
    dev_data: str | Path | DataFrame | None = flag(
        None, "A table to use as the dev (validation) set. Default: a share of --data."
    )
    test_data: str | Path | DataFrame | None = flag(
        None,
        "A table to use as the test set. Default: a share of --data, unless --dev_data is given.",
    )
    classes: str | tuple[str, ...] | None = flag(None, CLASSES_HELP)
    unlabelled_data: str | Path | DataFrame | None = flag(
        None,
        "Unlabelled texts for self-training or distillation: a table with the task's text "
        "columns, or a .txt file with one text on each line.",
    )
    time_column: str | None = flag(
        None,
        "A column of dates for a temporal split: test gets the latest rows, and dev the rows "
        "before those.",
    )
    group_column: str | None = flag(
        None,
        "A column for a group split, such as a customer's or a product's id. "
        "Rows with the same value stay in one split.",
    )
    weight_column: str | None = flag(
        None,
        "A column of sample weights, which scale each row's loss in training. "
        "A weight of 0 leaves its row out. Scores are not weighted.",
    )
    kind: KindName | None = flag(
        None,
        "The task type. `tagging` is token classification, such as NER, and `span` is extractive "
        "question answering. Default: the task's, or inferred from the file's format and its "
        "labels, or else classification.",
    )
    metric: Metric | None = flag(
        None,
        "The dev metric that selects the best checkpoint. "
        "Default: the task's, or else the main metric of its type.",
    )
    clean: Clean | None = flag(None, f"{CLEAN_HELP} Default: the task's, or else none.")
    symmetric: bool | None = flag(
        None,
        "Whether a sentence pair has the same label in either order. "
        "Default: the task's, or else false.",
    )
    dev_share: float | None = flag(
        None,
        "The share of rows to hold out for dev. Default: the task's, or else 0.1.",
        at_least=0,
        below=1,
    )
    test_share: float | None = flag(
        None,
        "The share of rows to hold out for test. Default: the task's, or else 0.1.",
        at_least=0,
        below=1,
    )
    split_by: Literal["text", "row"] = flag(
        "text",
        "`text` keeps duplicates of a text in one split, to prevent leakage. "
        "`row` splits rows independently, and counts the duplicates that leak.",
    )
    truncation: Truncation | None = flag(None, TRUNCATION_HELP)
    head_length: int | None = flag(
        None,
        "How many tokens head+tail truncation keeps from the start of a text. "
        "Default: half of the tokens that fit.",
        at_least=0,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        # --data also takes a task file, but the rest of the code looks for one in `dataset`.
        is_path = isinstance(self.data, str | Path)
        is_task_file = is_path and str(self.data).lower().endswith(".toml")
        if is_task_file and self.dataset is None:
            self._normalise("dataset", self.data)
            self._normalise("data", None)


DATA_FLAGS = list_flags(DataSettings)
