"""evaluate: how one model or several do on a table of labelled texts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from tfbert.data.dates.columns import read_dates_or_texts
from tfbert.data.tables.table import Table
from tfbert.exports.folder import find_model_files
from tfbert.io.console import say
from tfbert.io.job_log import open_job_log
from tfbert.io.json_and_toml import write_json
from tfbert.io.output_file import check_output_file
from tfbert.io.remote import takes_urls
from tfbert.jobs.api import takes_keywords
from tfbert.jobs.evaluate_tasks import read_every_task, read_one_task, wants_every_task
from tfbert.jobs.gate import GATE_KEY, judge_gate, raises_if_gate_fails
from tfbert.jobs.up_to_date import keeps_receipt
from tfbert.kinds.abstention import AbstentionScores
from tfbert.kinds.metrics import add_overall_score, average_losses
from tfbert.models.load import open_model
from tfbert.models.model import Model
from tfbert.reports.evaluation.predicting import LabelledRows, predict_labelled_rows
from tfbert.reports.evaluation.predictions import EvaluatedModel
from tfbert.reports.evaluation.result import Evaluation, build_evaluation, describe_tasks
from tfbert.reports.evaluation.serializing import VERDICT_NAMES, serialize_details
from tfbert.reports.evaluation.summary import (
    print_evaluation,
    print_overview,
    print_scores,
    print_task_heading,
)
from tfbert.runtime.errors import counted
from tfbert.runtime.texts import as_column_names
from tfbert.settings.inference import EvaluateSettings

# Keys of the result. No task's name has a space, so none can clash with them.
_TRAINED_ROWS_KEY = "trained rows"
_WITHOUT_TRAINED_ROWS_KEY = "without trained rows"
_ABSTENTION_KEY = "at min confidence"
_OTHER_RUNS_KEY = "other runs"
_DIFFERENCE_KEY = "paired difference"
_VERDICT_KEY = "paired verdict"
_WARNINGS_KEY = "warning messages"
_EACH_TASK_KEY = "each task"
_SKIPPED_TASKS_KEY = "skipped tasks"

_PAGE_SUFFIXES = (".html", ".htm")


@takes_keywords(EvaluateSettings)
@raises_if_gate_fails
@takes_urls("output_file")
@keeps_receipt
def evaluate(settings: EvaluateSettings) -> dict[str, Any]:
    """Scores one run or several on a labelled table, and writes any output file.

    Returns:
        A dict with each task's metrics under the task's name, and the "overall" score.
        It also has these keys.

        - "confidence intervals" and "scores by class" are computed on the "scored rows", which
          are those that no run has trained on.
        - "drift from dev" compares the rows with the dev set, and "warning messages" lists the
          warnings.
        - "trained rows" counts any rows that the run has trained on, and "without trained rows"
          has the scores of the others.
        - "by COLUMN" lists the slices of each column in `by`.
        - "other runs" has the result of each run after the first, with its "paired difference".
        - "at min confidence" has the threshold, precision and coverage of a classifier that
          abstains.
        - "gate verdict" is there with `fail_if_worse`.
        - "each task" has each task's own result, if a multitask run is scored without `task`.
          "skipped tasks" then says why any task was left out.

    Raises:
        WorseRunError: With `fail_if_worse`, a later run is worse than the first.

    Example:
        >>> evaluate(run="runs/a", data="labelled.csv")["overall"]
    """
    _check_output(settings, map(Path, settings.runs))  # before any model is downloaded
    models = [open_model(run, is_trained=True).load() for run in settings.runs]
    return evaluate_models(models, settings)


def evaluate_models(models: Sequence[Model], settings: EvaluateSettings) -> dict[str, Any]:
    """Does what `evaluate` does, for models in memory. It does not read `settings.run`.

    A model's folder may be gone. It then no longer tells which texts the model has trained on.
    """
    _check_output(settings, [model.folder for model in models])
    output = None if settings.output_file is None else Path(settings.output_file)
    writes_page = output is not None and output.suffix.lower() in _PAGE_SUFFIXES

    with open_job_log() as log:
        evaluations, overview, result = _score_tasks(models, settings, writes_page=writes_page)
    result[_WARNINGS_KEY] = log.warnings

    if output and writes_page:
        # This imports Matplotlib, which scores alone need not wait for.
        from tfbert.reports.pages.evaluation import write_evaluation_page

        write_evaluation_page(output, evaluations, overview)
        say(f"Report: {output}")
    elif output:
        write_json(output, result)
    return result


def _score_tasks(
    models: Sequence[Model], settings: EvaluateSettings, *, writes_page: bool
) -> tuple[list[Evaluation], list[str], dict[str, Any]]:
    """Returns each task's evaluation, any sentences on all tasks together, and the result."""
    is_multitask = wants_every_task(models, settings)
    read_tasks = read_every_task if is_multitask else read_one_task
    chosen = read_tasks(models, settings)
    cells_by_task = {
        name: _read_by_columns(rows[0], settings) for name, rows in chosen.rows.items()
    }

    # Predict all tasks with one model, and then with the next.
    evaluated_by_task: dict[str, list[EvaluatedModel]] = {name: [] for name in chosen.rows}
    for index, model in enumerate(models):
        evaluated_tasks = predict_labelled_rows(
            model,
            [rows[index] for rows in chosen.rows.values()],
            batch_size=settings.eval_batch_size,
            keep_details=writes_page or len(models) > 1,
        )
        for name, evaluated in zip(chosen.rows, evaluated_tasks, strict=True):
            evaluated_by_task[name].append(evaluated)

    evaluations = []
    results = {}
    for name, evaluated_models in evaluated_by_task.items():
        if is_multitask:
            print_task_heading(name)
        table = chosen.rows[name][0].table
        evaluation, results[name] = _judge_task(table, evaluated_models, cells_by_task[name])
        evaluations.append(evaluation)

    overview = []
    if is_multitask:
        result = _join_results(evaluations, results, chosen.skipped)
        overview = describe_tasks(evaluations, chosen.skipped)
        print_overview(overview)
    else:
        [result] = results.values()

    if settings.fail_if_worse:
        result[GATE_KEY] = judge_gate(models, evaluations, chosen.skipped)
        if result[GATE_KEY]["passed"]:
            say(f"\nThe gate passed: no run is clearly worse than {models[0].display_name}.")
    return evaluations, overview, result


