"""The third stage of fine-tuning: calibrating each task of the kept weights, and scoring it."""

from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tfbert.data.records.record_set import RecordSet
from tfbert.data.records.row_files import with_stored_unit
from tfbert.data.sampling import shuffle_train_rows
from tfbert.heads.calibration.calibrator import CalibrationOptions, Calibrator, scale_head
from tfbert.heads.calibration.ensemble import CalibratedTask, calibrate_task
from tfbert.heads.linear_probe.cross_validation import CrossValidation
from tfbert.heads.ngram_model.candidate import NgramCandidate
from tfbert.kinds.class_balance import apply_class_weights_flag, get_balance_strength
from tfbert.kinds.metrics import Scores, add_overall_score
from tfbert.models.model import Model
from tfbert.models.run.files import CROSS_VALIDATION, ENCODER_COLUMN, NGRAMS_COLUMN
from tfbert.runtime.arrays import Arrays, array_to_column
from tfbert.runtime.engine import HiddenVectors
from tfbert.runtime.task import Task
from tfbert.training.evaluation import ScoredModel
from tfbert.training.hierarchy import add_hierarchies
from tfbert.training.probing import has_small_dev
from tfbert.training.setup import FinetuningSetup
from tfbert.training.task_evaluator import TaskEvaluator

_MAX_ROWS_FOR_SPREAD = 1024


@dataclass(frozen=True)
class CalibratedModel:
    """The model with its calibrated heads, its n-gram models and its thresholds."""

    model: Model
    tasks: dict[str, CalibratedTask]  # by name
    dev_vectors: dict[str, HiddenVectors]  # of the first dev rows of each sequence-level task
    dev_logits: Arrays  # of each task's own ensemble, before any hierarchy
    scored: ScoredModel


def calibrate_model(
    model: Model,
    setup: FinetuningSetup,
    evaluator: TaskEvaluator,
    *,
    cross_validations: Mapping[str, CrossValidation],
    ngram_candidates: Mapping[str, Future[NgramCandidate | None]],
) -> CalibratedModel:
    """Calibrates each task on its held-out rows, and joins it with any n-gram model."""
    records = setup.records
    by_split = {split: evaluator.predict(model.weights, split) for split in ("dev", "test")}

    tasks = {}
    calibrators = {}
    weights = model.weights
    for task in records.tasks:
        outputs = {
            split: by_split[split][task.name].outputs for split in records.scored_splits(task)
        }
        cross_validation = cross_validations.get(task.name)
        if cross_validation:
            outputs[CROSS_VALIDATION] = _rescale_folds(
                task, cross_validation, outputs, model=model, setup=setup, evaluator=evaluator
            )
        ngram_fit = ngram_candidates.get(task.name)
        candidate = ngram_fit.result() if ngram_fit else None
        calibrator = Calibrator(task, records, cross_validation, _choose_options(task, setup))
        calibrated = calibrate_task(calibrator, outputs, candidate)
        if calibrated.head_scaling:
            weights = scale_head(weights, model.config.head(task.name), calibrated.head_scaling)
        tasks[task.name] = calibrated
        calibrators[task.name] = calibrator

    dev_logits = {
        name: calibrated.whole.outputs["dev"]
        for name, calibrated in tasks.items()
        if "dev" in calibrated.whole.outputs
    }
    model = _with_calibrated_tasks(model.with_weights(weights), tasks, setup)
    tasks = add_hierarchies(
        model,
        tasks,
        calibrators=calibrators,
        cross_validations=cross_validations,
        records=records,
        evaluator=evaluator,
    )
    model = _with_calibrated_tasks(model, tasks, setup)
    dev_vectors = {
        name: predicted.vectors
        for name, predicted in by_split["dev"].items()
        if predicted.vectors is not None
    }
    scored = ScoredModel(
        tables={
            name: _build_tables(calibrated, records, cross_validations.get(name))
            for name, calibrated in tasks.items()
        },
        metrics=_collect_metrics(model, tasks),
        dev_vectors={name: vectors.head_input for name, vectors in dev_vectors.items()},
    )
    return CalibratedModel(
        model=model, tasks=tasks, dev_vectors=dev_vectors, dev_logits=dev_logits, scored=scored
    )


