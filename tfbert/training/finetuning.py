"""The main path of fine-tuning: probe, train, calibrate, summarise, save.

Distillation takes the same path, with a transfer set for the steps to read.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np

from tfbert.data.records.record_set import RecordSet
from tfbert.heads.blas_threads import one_blas_thread
from tfbert.heads.calibration.calibrator import Scaling, scale_head
from tfbert.heads.linear_probe.cross_validation import CrossValidation
from tfbert.heads.linear_probe.train_vectors import TrainVectors
from tfbert.heads.ngram_model.candidate import NgramCandidate, fit_ngram_candidate
from tfbert.kinds import kind_of
from tfbert.models.model import Model
from tfbert.models.run.description import Run
from tfbert.models.vocabulary_pruning import prune_vocabulary, restore_vocabulary
from tfbert.pretrained.names import WORD_EMBEDDINGS
from tfbert.pretrained.weights import Weights
from tfbert.runtime.task import Task
from tfbert.runtime.threads import run_in_background
from tfbert.training.batches.finetuning import FinetuningBatches
from tfbert.training.calibration import calibrate_model
from tfbert.training.cluster import Cluster
from tfbert.training.first_weights import build_finetuning_model
from tfbert.training.outcome import Outcome, keep_first_weights
from tfbert.training.plan import FinetuningPlan
from tfbert.training.probing import ProbedModel, is_cross_validated, probe_heads
from tfbert.training.saving import save_trained_run
from tfbert.training.setup import FinetuningSetup, TrainingSetup
from tfbert.training.studies import check_task_weights
from tfbert.training.summaries import list_unlabelled_token_ids, summarise_model
from tfbert.training.task_evaluator import TaskEvaluator

if TYPE_CHECKING:
    from tfbert.training.losses import MultitaskObjective


def set_up_finetuning(
    plan: FinetuningPlan, start: Model, records: RecordSet, cluster: Cluster
) -> FinetuningSetup:
    """Gives the model a head for each task of the records, and says how to build the loss."""
    model = build_finetuning_model(plan, start, records)
    check_task_weights(plan.settings, records.tasks)
    return TrainingSetup(
        plan=plan,
        start=start,
        model=model,
        build_objective=partial(_build_objective, plan, records.tasks),
        records=records,
        cluster=cluster,
    )


def finetune_model(
    setup: FinetuningSetup,
    run: Run,
    after_first_step: Callable[[], object],
    train_vectors: TrainVectors | None = None,
) -> Run | None:
    """Fine-tunes the model and saves it in the run. Only the chief gets the saved run back.

    `train_vectors` are any that a trial of this encoder has read already.
    """
    # Probe: fit the new heads to the frozen encoder. The n-gram models fit in the background.
    probed, ngram_candidates = _probe_beside_ngram_fits(setup, run, train_vectors)

    # Train, and keep the weights that score best on dev.
    model = _prune_unused_words(probed.model, setup)
    outcome, evaluator = _train(replace(setup, model=model), run, after_first_step)
    if outcome is None:
        return None
    setup = replace(setup, plan=outcome.plan)  # a time budget may have changed the count of steps
    model = model.with_weights(_undo_softening(outcome.kept.weights, setup))

    # Calibrate on held-out rows: temperatures, the ensemble's weights, and thresholds.
    calibrated = calibrate_model(
        model,
        setup,
        evaluator,
        cross_validations=probed.cross_validations,
        ngram_candidates=ngram_candidates,
    )

    # Summarise the train rows: label errors, class words, and the out-of-distribution detector.
    model, summaries = summarise_model(calibrated, setup, evaluator, probed.overviews)

    # Save the model with all that its report needs.
    whole_weights = restore_vocabulary(model.weights, setup.model.weights[WORD_EMBEDDINGS])
    return save_trained_run(
        setup,
        run,
        model=model.with_weights(whole_weights),
        outcome=outcome,
        scored=replace(calibrated.scored, summaries=summaries),
    )


def _train(
    setup: FinetuningSetup, run: Run, after_first_step: Callable[[], object]
) -> tuple[Outcome[FinetuningPlan] | None, TaskEvaluator]:
    """Takes the plan's steps, if it has any. Returns the outcome, and what has scored dev."""
    has_dev = setup.records.has("dev")
    if not setup.plan.num_train_steps:
        evaluator = TaskEvaluator(setup.model, setup.records, setup.plan)
        return keep_first_weights(setup, run, evaluator.evaluate if has_dev else None), evaluator

    # Until here, a light encoder has needed no TensorFlow. It loads beside any n-gram fits.
    from tfbert.training.devices import choose_devices
    from tfbert.training.loop import train_loop

    devices = choose_devices(setup.plan, setup.cluster)
    worker_devices = devices.strategy.extended.worker_devices
    evaluator = TaskEvaluator(setup.model, setup.records, setup.plan, worker_devices)
    batches = FinetuningBatches(setup.step_records, setup.model.config, setup.plan, devices.shards)
    outcome = train_loop(
        setup,
        run,
        devices,
        make_batches=batches,
        evaluate=evaluator.evaluate if has_dev else None,
        after_first_step=after_first_step,
    )
    return outcome, evaluator


