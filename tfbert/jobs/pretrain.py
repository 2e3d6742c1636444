"""pretrain: from records for MLM and NSP to a run that finetune can start from."""

import shlex
from contextlib import ExitStack
from pathlib import Path

from tfbert.console import say
from tfbert.records.record_set import find_record_set, open_record_set
from tfbert.report import pretraining
from tfbert.runs.folder import REPORT_FILE
from tfbert.runs.start import load_start
from tfbert.settings.training import PretrainSettings
from tfbert.training.cluster import joined
from tfbert.training.devices import choose_devices
from tfbert.training.lifecycle import finish_run, running
from tfbert.training.loop import train
from tfbert.training.masked_feed import MaskedFeed
from tfbert.training.masked_scores import MaskedScorer
from tfbert.training.plan import pretraining_plan
from tfbert.training.setup import pretraining_model


def pretrain(settings: PretrainSettings) -> Path:
    """Trains, scores and reports on a model, and returns the run's folder."""
    with joined() as cluster, ExitStack() as stack:
        devices = choose_devices(settings, cluster)
        path = find_record_set(settings.records, "pretraining")
        start = load_start(settings)
        records = open_record_set(path, start.bert.vocabulary, "pretraining")
        model, weights = pretraining_model(settings, start, records)
        plan = pretraining_plan(settings, model, records)
        run = stack.enter_context(running(start, records, model, weights, plan, cluster))

        feed = MaskedFeed(records, model, plan, settings, devices.parts)
        scorer = MaskedScorer(model, records, settings.eval_batch_size)
        judge = scorer.judge if records.has("dev") else None
        outcome = train(run, weights, plan, devices, feed.batches, judge)
        if outcome is None:
            return run.folder

        gains = [
            pretraining.gain(
                split, *(scorer.tallies(w, split) for w in (weights, outcome.kept.weights))
            )
            for split in ("dev", "test")
            if records.has(split)
        ]
        pretraining.write_report(run, records.description, devices.description, outcome, gains)
        finish_run(run, outcome.kept.weights, pretraining.metrics(gains))
    say(pretraining.summary(gains, outcome.kept))
    say(f"Report: {run.folder / REPORT_FILE}")
    say(f"Next: finetune --model {shlex.quote(str(run.folder))}")
    return run.folder