def _with_calibrated_tasks(
    model: Model, tasks: Mapping[str, CalibratedTask], setup: FinetuningSetup
) -> Model:
    trained_tasks = []
    for calibrated in tasks.values():
        # The run's tasks say how they were trained, since the report's verdict depends on it.
        weighted_task = apply_class_weights_flag(calibrated.trained.task, setup.plan.settings)
        trained_tasks.append(replace(calibrated.trained, task=weighted_task))
    return replace(model, trained_tasks=tuple(trained_tasks))


def _choose_options(task: Task, setup: FinetuningSetup) -> CalibrationOptions:
    plan = setup.plan
    return CalibrationOptions(
        calibrate=plan.calibrate,
        correct_priors=plan.correct_priors,
        clips_to_label_range=plan.recipe != "google",  # which leaves the outputs as they are
        balance=get_balance_strength(task, plan.settings),
        has_small_dev=has_small_dev(task, setup.records, plan),
    )


def _rescale_folds(
    task: Task,
    cross_validation: CrossValidation,
    trained_outputs: Arrays,
    *,
    model: Model,
    setup: FinetuningSetup,
    evaluator: TaskEvaluator,
) -> np.ndarray:
    """Returns the folds' logits as spread as the trained head's, so one temperature suits both."""
    plan = setup.plan
    logits = cross_validation.outputs
    if task.kind != "classification" or plan.calibrate is False:
        return logits
    if "dev" in trained_outputs:
        reference = trained_outputs["dev"]
    elif plan.num_train_steps:
        count = min(len(logits), _MAX_ROWS_FOR_SPREAD)
        rows = shuffle_train_rows(setup.records, task, plan.settings.random_seed)[:count]
        reference = evaluator.predict_train_rows(model.weights, task, rows).outputs
    else:
        reference = logits
    return logits * _measure_spread(reference) / _measure_spread(logits)


def _measure_spread(logits: np.ndarray) -> float:
    return max(float(logits.std(axis=1).mean()), 1e-6)


def _build_tables(
    calibrated: CalibratedTask, records: RecordSet, cross_validation: CrossValidation | None
) -> dict[str, pd.DataFrame]:
    """Returns train's labels, and each scored split's rows with the model's outputs."""
    task = calibrated.trained.task
    members = {NGRAMS_COLUMN: calibrated.ngrams_alone, ENCODER_COLUMN: calibrated.encoder_alone}
    tables = {"train": pd.DataFrame({"label": array_to_column(records.labels("train", task))})}
    for split in calibrated.scores:
        if cross_validation and split == CROSS_VALIDATION:
            rows = cross_validation.to_table()
            unit = records.get_unit("train", task)
        else:
            rows = records.rows(split, task)
            unit = records.get_unit(split, task)
            is_leaked = rows["group"].isin(records.train_groups(task))
            rows = rows.assign(leaked=is_leaked, label=array_to_column(records.labels(split, task)))
        predictions = {
            column: array_to_column(member.decide(split))
            for column, member in members.items()
            if member
        }
        outputs = array_to_column(calibrated.whole.outputs[split])
        tables[split] = with_stored_unit(rows.assign(output=outputs, **predictions), unit)
    return tables


def _collect_metrics(model: Model, tasks: Mapping[str, CalibratedTask]) -> dict[str, dict]:
    """Returns the contents of metrics.json."""
    scores: dict[str, dict[str, Scores]] = {"dev": {}, "test": {}}
    for name, calibrated in tasks.items():
        for split, split_scores in calibrated.scores.items():
            scores.setdefault(split, {})[name] = split_scores
    return {split: add_overall_score(model.tasks, by_task) for split, by_task in scores.items()}
