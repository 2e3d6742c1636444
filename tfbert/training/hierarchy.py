"""The last step of calibration: tasks whose labels follow from one another are decided together.

Their held-out outputs are then those of the joint decision, so the report scores what is shipped.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tfbert.data.records.record_set import RecordSet
from tfbert.data.records.row_files import get_texts
from tfbert.data.records.shared_rows import ABSENT, SharedRows, align_rows, group_by_table
from tfbert.data.tables.table import CHUNK_ROWS
from tfbert.heads.calibration.calibrator import Calibrator, TunedOutputs
from tfbert.heads.calibration.ensemble import CalibratedTask
from tfbert.heads.hierarchy import find_parents, weigh_parent
from tfbert.heads.linear_probe.cross_validation import CrossValidation
from tfbert.io.console import say, wrap_paragraph
from tfbert.models.model import Model
from tfbert.models.prediction import build_pipeline
from tfbert.models.run.files import CROSS_VALIDATION
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.hierarchy import add_relatives, reconcile
from tfbert.runtime.task import Task
from tfbert.runtime.texts import iter_text_chunks
from tfbert.runtime.trained_task import EncoderPart
from tfbert.training.task_evaluator import TaskEvaluator


def add_hierarchies(
    model: Model,
    calibrated: Mapping[str, CalibratedTask],
    *,
    calibrators: Mapping[str, Calibrator],
    cross_validations: Mapping[str, CrossValidation],
    records: RecordSet,
    evaluator: TaskEvaluator,
) -> dict[str, CalibratedTask]:
    """Returns all tasks, with any parents, and with the outputs and scores that follow from those.

    `model` has the calibrated weights and tasks.
    """
    results = dict(calibrated)
    for group in group_by_table(records):
        parents = find_parents(records, group)
        if not parents:
            continue
        tasks = [model.find_task(task.name) for task in group]
        tasks = [replace(task, parents=tuple(parents.get(task.name, ()))) for task in tasks]
        related_names = add_relatives(parents, tasks)
        tasks = [task for task in tasks if task.name in related_names]

        rows = {split: align_rows(records, split, tasks) for split in ("dev", "test")}
        logits = {
            split: _gather_own_logits(shared, tasks, calibrated, model=model, evaluator=evaluator)
            for split, shared in rows.items()
            if len(shared)
        }
        if "dev" in logits:
            tasks = [_weigh_parents(task, rows["dev"], logits["dev"]) for task in tasks]
        _announce(tasks)

        outputs = {task.name: dict(calibrated[task.name].whole.outputs) for task in tasks}
        for split, own_logits in logits.items():
            for name, joint_logits in reconcile(tasks, own_logits).items():
                if split in outputs[name]:
                    outputs[name][split] = joint_logits[rows[split].find_rows(name)]
        if all(task.name in cross_validations for task in tasks):
            _reconcile_folds(tasks, outputs, cross_validations)
        for task in tasks:
            joint = TunedOutputs(task, outputs[task.name])
            results[task.name] = _replace_outputs(results[task.name], joint, calibrators[task.name])
    return results


def _gather_own_logits(
    shared: SharedRows,
    tasks: Sequence[Task],
    calibrated: Mapping[str, CalibratedTask],
    *,
    model: Model,
    evaluator: TaskEvaluator,
) -> Arrays:
    """Returns each task's own logits for all shared rows, also for those that lack its label."""
    logits = {}
    for task in tasks:
        logits[task.name] = np.zeros((len(shared), len(task.classes)), np.float32)
        known_outputs = calibrated[task.name].whole.outputs.get(shared.split)
        if known_outputs is not None:
            logits[task.name][shared.find_rows(task.name)] = known_outputs

    # A row that lacks some label is predicted from its text, which another task has.
    is_open = np.any([indices == ABSENT for indices in shared.indices.values()], axis=0)
    for owner in tasks:
        rows = np.flatnonzero(is_open & (shared.indices[owner.name] != ABSENT))
        if not len(rows):
            continue
        is_open[rows] = False
        own_indices = shared.indices[owner.name][rows]
        texts = get_texts(shared.records.rows(shared.split, owner, own_indices))
        pipeline = build_pipeline(model, evaluator.load_engine(model.weights), *tasks, quiet=True)
        for positions, by_task in pipeline.predict_tasks(iter_text_chunks(texts, CHUNK_ROWS)):
            for name, chunk in by_task.items():
                logits[name][rows[positions]] = chunk.outputs
    return logits


def _weigh_parents(task: Task, dev: SharedRows, logits: Arrays) -> Task:
    parents = tuple(weigh_parent(task, parent, dev, logits) for parent in task.parents)
    return replace(task, parents=parents)


def _reconcile_folds(
    tasks: Sequence[Task],
    outputs: dict[str, Arrays],
    cross_validations: Mapping[str, CrossValidation],
) -> None:
    """Changes the out-of-fold outputs of the rows that all tasks have cross-validated."""
    places = {task.name: cross_validations[task.name].rows["row"] for task in tasks}
    unique_places = [set(own[~own.duplicated(keep=False)]) for own in places.values()]
    common_places = sorted(set.intersection(*unique_places))
    positions = {}
    for name, own in places.items():
        position_by_place = {place: position for position, place in enumerate(own)}
        positions[name] = np.array([position_by_place[place] for place in common_places], int)

    own_logits = {name: outputs[name][CROSS_VALIDATION][positions[name]] for name in positions}
    for name, joint_logits in reconcile(tasks, own_logits).items():
        changed = outputs[name][CROSS_VALIDATION].copy()
        changed[positions[name]] = joint_logits
        outputs[name][CROSS_VALIDATION] = changed


def _replace_outputs(
    own: CalibratedTask, joint: TunedOutputs, calibrator: Calibrator
) -> CalibratedTask:
    """Returns the task with the joint outputs. Some exports give the encoder's own scores."""
    encoder_part = own.trained.encoder_part or EncoderPart(own.trained.task.thresholds, own.scores)
    return replace(
        own,
        trained=replace(own.trained, task=joint.task, encoder_part=encoder_part),
        whole=joint,
        scores=calibrator.score(joint),
    )


def _announce(tasks: Sequence[Task]) -> None:
    for task in tasks:
        for parent in task.parents:
            say(
                wrap_paragraph(
                    f"In train, {parent.task} follows from {task.name}. The two are decided "
                    "together, so their predictions never contradict each other."
                )
            )
