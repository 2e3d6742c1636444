"""One choice for a whole run. It depends on the clock, so it is made once and then handed on."""

from collections.abc import Mapping
from typing import Any

from tfbert.auto.choice import Choice
from tfbert.auto.choosing import choose
from tfbert.auto.records import CandidateRecords
from tfbert.models.load import open_model
from tfbert.models.model import Model
from tfbert.settings.finetune import FinetuneSettings
from tfbert.settings.model import ModelSettings
from tfbert.training.cluster import Cluster

# The flags that a choice and its budget may decide. All others follow from the recipe.
_CHOSEN_FLAGS = (
    "pooling",
    "head_fit_rows",
    "frozen_layers",
    "eval_steps",
    "patience",
    "num_train_steps",
    "num_warmup_steps",
)


def choose_once(
    settings: FinetuneSettings,
    named_model: Model | None,
    records: CandidateRecords,
    cluster: Cluster,
    *,
    resumed_settings: Mapping[str, Any] | None,
    began: float,
) -> Choice:
    """Returns the choice of the run that resumes, or else has the chief choose for all workers.

    Only a new run on a single worker gets a time budget, since the clocks of several differ.
    """
    if resumed_settings is not None:
        return _restore_choice(resumed_settings, named_model, records)
    if cluster.size == 1:
        return choose(settings, named_model, records, began)
    stored = None
    if cluster.is_chief:
        choice = choose(settings, named_model, records, began)
        stored = choice.preset | {
            "model": choice.start.name,
            "max_seq_length": choice.records.layout.max_seq_length,
            "reasons": choice.reasons,
        }
    return _restore_choice(cluster.broadcast_json(stored), named_model, records)


def _restore_choice(
    stored: Mapping[str, Any], named_model: Model | None, records: CandidateRecords
) -> Choice:
    """Returns the choice that a run's settings, or the chief's message, hold."""
    start = named_model or open_model(ModelSettings(model=stored["model"])).load()
    return Choice(
        start=start,
        records=records.open_for(start, stored["max_seq_length"]),
        preset={name: stored.get(name) for name in _CHOSEN_FLAGS},
        reasons=stored.get("reasons", ()),
    )
