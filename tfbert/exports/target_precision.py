"""Gives an export's classifiers their confidence thresholds, and scores those on test.

`heads/calibration/confidence_threshold.py` has the statistics.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

from tfbert.data.records.row_files import get_blocks, get_texts
from tfbert.exports.contents import Contents
from tfbert.heads.calibration.confidence_threshold import (
    choose_threshold,
    count_fewest_rows,
    estimate_needed_rows,
    find_best_precision,
)
from tfbert.kinds.abstention import Confidences, judge_predictions, score_abstention
from tfbert.models.engines import EngineUse, choose_engine
from tfbert.models.model import Model
from tfbert.models.prediction import predict_and_time
from tfbert.models.run.kept_data import has_lost_run_folder, read_scored_rows
from tfbert.runtime.arrays import column_to_array
from tfbert.runtime.engine import Engine
from tfbert.runtime.errors import TfbertError, counted
from tfbert.runtime.task import Task

if TYPE_CHECKING:
    import pandas as pd

_MORE_DEV_ROWS = "train with a larger --dev_share or with --dev_data"
_MIN_INDEPENDENT_SHARE = 0.9  # of the dev rows; with less, a note says that they count for less


def check_can_add_thresholds(model: Model) -> None:
    """Refuses a model that has no classifier, or no dev rows for one of its classifiers."""
    if not model.tasks:
        raise TfbertError(
            f"--target_precision needs a classifier, and {model.display_name} has no task."
        )
    classifiers = [task for task in model.tasks if task.kind == "classification"]
    if not classifiers:
        raise TfbertError(f"--target_precision {_describe_wrong_type(model.tasks[0])}.")
    for task in classifiers:
        _read_dev_rows(model, task)


def add_thresholds(contents: Contents, target: float) -> Contents:
    """Returns the contents with a `min_confidence` for each classifier, and with notes on them.

    The model must already run as its export will.
    """
    model = contents.model
    engine = choose_engine(model, EngineUse.CPU)
    trained_tasks = []
    notes = list(contents.notes)
    for trained in model.trained_tasks:
        task = trained.task
        if task.kind == "classification":
            threshold, note = _tune_task(model, engine, task, target)
            task = replace(task, min_confidence=threshold)
        else:
            note = f"A target precision {_describe_wrong_type(task)}."
        trained_tasks.append(replace(trained, task=task))
        notes.append(note)
    return replace(contents, model=model.with_tasks(trained_tasks), notes=notes)


def _tune_task(model: Model, engine: Engine, task: Task, target: float) -> tuple[float, str]:
    """Returns a classifier's threshold, and a note with its scores."""
    dev_rows = _read_dev_rows(model, task)
    dev = _predict_rows(model, engine, task, dev_rows)
    threshold = choose_threshold(dev, target)
    if threshold is None:
        message = _explain_failure(task, dev, target)
        if len(model.tasks) > 1:
            message += " With --task, each task can be exported with a target of its own."
        raise TfbertError(message)

    sentences = [
        f"The {task.title} abstains below a confidence of {threshold:g}, where "
        f"{counted(len(dev_rows), 'dev row')} show a precision of at least {target:g}, "
        "with 95% confidence."
    ]
    group_count = len(set(get_blocks(dev_rows)))
    if group_count < _MIN_INDEPENDENT_SHARE * len(dev_rows):
        sentences.append(
            f"That takes them for independent, but as duplicates or by their groups they are "
            f"only {group_count:,}, so it is less certain."
        )

    test_rows = read_scored_rows(model, task, "test")
    if test_rows is None:
        scores = score_abstention(dev, threshold)
        sentences.append(f"The run has no test split to check it on. On dev, {scores}.")
    else:
        scores = score_abstention(_predict_rows(model, engine, task, test_rows), threshold)
        sentences.append(f"On {counted(len(test_rows), 'test row')}, {scores}.")
    return threshold, " ".join(sentences)


def _read_dev_rows(model: Model, task: Task) -> "pd.DataFrame":
    rows = read_scored_rows(model, task, "dev")
    if rows is not None:
        return rows
    if model.run is None:
        reason = f"{model.display_name} is no run of tfbert, so it has none. Fine-tune it first"
    elif has_lost_run_folder(model):
        reason = "They were in the run's folder, which was not kept. Train with --output_dir"
    else:
        reason = f"The run has none, so {_MORE_DEV_ROWS}"
    raise TfbertError(f"--target_precision needs dev rows of the {task.title}. {reason}.")


def _predict_rows(model: Model, engine: Engine, task: Task, rows: "pd.DataFrame") -> Confidences:
    outputs = predict_and_time(model, engine, task, get_texts(rows)).outputs
    return judge_predictions(task, column_to_array(rows["label"]), outputs)


def _explain_failure(task: Task, dev: Confidences, target: float) -> str:
    """Says whether dev is too small for the target or the model too weak, and what would help."""
    row_count = len(dev.confidence)
    fewest_rows = count_fewest_rows(target)
    needed_rows = estimate_needed_rows(dev, target)
    best_precision = find_best_precision(dev, target)
    if needed_rows is None and row_count >= fewest_rows:
        return (
            f"The {task.title} cannot be shown to reach a precision of {target:g} at any "
            f"threshold. At best, it has {best_precision:.3f} on its most confident dev rows. "
            "Lower --target_precision, correct the label errors that the report lists, or train "
            "a better model."
        )

    if needed_rows is None:
        need = f"That takes at least {fewest_rows:,}, and more for a model that makes mistakes"
    else:
        need = f"At best it has {best_precision:.3f} there, so about {needed_rows:,} rows would do"
    return (
        f"The {task.title} has {counted(row_count, 'dev row')}, too few to show a precision of "
        f"{target:g} with 95% confidence. {need}. Lower --target_precision, or {_MORE_DEV_ROWS}."
    )


def _describe_wrong_type(task: Task) -> str:
    return f"is for single-label classification, and the {task.title} is {task.kind}"
