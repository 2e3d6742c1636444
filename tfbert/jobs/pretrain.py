"""pretrain: further pretraining of an encoder, by MLM and NSP."""

import shlex
from dataclasses import replace
from pathlib import Path

from tfbert.data.records.finding import find_record_set
from tfbert.data.records.opening import open_record_set
from tfbert.io.console import say
from tfbert.io.remote import takes_urls
from tfbert.jobs.api import takes_keywords
from tfbert.jobs.training_run import train_and_report
from tfbert.jobs.up_to_date import keeps_receipt
from tfbert.models.load import open_model
from tfbert.models.run.lineage import find_seen_texts
from tfbert.settings.pretrain import PretrainSettings
from tfbert.training.pretraining import pretrain_model, set_up_pretraining
from tfbert.training.provenance import describe_provenance
from tfbert.training.recipe.pretraining import plan_pretraining
from tfbert.training.tf_config import join_cluster


@takes_keywords(PretrainSettings)
@takes_urls("output_dir")
@keeps_receipt
def pretrain(settings: PretrainSettings) -> Path:
    """Continues a model's pretraining with MLM and NSP, and returns the run's folder.

    Example:
        >>> pretrain(model="tiny", records="records/reviews-pretraining")
    """
    with join_cluster() as cluster:
        path = find_record_set(settings.records, "pretraining")
        start = open_model(settings).load()
        records = open_record_set(path, start.vocabulary, "pretraining", settings.model_flags())
        records = replace(records, seen=find_seen_texts(start))
        plan = plan_pretraining(settings, start, records)
        setup = set_up_pretraining(plan, start, records, cluster)
        provenance = describe_provenance("pretrain", settings, records=path, data=records.data)
        folder = train_and_report(replace(setup, provenance=provenance), pretrain_model)
    if cluster.is_chief:
        say(f"Next: finetune --model {shlex.quote(str(folder))}")
    return folder
