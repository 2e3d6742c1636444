"""The settings of `finetune`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from tfbert.runtime.choices import ClassWeights, Pooling
from tfbert.runtime.errors import TfbertError
from tfbert.settings.dataset import DATA_FLAGS, DataSettings
from tfbert.settings.flags import flag
from tfbert.settings.model import AUTO, MODEL_SOURCES_HELP
from tfbert.settings.studies import StudySettings
from tfbert.settings.train import TrainingSettings
from tfbert.settings.windows import WindowSettings


@dataclass(frozen=True, kw_only=True)
class FinetuneSettings(StudySettings, WindowSettings, TrainingSettings, DataSettings):
    """Fine-tune a pretrained BERT on a table or a record set, and write a report of its scores."""

    model: str | Path | None = flag(
        None,
        f"The model to start from: {MODEL_SOURCES_HELP} `{AUTO}` chooses one that fits --minutes.",
    )
    max_seq_length: int | None = flag(
        None,
        "The maximum sequence length in tokens. Default: that of the records. "
        "For a table, as in make_records, unless --minutes or --model auto chooses it.",
        at_least=1,
    )
    minutes: float | None = flag(
        None,
        "The time budget, not counting downloads. It decides the sequence length, the layers to "
        "train and the steps. Default: 10 with --model auto, and otherwise no budget.",
        above=0,
    )
    recipe: Literal["fitted", "google"] | None = flag(
        None,
        "Where the default hyperparameters come from: `fitted` adapts them to the model and the "
        "data, and `google` takes those of Google's script. "
        "Default: fitted, or google with --init_checkpoint.",
    )
    num_train_steps: int | None = flag(
        None,
        "The number of training steps. With 0, only the heads are fitted, as a linear probe. "
        "Default: set by --num_train_epochs.",
        at_least=0,
    )
    head_fit_rows: int | None = flag(
        None,
        "Initialise a new head from a linear probe, fitted to the frozen encoder's vectors of this "
        "many rows. With 0, the head starts from random weights. Default: set by the recipe.",
        at_least=0,
    )
    reset_pooler: bool | None = flag(
        None,
        "Reinitialise the pooler to a scaled identity, so that it preserves the [CLS] vector. "
        "Default: set by the recipe.",
    )
    token_dropout: float | None = flag(
        None,
        "The share of each text's tokens to drop at random in training. "
        "Default: 0, except in distillation with over ten classes.",
        at_least=0,
        below=1,
    )
    frozen_layers: int | None = flag(
        None, "Freeze the embeddings and this many of the lowest layers.", at_least=0
    )
    patience: int | None = flag(
        None,
        "Early stopping: stop after this many evaluations on dev without a gain. With 0, training "
        "never stops early. Default: set by the recipe, or 0 if you give the number of steps "
        "or epochs.",
        at_least=0,
    )
    calibrate: bool | None = flag(
        None,
        "Calibrate the probabilities by temperature scaling on dev. Default: set by the recipe, "
        "which also uses cross-validation if dev is small.",
    )
    skip_copies: bool | None = flag(
        None,
        "Deduplicate the train set: of rows with the same text and label, train on only one. "
        "Default: set by the recipe.",
    )
    class_weights: ClassWeights | None = flag(
        None,
        "For class imbalance: `balanced` gives each class the same total weight in the loss. "
        "Default: the task's, or else none.",
    )
    class_temperature: float = flag(
        1.0,
        "For class imbalance: oversample the smaller classes. With temperature T, "
        "a class's share of an epoch is proportional to its size to the power 1/T.",
        at_least=1,
    )
    correct_priors: bool | None = flag(
        None,
        "For class imbalance: after training, shift the head's biases to maximise accuracy plus "
        "macro-F1 on dev. This favours the smaller classes, and skews the probabilities. "
        "Default: no shift, but with --metric macro_f1 the fitted recipe tunes decision "
        "thresholds. False turns off both.",
    )
    head_learning_rate: float | None = flag(
        None, "The peak learning rate of the heads. Default: set by the recipe.", above=0
    )
    pooling: Pooling | None = flag(
        None,
        "The vector that the heads read: the output of BERT's pooler, the [CLS] vector, or the "
        "mean of all tokens. Default: that of the run that --model names. Otherwise it is pooler "
        "or, with a time budget, what the model's config asks for, or else mean.",
    )
    swap_pairs: bool = flag(True, "Swap the two texts of a symmetric pair at random in training.")
    average_weights: bool | None = flag(
        None,
        "Weight averaging: also score the mean of the weights since the warm-up, "
        "and keep it if it is best. Default: false.",
    )
    ngrams: bool | None = flag(
        None,
        "Ensemble the encoder with an n-gram model (NBSVM), a linear model of the token unigrams "
        "and bigrams of the whole text. Default: true, except with --recipe google.",
    )
    baselines: bool = flag(
        True, "Fit a simple baseline to compare with, for each task that has no n-gram model."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.head_fit_rows and self.head not in (None, "linear"):
            raise TfbertError("--head_fit_rows needs --head linear. Drop the one or the other.")
        if self.ngrams and self.recipe_name == "google":
            raise TfbertError(
                "Google's recipe has no n-gram model. Drop --ngrams, or add --recipe fitted."
            )
        if self.model == AUTO:
            for name in ("vocab_file", "do_lower_case", "bert_config_file", "hub"):
                if self._is_given(name):
                    raise TfbertError(f"--model auto chooses the model, so drop --{name}.")
        if self.has_table and self.records is not None:
            raise TfbertError("--records and --data or --dataset both name the data. Give one.")
        self._check_time_budget()
        if not self.has_table:
            self._refuse_record_flags()

    @property
    def has_table(self) -> bool:
        """Whether --data or --dataset names the data, and not --records."""
        return self._is_given("data") or self._is_given("dataset")

    @property
    def recipe_name(self) -> str:
        """The value of --recipe, or else its default for this model."""
        if self.recipe:
            return self.recipe
        return "google" if self.init_checkpoint else "fitted"

    def data_flags(self) -> dict[str, Any]:
        """Returns the given settings that `make_records` needs to turn the data into records."""
        return {name: value for name, value in self.given().items() if name in DATA_FLAGS}

    def _check_time_budget(self) -> None:
        if self.minutes and self.model != AUTO and self.recipe_name == "google":
            cause = "--recipe google" if self.recipe else "--init_checkpoint implies a recipe that"
            raise TfbertError(
                f"{cause} trains for a fixed number of epochs. "
                "Drop --minutes, or use --recipe fitted."
            )

    def _refuse_record_flags(self) -> None:
        for name in self._list_record_flags():
            if self._is_given(name):
                raise TfbertError(f"--{name} needs --data or --dataset. Records have it already.")
