"""From a claimed run and its first weights to a saved one."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tfbert.configs.weights import WORDS, Weights
from tfbert.console import say
from tfbert.records.record_set import RecordSet
from tfbert.runs.folder import CHECKPOINT_FILE, Run, is_saved
from tfbert.runs.start import Start
from tfbert.settings.training import FinetuneSettings
from tfbert.training.batches.finetuning import FinetuningBatches
from tfbert.training.compiling import repays_reading
from tfbert.training.distribution.cluster import Cluster
from tfbert.training.distribution.devices import choose_devices
from tfbert.training.evaluation.adjusting import rescaled
from tfbert.training.evaluation.closing import close
from tfbert.training.evaluation.finetuning import TaskEvaluator
from tfbert.training.evaluation.spread import SpreadPredictor
from tfbert.training.evaluation.suspects import checked_rows
from tfbert.training.frozen import FrozenEncoder
from tfbert.training.heads import start_heads
from tfbert.training.lifecycle import save_outcome
from tfbert.training.loop import train
from tfbert.training.plan import TrainingPlan
from tfbert.training.used_words import restored, trimmed
from tfbert.training.workload import workload


def train_and_save(
    run: Run,
    weights: Weights,
    start: Start,
    records: RecordSet,
    plan: TrainingPlan,
    cluster: Cluster,
    flags: Sequence[str],
    transfer: RecordSet | None = None,
    encoder: FrozenEncoder | None = None,
    after_first_step: Callable[[], object] = lambda: None,
) -> Run | None:
    """Only the chief gets the run. A student's steps read `transfer`, not the train split."""
    settings, table, stepped = plan.settings, weights[WORDS], transfer or records
    assert isinstance(settings, FinetuneSettings)
    if cluster.broadcast_json(cluster.is_chief and is_saved(run)):
        say("Resuming after the last step. The model is saved, and only its report is missing.")
        return run if cluster.is_chief else None
    if settings.recipe:  # a run of release 1 has none, and trained the whole table
        weights = trimmed(weights, run.model, records, stepped)
    devices = choose_devices(plan, run.model.encoder, cluster)
    heads = start_heads(run, weights, start, records, settings, cluster, encoder)
    batches = FinetuningBatches(stepped, run.model, plan, settings, devices.shards)
    places = devices.strategy.extended.worker_devices
    xla = repays_reading(run.model.encoder, _scored_tokens(plan, records))
    predict = SpreadPredictor(run, weights, places, settings.eval_batch_size, xla)
    evaluator = TaskEvaluator(records, predict)
    evaluate = evaluator.evaluate if records.has("dev") else None
    outcome = train(run, heads.weights, plan, devices, batches, evaluate, after_first_step)
    if outcome is None:
        return None
    weights = outcome.kept.weights
    for task in stepped.tasks:
        # A student of softened labels is as much too unsure.
        if (temperature := stepped.splits["train"][task.name].temperature) != 1:
            weights = rescaled(weights, task, temperature)
    end = close(weights, records, evaluator, heads, plan, settings)
    run, weights = replace(run, tasks=end.tasks), restored(end.weights, table)
    if not plan.schedule.steps:  # which wrote no checkpoint, to show that a report is still due
        (run.folder / CHECKPOINT_FILE).touch()
    return save_outcome(run, records, devices, outcome, weights, end.tables, end.metrics, flags)


def _scored_tokens(plan: TrainingPlan, records: RecordSet) -> float:
    work, steps = workload(records), plan.schedule.steps
    scores = (steps / plan.eval_steps if plan.eval_steps else 1) * (1 + plan.average_weights)
    checked = checked_rows(steps * max(plan.batch_sizes.values()))
    return scores * work.tokens("dev") + work.tokens("test") + work.tokens("train", checked)
