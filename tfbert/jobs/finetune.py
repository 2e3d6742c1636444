"""finetune: from a record set and a pretrained BERT to a run folder."""

from contextlib import ExitStack
from pathlib import Path

from tfbert.console import say
from tfbert.files import write_json
from tfbert.records.record_set import find_record_set, open_record_set
from tfbert.report.details import details
from tfbert.report.findings import assess
from tfbert.report.page import write_report
from tfbert.report.summary import summary
from tfbert.runs.folder import DETAILS_FILE, REPORT_FILE
from tfbert.runs.start import load_start
from tfbert.scoring.metrics import with_overall
from tfbert.settings.training import FinetuneSettings
from tfbert.training.cluster import joined
from tfbert.training.devices import choose_devices
from tfbert.training.feed import Feed
from tfbert.training.lifecycle import finish_run, running
from tfbert.training.loop import train
from tfbert.training.plan import finetuning_plan
from tfbert.training.priors import with_corrected_priors
from tfbert.training.setup import finetuning_model
from tfbert.training.task_scores import TaskScorer


def finetune(settings: FinetuneSettings) -> Path:
    """Trains, scores and reports on a model, and returns the run's folder."""
    with joined() as cluster, ExitStack() as stack:
        devices = choose_devices(settings, cluster)
        path = find_record_set(settings.records, "finetuning")
        start = load_start(settings)
        records = open_record_set(path, start.bert.vocabulary, "finetuning")
        model, weights = finetuning_model(settings, start, records)
        plan = finetuning_plan(settings, model, records)
        run = stack.enter_context(running(start, records, model, weights, plan, cluster))

        feed = Feed(records, model, plan, settings, devices.parts)
        scorer = TaskScorer(run, records, settings.eval_batch_size)
        judge = scorer.judge if records.has("dev") else None
        outcome = train(run, weights, plan, devices, feed.batches, judge)
        if outcome is None:
            return run.folder

        kept = outcome.kept.weights
        outputs = {split: scorer.outputs(kept, split) for split in ("dev", "test")}
        if settings.correct_priors:
            kept, outputs = with_corrected_priors(kept, records, outputs)
        metrics = {s: with_overall(run.tasks, scorer.scores(outputs[s], s)) for s in outputs}
        findings = [assess(task, records, outputs) for task in run.tasks]
        write_report(run, records.description, devices.description, outcome, findings, metrics)
        text = summary(findings, metrics, outcome.kept)
        write_json(run.folder / DETAILS_FILE, details(outcome, findings, text))
        finish_run(run, kept, metrics)
    say(text)
    say(f"Report: {run.folder / REPORT_FILE}")
    return run.folder