def _check_output(settings: EvaluateSettings, model_folders: Iterable[Path]) -> None:
    """Refuses an output file that is the table, is a model's file, or exists unasked."""
    if settings.output_file is None:
        return
    inputs: list[object] = [settings.data]
    for folder in model_folders:
        inputs += find_model_files(folder)
    check_output_file(Path(settings.output_file), settings.overwrite, inputs)


def _read_by_columns(labelled: LabelledRows, settings: EvaluateSettings) -> dict[str, pd.Series]:
    """Returns the labelled rows' cells in each column of --by."""
    cells_by_column = {}
    for column in as_column_names(settings.by):
        cells_by_place = read_dates_or_texts(labelled.table, column, flag="--by")
        cells_by_column[column] = cells_by_place[labelled.rows["row"]]
    return cells_by_column


def _judge_task(
    table: Table, models: Sequence[EvaluatedModel], cells_by_column: Mapping[str, pd.Series]
) -> tuple[Evaluation, dict[str, Any]]:
    """Scores the models on one task, and prints that. Returns the evaluation and its result."""
    is_alone = len(models) == 1
    scores = {model.name: _score_model(model, table, is_alone=is_alone) for model in models}
    # Compare the models and score the slices, on the rows that no model has trained on.
    evaluation = build_evaluation(table, models, cells_by_column)
    print_evaluation(evaluation)
    return evaluation, _assemble_result(scores, evaluation)


