"""A plan in the making, whose open settings get their values one source after another."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, Generic

from tfbert.data.records.record_set import RecordSet
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.model_config import BertConfig
from tfbert.settings.train import TrainingSettings
from tfbert.training.plan import PlanT
from tfbert.training.workload import Batching, measure_workload

# Values by flag, such as those that `auto` chose. They lose to the user's, and beat the recipe's.
Preset = dict[str, Any]

_LENGTH_FLAGS = frozenset({"num_train_epochs", "num_train_steps"})


class Draft(Generic[PlanT]):
    """The values of a plan so far. It starts with the given flags, and no value is ever changed."""

    def __init__(self, plan_type: type[PlanT], settings: TrainingSettings) -> None:
        self._plan_type = plan_type
        self._settings = settings
        names = {field.name for field in fields(plan_type)} | _LENGTH_FLAGS
        self._values = {
            name: value
            for name, value in vars(settings).items()
            if name in names and value is not None
        }

    def get(self, name: str, fallback: Any = None) -> Any:
        """Returns a setting's value, or `fallback` while the setting is open."""
        return self._values.get(name, fallback)

    def is_open(self, name: str) -> bool:
        """Tells whether a setting still has no value."""
        return name not in self._values

    @property
    def has_length(self) -> bool:
        """Whether the run's length is decided, in steps or in epochs."""
        return not _LENGTH_FLAGS.isdisjoint(self._values)

    def set_defaults(self, **defaults: Any) -> None:
        """Gives these values to the settings that are still open. None leaves a setting open.

        Epochs and steps say the same thing, so a value for either closes both.
        """
        closed = _LENGTH_FLAGS if self.has_length else frozenset()
        for name, value in defaults.items():
            if value is not None and name not in closed:
                self._values.setdefault(name, value)

    def count_steps(self, batching: Batching) -> int:
        """Returns the run's length in steps, which must be decided by now."""
        return count_train_steps(self._values, batching)

    def finish(self, encoder: BertConfig, records: RecordSet, batching: Batching) -> PlanT:
        """Returns the plan. A setting that is still open gets the default of the plan's field."""
        _check_sequence_length(self._settings, encoder, records)
        dropout = self.get("dropout")
        if dropout is not None:
            encoder = replace(
                encoder, hidden_dropout_prob=dropout, attention_probs_dropout_prob=dropout
            )
        values = {name: value for name, value in self._values.items() if name not in _LENGTH_FLAGS}
        return self._plan_type(
            settings=self._settings,
            encoder=encoder,
            workload=measure_workload(records),
            batching=batching,
            num_train_steps=self.count_steps(batching),
            **values,
        )


def count_train_steps(flags: Mapping[str, Any], batching: Batching) -> int:
    """Returns `num_train_steps` if the flags have it, or else the steps of `num_train_epochs`."""
    steps = flags.get("num_train_steps")
    if steps is not None:
        return steps
    # The small term keeps a whole number of steps from being rounded down by a float's error.
    return max(1, int(batching.epoch_steps * flags["num_train_epochs"] + 1e-9))


def count_dev_steps(records: RecordSet, batching: Batching) -> float:
    """Returns how many training steps read as many rows as the dev split has."""
    dev_rows = sum(len(records.splits["dev"][task]) for task in batching.step_rows)
    return dev_rows / sum(batching.step_rows.values())


def _check_sequence_length(
    settings: TrainingSettings, encoder: BertConfig, records: RecordSet
) -> None:
    length = records.layout.max_seq_length
    if settings.max_seq_length not in (None, length):
        raise TfbertError(
            f"--max_seq_length is {settings.max_seq_length}, but {records.path} has length "
            f"{length}. Drop the flag, or give it to make_records."
        )
    positions = encoder.max_position_embeddings
    if length > positions:
        raise TfbertError(
            f"{records.path} has length {length}, but the model has only {positions} positions. "
            f"Run make_records again with --max_seq_length {positions} or less."
        )
