"""The settings of `make_records`."""

from dataclasses import dataclass
from pathlib import Path

from tfbert.runtime.choices import Truncation
from tfbert.runtime.errors import TfbertError
from tfbert.settings.dataset import DATA_HELP, TRUNCATION_HELP, DataSettings
from tfbert.settings.flags import DataFrame, flag
from tfbert.settings.model import VocabularySettings
from tfbert.settings.windows import WindowSettings

DEFAULT_MAX_SEQ_LENGTH = 128
# The flags that have an effect only with --pretraining.
PRETRAINING_ONLY_FLAGS = (
    "next_sentence",
    "dupe_factor",
    "masked_lm_prob",
    "max_predictions_per_seq",
    "short_seq_prob",
    "do_whole_word_mask",
)


@dataclass(frozen=True, kw_only=True)
class MakeRecordsSettings(WindowSettings, VocabularySettings, DataSettings):
    """Tokenize texts into a record set, for fine-tuning or for pretraining."""

    data: str | Path | DataFrame | None = flag(
        None, f"{DATA_HELP} With --pretraining, also plain text or WikiExtractor's folder."
    )
    truncation: Truncation | None = flag(None, f"{TRUNCATION_HELP} With --pretraining, random.")
    max_seq_length: int | None = flag(
        None,
        "The maximum sequence length in tokens, with [CLS] and [SEP]. Default: that of the run "
        f"that --model names, or else {DEFAULT_MAX_SEQ_LENGTH}, or 384 for question answering.",
        at_least=5,
    )
    pretraining: bool = flag(False, "Write records for `pretrain`, which need no labels.")
    next_sentence: bool = flag(
        True,
        "Pair texts for next sentence prediction (NSP). "
        "With false, the records are for masked language modelling (MLM) alone.",
    )
    dupe_factor: int = flag(
        10, "The number of passes over the train texts, each with new masks.", at_least=1
    )
    masked_lm_prob: float = flag(0.15, "The share of tokens to mask.", above=0, at_most=1)
    max_predictions_per_seq: int = flag(
        20, "The maximum number of masked tokens in a record.", at_least=1
    )
    short_seq_prob: float = flag(
        0.1,
        "The probability that a document is cut into records shorter than the maximum.",
        at_least=0,
        at_most=1,
    )
    do_whole_word_mask: bool = flag(False, "Mask all the word pieces of a word together.")
    random_seed: int = flag(
        12345, "The seed for the split, and for any sentence pairs and masks.", at_least=0
    )
    output_dir: str | Path | None = flag(
        None, "The record set's folder. Default: a new folder under records/."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in PRETRAINING_ONLY_FLAGS:
            self._require(name, needs="pretraining", to_be=(True,))
        if self.truncation == "random" and not self.pretraining:
            raise TfbertError("--truncation random needs --pretraining. Choose another mode.")
        if self.truncation_mode != "head+tail":
            self._require("head_length", needs="truncation", to_be=("head+tail",))

    @property
    def truncation_mode(self) -> Truncation:
        """The value of --truncation, or else its default for these records."""
        if self.truncation:
            return self.truncation
        return "random" if self.pretraining else "head+tail"
