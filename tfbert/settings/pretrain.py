"""The settings of `pretrain`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tfbert.settings.flags import flag
from tfbert.settings.train import TrainingSettings


@dataclass(frozen=True, kw_only=True)
class PretrainSettings(TrainingSettings):
    """Pretrain a BERT with MLM and NSP, from a pretrained model or from random weights."""

    bert_config_file: str | Path | None = flag(
        None,
        "The config of a Google checkpoint. With --vocab_file, and no model or checkpoint, "
        "training starts from random weights. Default: the bert_config.json beside a checkpoint.",
    )
    task_adaptation: bool = flag(
        False, "Train on MLM alone, and freeze everything but the embeddings and the MLM head."
    )
    mlm_head: Literal["checkpoint", "linear"] = flag(
        "checkpoint",
        "`checkpoint` is BERT's own MLM head, with the model's weights if it has them. "
        "`linear` is a new linear layer.",
    )
    dynamic_masking: bool = flag(False, "Draw new masks in each epoch after the first.")
    max_predictions_per_seq: int | None = flag(
        None,
        "The maximum number of masked tokens in a record. It is only checked against the records. "
        "Default: that of the records.",
        at_least=1,
    )
    masked_lm_prob: float | None = flag(
        None,
        "The share of tokens that --dynamic_masking masks. "
        "Default: as in the records, or else 0.15.",
        above=0,
        at_most=1,
    )
    do_whole_word_mask: bool | None = flag(
        None,
        "Whether --dynamic_masking masks whole words. Default: as in the records, or else false.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("masked_lm_prob", needs="dynamic_masking", to_be=(True,))
        self._require("do_whole_word_mask", needs="dynamic_masking", to_be=(True,))

    @property
    def from_scratch(self) -> bool:
        """Whether the flags give a config and a vocabulary, but no weights."""
        has_weights = self.model is not None or self.init_checkpoint is not None
        has_architecture = self.bert_config_file is not None and self.vocab_file is not None
        return has_architecture and not has_weights
