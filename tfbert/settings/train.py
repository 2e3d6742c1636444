"""The flags that `finetune`, `pretrain` and `distill` share: batches, schedule and optimizer."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfbert.runtime.choices import Precision
from tfbert.runtime.errors import TfbertError
from tfbert.settings.base import NO_EFFECT_ON_RESULT
from tfbert.settings.dataset import DATA_FLAGS
from tfbert.settings.flags import DataFrame, flag, format_flags
from tfbert.settings.model import ModelSettings


@dataclass(frozen=True, kw_only=True)
class TrainingSettings(ModelSettings):
    """The flags of every job that trains a model on records."""

    records: str | Path | None = flag(
        None,
        "A record set from make_records, or TFRecords from Google's script. "
        "Default: the newest in records/.",
    )
    output_dir: str | Path | None = flag(
        None,
        "The run's folder. If it holds an unfinished run, that run resumes. "
        "Default: a new folder under runs/.",
    )
    max_seq_length: int | None = flag(
        None, "The maximum sequence length in tokens. Default: that of the records.", at_least=1
    )
    train_batch_size: int | None = flag(
        None,
        "The batch size of each task, summed over all devices. Default: the task's, or else 32.",
        at_least=1,
    )
    gradient_accumulation_steps: int = flag(
        1,
        "Split each batch into this many parts, and accumulate their gradients. "
        "The update is the same, and takes less memory.",
        at_least=1,
    )
    eval_batch_size: int = flag(128, "The batch size for scoring dev and test.", at_least=1)
    learning_rate: float | None = flag(
        None, "The peak learning rate. Default: set by the recipe for the model's size.", above=0
    )
    num_train_epochs: float | None = flag(
        None,
        "The number of epochs. Default: set by the sizes of the model and of the data.",
        above=0,
    )
    num_train_steps: int | None = flag(
        None, "The number of training steps. Default: set by --num_train_epochs.", at_least=1
    )
    warmup_proportion: float = flag(
        0.1, "The share of the steps that is for learning rate warm-up.", at_least=0, at_most=1
    )
    num_warmup_steps: int | None = flag(
        None, "The number of warm-up steps. Default: set by --warmup_proportion.", at_least=0
    )
    weight_decay: float = flag(
        0.01, "Decoupled weight decay, which skips layer norms and biases.", at_least=0
    )
    layer_decay: float = flag(
        1.0,
        "Layer-wise learning rate decay, such as 0.95: each layer's learning rate is this factor "
        "times that of the layer above.",
        above=0,
        at_most=1,
    )
    dropout: float | None = flag(
        None,
        "The rate of every dropout layer. Default: the model's, unless the recipe turns it off.",
        at_least=0,
        below=1,
    )
    precision: Precision = flag(
        "auto",
        "The floating-point type to compute in. "
        "`auto` uses mixed precision on hardware where that is faster.",
    )
    xla: bool | None = flag(
        None,
        "Compile the training steps with XLA. With false, nothing is compiled. "
        "Default: true on a GPU, or if the run is long enough to gain by compiling.",
    )
    eval_steps: int | None = flag(
        None,
        "The number of steps between evaluations on dev. With 0, dev is scored only at the end. "
        "Default: set by the run's length.",
        at_least=0,
    )
    save_checkpoints_steps: int = flag(
        1000,
        "The number of steps between checkpoints. With 0, one is saved only at the end.",
        at_least=0,
    )
    random_seed: int = flag(
        12345,
        "The seed for new weights, data order, masks, dropout and any split of a table.",
        at_least=0,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self._is_given("num_train_epochs") and self._is_given("num_train_steps"):
            raise TfbertError(
                "--num_train_epochs and --num_train_steps both set the run's length. Give only one."
            )
        if self._is_given("warmup_proportion") and self._is_given("num_warmup_steps"):
            raise TfbertError(
                "--warmup_proportion and --num_warmup_steps both set the warm-up. Give only one."
            )

    @property
    def has_length(self) -> bool:
        """Whether the user set the run's length, in steps or in epochs."""
        return self._is_given("num_train_steps") or self._is_given("num_train_epochs")

    @property
    def allows_xla(self) -> bool:
        """Whether anything may be compiled. Only --xla false forbids it."""
        return self.xla is not False

    @property
    def has_warmup(self) -> bool:
        """Whether the user set the warm-up, in steps or as a share."""
        return self._is_given("num_warmup_steps") or self._is_given("warmup_proportion")

    def get_json_substitutes(self) -> dict[str, Any]:
        """Returns the values to store in place of the settings that JSON cannot hold."""
        return {}

    def format_given_flags(self, records: Path) -> list[str]:
        """Returns the arguments that would repeat this run, for the commands in its report.

        `--records` takes the place of the flags that describe the data.
        """
        dropped = {*NO_EFFECT_ON_RESULT, *self._list_record_flags()}
        values = {}
        for name, value in (self.given() | self.get_json_substitutes()).items():
            if name not in dropped and value is not None:
                values[name] = value
        values["records"] = records
        return format_flags(values)

    def format_command_flags(self, records: Path) -> list[str]:
        """Returns the arguments that repeat this run in a new folder, in a fixed order.

        Files are named as they were given. `--records` takes the place of a DataFrame, which a
        command cannot name, and of a record set that the job found by itself.
        """
        values = self.given() | self.get_json_substitutes()
        dropped = {"output_dir", "overwrite"}
        names_data = any(name in values for name in ("data", "dataset", "records"))
        has_dataframe = any(isinstance(value, DataFrame) for value in values.values())
        if has_dataframe or not names_data:
            dropped.update(self._list_record_flags())
            values["records"] = records

        flags = {}
        for name, value in sorted(values.items()):
            if name in dropped or value in (None, (), {}):
                continue
            # The command line gives a tuple where Python gives one value. Both are spelled alike.
            is_single = isinstance(value, tuple) and len(value) == 1
            flags[name] = value[0] if is_single else value
        return format_flags(flags)

    def _list_record_flags(self) -> tuple[str, ...]:
        """Returns the flags that serve only to make records from a table."""
        return DATA_FLAGS
