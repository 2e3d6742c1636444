"""The flags that name a pretrained model and its vocabulary."""

from dataclasses import dataclass
from pathlib import Path

from tfbert.runtime.choices import Hub
from tfbert.runtime.errors import TfbertError
from tfbert.settings.base import Settings
from tfbert.settings.flags import flag

AUTO = "auto"  # the value of --model that leaves the choice to tfbert
MODEL_SOURCES_HELP = (
    "tiny, mini, small, medium or base; a Hugging Face NAME or NAME@REVISION, a TF Hub handle or a "
    "KerasHub preset; or a folder that holds any of those, a Google checkpoint or a run."
)


@dataclass(frozen=True, kw_only=True)
class VocabularySettings(Settings):
    """The flags of a job that tokenizes texts, and may need no weights."""

    model: str | Path | None = flag(None, "The model whose vocabulary to use. Default: tiny.")
    hub: Hub = flag("huggingface", "The hub to download tiny, mini, small, medium and base from.")
    vocab_file: str | Path | None = flag(
        None, "The vocabulary, as a vocab.txt or a tokenizer.json. Default: the model's."
    )
    do_lower_case: bool | None = flag(
        None,
        "Lower-case the text and strip its accents. "
        "Default: the model's setting, or else inferred from the vocabulary.",
    )

    def model_flags(self) -> list[str]:
        """Returns the arguments with which a suggested command gets the same vocabulary."""
        model = self.model or getattr(self, "init_checkpoint", None)
        if not model:
            # Only the user knows which model goes with a vocabulary of their own.
            model = "MODEL" if self.vocab_file else "tiny"

        arguments = ["--model", str(model)]
        for name in ("hub", "vocab_file", "do_lower_case"):
            if self._is_given(name):
                arguments += [f"--{name}", str(getattr(self, name))]
        return arguments

    def select_vocabulary_flags(self, model: str) -> "VocabularySettings":
        """Returns only the flags that decide the vocabulary, with this value of --model."""
        return VocabularySettings(
            model=model, hub=self.hub, vocab_file=self.vocab_file, do_lower_case=self.do_lower_case
        )


@dataclass(frozen=True, kw_only=True)
class ModelSettings(VocabularySettings):
    """The flags of a job that loads a model's weights."""

    model: str | Path | None = flag(None, f"The model to start from: {MODEL_SOURCES_HELP}")
    init_checkpoint: str | Path | None = flag(
        None, "A Google checkpoint, such as DIR/bert_model.ckpt, in place of --model."
    )
    bert_config_file: str | Path | None = flag(
        None, "The config of a Google checkpoint. Default: the bert_config.json beside it."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_model()

    @property
    def from_scratch(self) -> bool:
        """Whether training starts from random weights, which only pretraining can."""
        return False

    def _check_model(self) -> None:
        has_one_source = (self.model is None) != (self.init_checkpoint is None)
        if not has_one_source and not self.from_scratch:
            raise TfbertError(
                "Name the model to start from, with either --model (such as --model tiny) "
                "or --init_checkpoint."
            )
