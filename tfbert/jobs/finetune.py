"""finetune: from a record set and a pretrained BERT to a run folder."""

from contextlib import ExitStack
from pathlib import Path

from tfbert.jobs.report import report_after_training
from tfbert.records.record_set import find_record_set, open_record_set
from tfbert.runs.start import load_start
from tfbert.scoring.metrics import with_overall
from tfbert.settings.training import FinetuneSettings
from tfbert.training.batches.finetuning import FinetuningBatches
from tfbert.training.distribution.cluster import joined
from tfbert.training.distribution.devices import choose_devices
from tfbert.training.evaluation.finetuning import TaskEvaluator, with_rows
from tfbert.training.evaluation.priors import with_corrected_priors
from tfbert.training.lifecycle import running, save_outcome
from tfbert.training.loop import train
from tfbert.training.plan import finetuning_plan
from tfbert.training.setup import finetuning_model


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

        batches = FinetuningBatches(records, model, plan, settings, devices.shards)
        evaluator = TaskEvaluator(run, weights, records, settings.eval_batch_size)
        evaluate = evaluator.evaluate if records.has("dev") else None
        outcome = train(run, weights, plan, devices, batches, evaluate)
        if outcome is None:
            return run.folder

        kept = outcome.kept.weights
        outputs = {split: evaluator.outputs(kept, split) for split in ("dev", "test")}
        if settings.correct_priors:
            kept, outputs = with_corrected_priors(kept, records, outputs)
        metrics = {s: with_overall(run.tasks, evaluator.scores(outputs[s], s)) for s in outputs}
        tables = with_rows(records, outputs)
        run = save_outcome(run, records, devices, outcome, kept, tables, metrics)
        report_after_training(run, records)
    return run.folder