def _build_objective(plan: FinetuningPlan, tasks: Sequence[Task]) -> "MultitaskObjective":
    from tfbert.training.losses import MultitaskObjective, TaskLoss
    from tfbert.training.studies.objective import add_study_losses

    task_loss = TaskLoss({task.name: kind_of(task) for task in tasks})
    return add_study_losses(MultitaskObjective((task_loss,)), plan, tasks)


def _probe_beside_ngram_fits(
    setup: FinetuningSetup, run: Run, train_vectors: TrainVectors | None
) -> tuple[ProbedModel, dict[str, Future[NgramCandidate | None]]]:
    """Probes the heads, and starts each n-gram fit: at once, unless it needs the probe's folds."""
    tasks = []
    if setup.plan.ngrams and setup.cluster.is_chief:
        tasks = [task for task in setup.records.tasks if kind_of(task).is_sequence_level]
        # Keras imports parts of this too, and two threads must not do that at once.
        import_module("sklearn.svm")

    def begin_fit(task: Task, folds: CrossValidation | None) -> Future[NgramCandidate | None]:
        return run_in_background(
            partial(fit_ngram_candidate, task, setup.records, setup.start, cross_validation=folds)
        )

    early_tasks = [task for task in tasks if not is_cross_validated(task, setup)]
    # Otherwise the probe's threads, and so its rounding, would depend on when those fits end.
    with one_blas_thread() if early_tasks else nullcontext():
        fits = {task.name: begin_fit(task, None) for task in early_tasks}
        probed = probe_heads(setup, run, train_vectors)
    for task in tasks:
        if task.name not in fits:
            fits[task.name] = begin_fit(task, probed.cross_validations.get(task.name))
    return probed, fits


def _prune_unused_words(model: Model, setup: FinetuningSetup) -> Model:
    """Keeps only the rows of the embedding matrix that this run will ever read."""
    conventions = setup.conventions
    if not conventions.prunes_vocabulary:
        return model
    if setup.records.unlabelled and not conventions.prunes_beside_unlabelled:
        return model
    used_ids = list_used_token_ids(model, setup.records, setup.step_records)
    used_ids = np.union1d(used_ids, list_unlabelled_token_ids(setup.records)).astype(int)
    return model.with_weights(prune_vocabulary(model.weights, used_ids))


def list_used_token_ids(model: Model, *record_sets: RecordSet) -> np.ndarray:
    """Returns the sorted ids of the padding, of any task prefixes, and of all records' tokens."""
    id_lists = [np.array([0, *model.config.added_ids])]
    for records in record_sets:
        for by_task in records.splits.values():
            id_lists += [part.used_ids for part in by_task.values()]
    return np.unique(np.concatenate(id_lists)).astype(int)


def _undo_softening(weights: Weights, setup: FinetuningSetup) -> Weights:
    """Scales a student's logits by the temperature that softened its teachers' labels."""
    for task, records in setup.step_records.splits["train"].items():
        if records.temperature != 1:
            head = setup.model.config.head(task)
            weights = scale_head(weights, head, Scaling(factor=records.temperature))
    return weights