def _score_model(evaluated: EvaluatedModel, table: Table, *, is_alone: bool) -> dict[str, Any]:
    """Returns the scores on all rows, and on any that the model has not trained on.

    They are printed too if the model is alone. Several models are printed side by side, later.
    """
    if is_alone:
        print_scores(evaluated, f"{counted(len(evaluated.labels), 'row')} of {table.path}")
    scores = _collect_scores(evaluated)

    is_trained = evaluated.mark_rows_of("train")
    trained_rows = int(is_trained.sum())
    if not trained_rows:
        return scores
    subject = "\nThe model" if is_alone else evaluated.name
    say(f"{subject} has trained on the texts of {trained_rows:,} of these rows.")
    scores[_TRAINED_ROWS_KEY] = trained_rows
    scores[_WITHOUT_TRAINED_ROWS_KEY] = {}
    if not is_trained.all():
        on_other_rows = evaluated.select_rows(~is_trained)
        if is_alone:
            print_scores(on_other_rows, f"the other {counted(len(on_other_rows.labels), 'row')}")
        scores[_WITHOUT_TRAINED_ROWS_KEY] = _collect_scores(on_other_rows)
    return scores


def _collect_scores(evaluated: EvaluatedModel) -> dict[str, Any]:
    """Returns `{TASK: {metric: value}, "overall": value}`."""
    scores = {metric: estimate.value for metric, estimate in evaluated.scored.model_scores.items()}
    # The loss of a class that the model lacks would be infinite.
    known_losses = evaluated.losses[evaluated.rows["is_known"]]
    if len(known_losses):
        scores["loss"] = average_losses(known_losses)
    return add_overall_score([evaluated.task], {evaluated.task.name: scores})


def _assemble_result(
    scores_by_model: Mapping[str, dict[str, Any]], evaluation: Evaluation
) -> dict[str, Any]:
    """Returns the first model's scores and slices, with those of any other models inside."""
    results = {}
    for name, scores in scores_by_model.items():
        by_column = {f"by {slices.column}": slices.to_json(name) for slices in evaluation.slices}
        results[name] = scores | by_column
    for model in evaluation.models:
        results[model.name] |= serialize_details(model)
        abstention = model.abstention
        if abstention is not None:
            results[model.name][_ABSTENTION_KEY] = _serialize_abstention(abstention)
    for comparison in evaluation.comparisons:
        results[comparison.name][_DIFFERENCE_KEY] = asdict(comparison.gap.bounded)
        results[comparison.name][_VERDICT_KEY] = VERDICT_NAMES[comparison.standing]

    result = results.pop(evaluation.models[0].name)
    if evaluation.comparisons:
        result[_OTHER_RUNS_KEY] = results
    return result


def _join_results(
    evaluations: Sequence[Evaluation],
    results: Mapping[str, dict[str, Any]],
    skipped: Mapping[str, str],
) -> dict[str, Any]:
    """Returns the scores of all tasks together, with each task's own result inside."""
    tasks = [evaluation.task for evaluation in evaluations]
    joined = add_overall_score(tasks, {name: result[name] for name, result in results.items()})

    other_runs = {}
    for model in evaluations[0].models[1:]:
        scores = {
            name: result[_OTHER_RUNS_KEY][model.name][name] for name, result in results.items()
        }
        other_runs[model.name] = add_overall_score(tasks, scores)
    if other_runs:
        joined[_OTHER_RUNS_KEY] = other_runs
    return joined | {_EACH_TASK_KEY: dict(results), _SKIPPED_TASKS_KEY: dict(skipped)}


def _serialize_abstention(scores: AbstentionScores) -> dict[str, Any]:
    return {
        "min_confidence": scores.min_confidence,
        "precision": None if scores.precision is None else asdict(scores.precision),
        "coverage": asdict(scores.coverage),
    }
