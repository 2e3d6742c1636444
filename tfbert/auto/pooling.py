"""Chooses the vector that the heads read, in a run that has a time budget."""

from tfbert.auto.reasons import Reasons
from tfbert.data.records.record_set import RecordSet
from tfbert.models.load import fetch_sentence_model
from tfbert.models.model import Model
from tfbert.pretrained.hub import UnreachableError
from tfbert.runtime.choices import Pooling
from tfbert.settings.finetune import FinetuneSettings

# Such a run relies on its linear probe and on frozen layers, and the pooler keeps little of a text
# until it is trained. Every candidate of `--model auto` that has a config asks for the mean too.
_DEFAULT_POOLING: Pooling = "mean"


def choose_pooling(
    settings: FinetuneSettings, named_model: Model | None, records: RecordSet, reasons: Reasons
) -> Pooling:
    """Returns the flag's pooling, or a fine-tuned model's own, or its config's, or else the mean.

    It says why, if the pooling is that of a named model and some head reads it.
    """
    if settings.pooling:
        return settings.pooling
    if named_model is None:
        return _DEFAULT_POOLING

    # A head carries over only under its own pooling. A zero-shot task needs embeddings instead.
    has_labels = all(records.has_labels(task) for task in records.tasks)
    if named_model.tasks and has_labels:
        pooling = named_model.config.pooling
        if records.has_pooled_task:
            reasons.say(f"Kept {pooling} pooling, which {named_model.display_name} has.")
        return pooling

    if not records.has_pooled_task:
        return _DEFAULT_POOLING
    return _choose_by_config(named_model, reasons)


def _choose_by_config(model: Model, reasons: Reasons) -> Pooling:
    """Returns the pooling that the model's config for sentence-transformers asks for, if any."""
    name = model.display_name
    chose_default = f"Chose {_DEFAULT_POOLING} pooling, which suits a linear probe best"
    try:
        sentence_model = fetch_sentence_model(model)
    except UnreachableError as error:
        reasons.warn(f"{chose_default}. The pooling config of {name} is out of reach.", error)
        return _DEFAULT_POOLING

    if sentence_model is None:
        reasons.say(f"{chose_default}. The config of {name} asks for no pooling.")
        return _DEFAULT_POOLING
    if sentence_model.pooling is None:
        reasons.say(f"{chose_default}. The config of {name} asks for one that tfbert lacks.")
        return _DEFAULT_POOLING
    reasons.say(f"Chose {sentence_model.pooling} pooling, which the config of {name} asks for.")
    return sentence_model.pooling
