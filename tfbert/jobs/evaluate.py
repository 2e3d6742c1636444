"""evaluate: how one model or several do on a table of labelled texts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tfbert.data.dates.columns import read_dates_or_texts
from tfbert.data.rows.labelled import select_labelled_rows
from tfbert.data.rows.survey import open_table, survey_rows
from tfbert.data.tables.table import Table
from tfbert.exports.folder import find_model_files
from tfbert.io.console import say
from tfbert.io.json_and_toml import write_json
from tfbert.io.output_file import check_output_file
from tfbert.io.remote import takes_urls
from tfbert.jobs.api import takes_keywords
from tfbert.kinds import kind_of
from tfbert.kinds.abstention import AbstentionScores
from tfbert.kinds.metrics import add_overall_score, average_losses
from tfbert.kinds.task_flags import apply_label_flag, apply_task_flags
from tfbert.models.load import open_model
from tfbert.models.model import Model
from tfbert.reports.evaluation.predictions import EvaluatedModel, predict_labelled_rows
from tfbert.reports.evaluation.result import Evaluation, build_evaluation
from tfbert.reports.evaluation.summary import print_evaluation, print_scores
from tfbert.runtime.errors import TfbertError, counted
from tfbert.runtime.prediction_columns import apply_min_confidence
from tfbert.runtime.task import Task
from tfbert.runtime.texts import as_column_names
from tfbert.settings.inference import EvaluateSettings
from tfbert.settings.table import build_table_options

# Keys of the result. No task's name has a space, so none can clash with them.
_TRAINED_ROWS_KEY = "trained rows"
_WITHOUT_TRAINED_ROWS_KEY = "without trained rows"
_ABSTENTION_KEY = "at min confidence"
_OTHER_RUNS_KEY = "other runs"
_DIFFERENCE_KEY = "paired difference"

_PAGE_SUFFIXES = (".html", ".htm")


@takes_keywords(EvaluateSettings)
@takes_urls("output_file")
def evaluate(settings: EvaluateSettings) -> dict[str, Any]:
    """Returns `{TASK: {metric: value}, "overall": value}`, and writes any output file.

    If the run has trained on some rows, "trained rows" counts them, and "without trained rows"
    has the scores of the others. "by COLUMN" lists the slices. "other runs" has the same for each
    run after the first, by its name, with its "paired difference". For a classifier that abstains,
    "at min confidence" has its threshold, and its precision and coverage without trained rows.

        evaluate(run="runs/a", data="labelled.csv")["overall"]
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

    # Read the table. Each model has its own text columns, and all share the labelled rows.
    tasks = _choose_tasks(models, settings)
    table_options = build_table_options(vars(settings))
    tables = [open_table(settings.data, task, table_options) for task in tasks]
    first_table = tables[0]
    rows = select_labelled_rows(first_table, survey_rows(first_table, tasks[0]), tasks[0])
    cells_by_column = {}
    for column in as_column_names(settings.by):
        cells_by_place = read_dates_or_texts(first_table, column, flag="--by")
        cells_by_column[column] = cells_by_place[rows["row"]]

    # Predict, and score each model by itself.
    is_comparison = len(models) > 1
    evaluated_models = []
    scores_by_model = {}
    for model, task, table in zip(models, tasks, tables, strict=True):
        evaluated = predict_labelled_rows(
            model,
            task,
            table,
            rows,
            batch_size=settings.eval_batch_size,
            keep_details=writes_page or is_comparison,
        )
        evaluated_models.append(evaluated)
        scores_by_model[evaluated.name] = _score_model(evaluated, table, is_alone=not is_comparison)

    # Compare the models and score the slices, on the rows that no model has trained on.
    evaluation = build_evaluation(first_table, evaluated_models, cells_by_column)
    print_evaluation(evaluation)
    result = _assemble_result(scores_by_model, evaluation)

    if output and writes_page:
        # This imports Matplotlib, which scores alone need not wait for.
        from tfbert.reports.pages.evaluation import write_evaluation_page

        write_evaluation_page(output, evaluation)
        say(f"Report: {output}")
    elif output:
        write_json(output, result)
    return result


def _check_output(settings: EvaluateSettings, model_folders: Iterable[Path]) -> None:
    """Refuses an output file that is the table, is a model's file, or exists unasked."""
    if settings.output_file is None:
        return
    inputs: list[object] = [settings.data]
    for folder in model_folders:
        inputs += find_model_files(folder)
    check_output_file(Path(settings.output_file), settings.overwrite, inputs)


def _choose_tasks(models: Sequence[Model], settings: EvaluateSettings) -> list[Task]:
    """Returns each model's task, with the flags applied, and with the first's label and metric."""
    tasks = []
    for model in models:
        task = model.find_task(settings.task).with_text_columns(settings.text)
        task = apply_label_flag(task, settings.label)
        [task] = apply_task_flags([task], vars(settings))
        tasks.append(apply_min_confidence(task, settings.min_confidence))

    first_task = tasks[0]
    for model, task in zip(models, tasks, strict=True):
        both_models = f"{models[0].display_name} and {model.display_name}"
        if kind_of(task) is not kind_of(first_task):
            raise TfbertError(
                f"{both_models} have different task types, so they cannot be compared."
            )
        if task.label_names != first_task.label_names and not task.is_imported:
            raise TfbertError(
                f"{both_models} learned the columns {first_task.label!r} and {task.label!r}. "
                "Name one with --label."
            )
    return [
        replace(apply_label_flag(task, first_task.label_names), metric=first_task.metric)
        for task in tasks
    ]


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
        abstention = model.abstention
        if abstention is not None:
            results[model.name][_ABSTENTION_KEY] = _serialize_abstention(abstention)
    for comparison in evaluation.comparisons:
        results[comparison.name][_DIFFERENCE_KEY] = asdict(comparison.gap.bounded)

    result = results.pop(evaluation.models[0].name)
    if evaluation.comparisons:
        result[_OTHER_RUNS_KEY] = results
    return result


def _serialize_abstention(scores: AbstentionScores) -> dict[str, Any]:
    return {
        "min_confidence": scores.min_confidence,
        "precision": None if scores.precision is None else asdict(scores.precision),
        "coverage": asdict(scores.coverage),
    }
