"""From a claimed run and its first weights to a saved one."""

from collections.abc import Sequence
from dataclasses import replace

from tfbert.configs.weights import WORDS, Weights
from tfbert.records.record_set import RecordSet
from tfbert.runs.folder import Run
from tfbert.runs.start import Start
from tfbert.settings.training import FinetuneSettings
from tfbert.training.batches.finetuning import FinetuningBatches
from tfbert.training.distribution.devices import Devices
from tfbert.training.evaluation.closing import close
from tfbert.training.evaluation.finetuning import TaskEvaluator
from tfbert.training.frozen import FrozenEncoder
from tfbert.training.heads import start_heads
from tfbert.training.large_table import restored, trimmed
from tfbert.training.lifecycle import save_outcome
from tfbert.training.loop import train
from tfbert.training.plan import TrainingPlan


def train_and_save(
    run: Run,
    weights: Weights,
    start: Start,
    records: RecordSet,
    plan: TrainingPlan,
    devices: Devices,
    flags: Sequence[str],
    transfer: RecordSet | None = None,
    encoder: FrozenEncoder | None = None,
) -> Run | None:
    """Only the chief gets the run. A student's steps read `transfer`, not the train split."""
    settings, table, stepped = plan.settings, weights[WORDS], transfer or records
    assert isinstance(settings, FinetuneSettings)
    if settings.recipe:  # a run of release 1 has none, and trained the whole table
        weights = trimmed(weights, run.model, records, stepped)
    heads = start_heads(run, weights, start, records, settings, devices.cluster, encoder)
    batches = FinetuningBatches(stepped, run.model, plan, settings, devices.shards)
    evaluator = TaskEvaluator(run, weights, records, settings.eval_batch_size)
    evaluate = evaluator.evaluate if records.has("dev") else None
    if (outcome := train(run, heads.weights, plan, devices, batches, evaluate)) is None:
        return None
    end = close(outcome.kept.weights, records, evaluator, heads, plan, settings)
    run, weights = replace(run, tasks=end.tasks), restored(end.weights, table)
    return save_outcome(run, records, devices, outcome, weights, end.tables, end.metrics, flags)
