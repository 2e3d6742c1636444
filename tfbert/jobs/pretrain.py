"""pretrain: from records for MLM and NSP to a run that finetune can start from."""

import shlex
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from tfbert.console import say
from tfbert.jobs.edge import takes_urls
from tfbert.jobs.report import PendingReport
from tfbert.records.record_set import find_record_set, open_record_set
from tfbert.runs.seen import seen_by_start
from tfbert.runs.start import load_start
from tfbert.settings.common import model_flags
from tfbert.settings.training import PretrainSettings
from tfbert.training.batches.pretraining import PretrainingBatches
from tfbert.training.distribution.cluster import joined
from tfbert.training.distribution.devices import choose_devices
from tfbert.training.evaluation.pretraining import PretrainingEvaluator
from tfbert.training.lifecycle import running, save_outcome
from tfbert.training.loop import train
from tfbert.training.plan import pretraining_plan
from tfbert.training.setup import pretraining_model


@takes_urls("output_dir")
def pretrain(settings: PretrainSettings) -> Path:
    """Trains, scores and reports on a model, and returns the run's folder.

    pretrain(PretrainSettings(model="tiny", records="records/reviews-pretraining"))
    """
    with joined() as cluster, ExitStack() as stack:
        path = find_record_set(settings.records, "pretraining")
        start = load_start(settings)
        records = open_record_set(path, start.bert.vocabulary, "pretraining", model_flags(settings))
        records = replace(records, seen=seen_by_start(start))
        model, weights = pretraining_model(settings, start, records)
        plan = pretraining_plan(settings, model, records)
        run = stack.enter_context(running(start, records, model, weights, plan, cluster))

        devices = choose_devices(plan, model.encoder, cluster)
        batches = PretrainingBatches(records, model, plan, settings, devices.shards)
        evaluator = PretrainingEvaluator(model, weights, records, settings.eval_batch_size)
        evaluate = evaluator.evaluate if records.has("dev") else None
        outcome = train(run, weights, plan, devices, batches, evaluate)
        if outcome is None:
            return run.folder

        outputs, metrics = evaluator.results(weights, outcome.kept.weights)
        run = save_outcome(run, records, devices, outcome, outcome.kept.weights, outputs, metrics)
        PendingReport(run, records).finish(run)
    say(f"Next: finetune --model {shlex.quote(str(run.folder))}")
    return run.folder
