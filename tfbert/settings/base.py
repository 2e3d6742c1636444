"""The base class of all settings."""

from dataclasses import MISSING, dataclass, fields
from typing import Any

from tfbert.runtime.errors import TfbertError
from tfbert.settings.flags import DataFrame, check_value, flag

# These change how a job runs and where it writes, and never what it trains.
NO_EFFECT_ON_RESULT = frozenset(
    {
        "output_dir",
        "overwrite",
        "baselines",
        "eval_batch_size",
        "save_checkpoints_steps",
        "gradient_accumulation_steps",
    }
)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A job's flags as the user gave them, checked on construction.

    A flag whose value the job decides later has the default None. A subclass checks combinations
    of flags in `__post_init__`.
    """

    overwrite: bool = flag(False, "Replace an earlier result in the same place.")

    def __post_init__(self) -> None:
        for field in fields(self):
            value = check_value(f"--{field.name}", getattr(self, field.name), field)
            self._normalise(field.name, value)

    def given(self) -> dict[str, Any]:
        """Returns the settings that differ from their defaults, by name."""
        return {name: value for name, value in vars(self).items() if self._is_given(name)}

    def _is_given(self, name: str) -> bool:
        value = getattr(self, name)
        if isinstance(value, DataFrame):  # `!=` would compare its cells
            return True
        default = getattr(type(self), name, MISSING)
        return value != default

    def _normalise(self, name: str, value: Any) -> None:
        """Replaces a field's value during construction, although the class is frozen."""
        object.__setattr__(self, name, value)

    def _require(self, name: str, *, needs: str, to_be: tuple[object, ...]) -> None:
        """Refuses the flag `name` where another flag's value would leave it without effect."""
        if self._is_given(name) and getattr(self, needs) not in to_be:
            allowed = " or ".join(str(value).lower() for value in to_be)
            raise TfbertError(
                f"--{name} needs --{needs} {allowed}. Change the one or drop the other."
            )


def list_flags(settings_class: type[Settings]) -> tuple[str, ...]:
    """Returns the names of a class's flags, without `overwrite`, which every class has."""
    return tuple(field.name for field in fields(settings_class) if field.name != "overwrite")
