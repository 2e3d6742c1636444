"""The settings of make_records."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal

from tfbert.errors import TfbertError
from tfbert.settings.checks import DataFrame, flag
from tfbert.settings.choices import Clean, KindName, Metric, Truncation
from tfbert.settings.common import LabelSettings, VocabularySettings
from tfbert.settings.windows import WindowSettings

MAX_SEQ_LENGTH = 128
OF_PRETRAINING = (
    *("next_sentence", "dupe_factor", "masked_lm_prob", "max_predictions_per_seq"),
    *("short_seq_prob", "do_whole_word_mask"),
)


@dataclass(frozen=True, kw_only=True)
class DataSettings(LabelSettings):
    dataset: str | Path | None = flag(
        None,
        "A built-in data set (cs224n, finefoods, sample) or a TOML task file. "
        "Default: the table in --data, or in make_records the sample.",
    )
    data: str | Path | DataFrame | None = flag(
        None,
        "A table (CSV, TSV, JSON, Parquet, Excel, fastText, CoNLL or SQuAD), an archive of one, a "
        "folder with a folder for each class, the folder of a task's files, or a record set to "
        "make again. For --pretraining, also text with a sentence a line: a file, a folder or a "
        "quoted pattern.",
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
    truncation: Truncation | None = flag(
        None,
        "Which tokens of a long text stay. Default: as in a run in --model, or else head+tail. "
        "For pretraining, random.",
    )
    head_length: int | None = flag(
        None, "Tokens that head+tail keeps from the start. Default: half of the room.", at_least=0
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
        if truncation_of(self) != "head+tail":
            self._needs("head_length", "truncation", "head+tail")
        if (self.head_length or 0) > (room := (self.max_seq_length or MAX_SEQ_LENGTH) - 2):
            raise TfbertError(
                f"--head_length is {self.head_length}, but --max_seq_length leaves room for "
                f"{room} tokens. Lower the one or raise the other."
            )


def truncation_of(settings: MakeRecordsSettings) -> Truncation:
    return settings.truncation or ("random" if settings.pretraining else "head+tail")
