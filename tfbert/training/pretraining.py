"""The main path of pretraining: train, score the first and the kept weights, save."""

from collections.abc import Callable

from tfbert.data.records.record_set import RecordSet
from tfbert.models.model import Model
from tfbert.models.run.description import Run
from tfbert.training.batches.pretraining import PretrainingBatches
from tfbert.training.cluster import Cluster
from tfbert.training.devices import choose_devices
from tfbert.training.first_weights import build_pretraining_model
from tfbert.training.loop import train_loop
from tfbert.training.losses import PretrainingObjective
from tfbert.training.plan import PretrainingPlan
from tfbert.training.pretraining_evaluator import PretrainingEvaluator
from tfbert.training.saving import save_trained_run
from tfbert.training.setup import PretrainingSetup, TrainingSetup


def set_up_pretraining(
    plan: PretrainingPlan, start: Model, records: RecordSet, cluster: Cluster
) -> PretrainingSetup:
    """Gives the model the heads of MLM and of any NSP, and builds the loss to minimize."""
    return TrainingSetup(
        plan=plan,
        start=start,
        model=build_pretraining_model(plan, start, records),
        build_objective=PretrainingObjective,
        records=records,
        cluster=cluster,
    )


def pretrain_model(
    setup: PretrainingSetup, run: Run, after_first_step: Callable[[], object]
) -> Run | None:
    """Pretrains the model and saves it in the run. Only the chief gets the saved run back."""
    model = setup.model
    devices = choose_devices(setup.plan, setup.cluster)
    evaluator = PretrainingEvaluator(model, setup.records, setup.plan)
    outcome = train_loop(
        setup,
        run,
        devices,
        make_batches=PretrainingBatches(setup.records, model.config, setup.plan, devices.shards),
        evaluate=evaluator.evaluate if setup.records.has("dev") else None,
        after_first_step=after_first_step,
    )
    if outcome is None:
        return None
    scored = evaluator.compare(before=model.weights, after=outcome.kept.weights)
    trained_model = model.with_weights(outcome.kept.weights)
    return save_trained_run(setup, run, model=trained_model, outcome=outcome, scored=scored)
