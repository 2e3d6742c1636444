"""What the planning for a time budget hands to `finetune`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tfbert.data.records.record_set import RecordSet
from tfbert.heads.linear_probe.train_vectors import TrainVectors
from tfbert.models.model import Model
from tfbert.settings.finetune import FinetuneSettings
from tfbert.settings.model import AUTO
from tfbert.training.budget import Budget
from tfbert.training.recipe.draft import Preset
from tfbert.training.setup import FinetuningSetup

_DEFAULT_MINUTES = 10.0


def get_minutes(settings: FinetuneSettings) -> float:
    """Returns the time budget of the whole command: --minutes, or its default."""
    return settings.minutes or _DEFAULT_MINUTES


@dataclass(frozen=True, kw_only=True)
class Choice:
    """The encoder to fine-tune, its records, and how to train it."""

    start: Model
    records: RecordSet  # for its tokenizer, at the chosen length
    preset: Preset  # the settings that the time has decided
    reasons: Sequence[str]  # what was chosen and skipped, for the report
    train_vectors: TrainVectors | None = None  # those that the encoder's trial has read
    budget: Budget | None = None  # if the count of steps is to follow the clock

    def apply_to(self, setup: FinetuningSetup) -> FinetuningSetup:
        """Returns the setup with the time budget, and with what run.json keeps of the choice."""
        plan = setup.plan
        if self.budget and plan.num_train_steps:
            plan = plan.with_budget(self.budget)
        extra_settings: dict[str, Any] = {
            "minutes": get_minutes(plan.settings),
            "reasons": self.reasons,
        }
        if plan.settings.model == AUTO:
            extra_settings["model"] = self.start.name
        return replace(setup, plan=plan, extra_settings=extra_settings)
