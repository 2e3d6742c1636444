"""predict: a run's prediction for every row of a table."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfbert.data.rows.survey import open_table
from tfbert.data.tables.header import MissingColumnsError
from tfbert.data.tables.table import Table
from tfbert.exports.folder import find_model_files
from tfbert.io.console import progress, say, warn
from tfbert.io.job_log import log_result
from tfbert.io.output_file import check_output_file
from tfbert.io.remote import takes_urls
from tfbert.jobs.api import takes_keywords
from tfbert.jobs.column_predictor import ColumnPredictor
from tfbert.jobs.predict_output import (
    InputSummary,
    predict_rows,
    write_predictions,
    write_squad_json,
)
from tfbert.jobs.up_to_date import keeps_receipt
from tfbert.kinds.task_flags import apply_task_flags
from tfbert.models.engines import EngineUse, choose_engine
from tfbert.models.load import open_model
from tfbert.models.prediction import build_pipeline
from tfbert.models.squad_json import find_entry_maker
from tfbert.runtime.column_plan import ColumnOptions, names_confidence, plan_columns
from tfbert.runtime.errors import TfbertError, counted, list_quoted
from tfbert.runtime.pipeline import Pipeline, group_by_input
from tfbert.runtime.task import Task
from tfbert.runtime.texts import as_column_names
from tfbert.runtime.words import Words
from tfbert.settings.inference import PredictSettings
from tfbert.settings.table import build_table_options


class _Input(NamedTuple):
    """Tasks that read the same texts, and the table as they read it."""

    tasks: list[Task]
    table: Table


@takes_keywords(PredictSettings)
@takes_urls("output_file")
@keeps_receipt
def predict(settings: PredictSettings) -> Path:
    """Writes the input table with columns of predictions added, and returns the file's path.

    Without `task`, a multitask run writes `TASK_prediction` and so on, for each task that the table
    has texts for.

    Example:
        >>> predict(run="runs/a", data="new.csv", output_file="out.csv")
    """
    output_file = Path(settings.output_file)
    read_files = [settings.data, *find_model_files(Path(settings.run))]
    check_output_file(output_file, settings.overwrite, read_files)

    model = open_model(settings.run, is_trained=True).load()
    tasks = apply_task_flags(model.find_tasks(settings.task, settings.text), vars(settings))
    inputs = _open_inputs(tasks, settings)
    tasks = tuple(task for opened in inputs for task in opened.tasks)
    names_tasks = settings.task is None and len(model.tasks) > 1
    plans = plan_columns(tasks, _read_column_options(settings), names_tasks=names_tasks)

    engine = choose_engine(model, EngineUse.PREDICTION, batch_size=settings.eval_batch_size)
    pipelines = [build_pipeline(model, engine, *opened.tasks) for opened in inputs]
    predictors = [ColumnPredictor(model, pipeline, plans) for pipeline in pipelines]
    summaries = [_check_rows(opened, is_first=opened is inputs[0]) for opened in inputs]
    row_count = summaries[0].row_count

    make_entry = find_entry_maker(tasks[0], output_file) if len(tasks) == 1 else None
    if make_entry is None:
        parts = [
            predict_rows(predictor, opened.table, summary, output_file)
            for predictor, opened, summary in zip(predictors, inputs, summaries, strict=True)
        ]
        write_predictions(output_file, parts, as_column_names(settings.output_columns))
    elif settings.output_columns:
        raise TfbertError(f"{output_file.name} has run_squad.py's format. Drop --output_columns.")
    else:
        outputs = _predict_outputs(pipelines[0], inputs[0], row_count)
        entries = (make_entry(tasks[0], output) for output in outputs)
        write_squad_json(output_file, inputs[0].table, entries)

    say(f"Wrote {counted(row_count, 'prediction')} to {output_file}.")
    results_by_task: dict[str, Any] = {}
    for predictor in predictors:
        _print_closing_messages(predictor)
        results_by_task |= predictor.serialize_tasks()
    log_result({"rows": row_count, "tasks": results_by_task})
    return output_file


def _read_column_options(settings: PredictSettings) -> ColumnOptions:
    wanted_columns = as_column_names(settings.output_columns)
    return ColumnOptions(
        top_k=settings.top_k,
        min_confidence=settings.min_confidence,
        explain=settings.explain,
        unfamiliar=settings.unfamiliar,
        with_confidence=names_confidence(wanted_columns),
    )


def _open_inputs(tasks: Sequence[Task], settings: PredictSettings) -> list[_Input]:
    """Opens the table for each group of tasks. It skips those whose texts the table lacks."""
    options = build_table_options(vars(settings))
    inputs = []
    skipped: list[tuple[Task, MissingColumnsError]] = []
    for group in group_by_input(tasks):
        try:
            table = open_table(settings.data, group[0], options, with_labels=False)
        except MissingColumnsError as error:
            skipped += [(task, error) for task in group]
        else:
            inputs.append(_Input(group, table))

    needs = [f"{task.name} reads {list_quoted(task.text)}" for task, _ in skipped]
    if not inputs and len(tasks) == 1:
        raise skipped[0][1]
    if not inputs:
        raise TfbertError(f"{skipped[0][1]} Of the run's tasks, {'; '.join(needs)}.")
    if skipped:
        say(f"Skipped the tasks whose texts {inputs[0].table.path} lacks: {'; '.join(needs)}.")
    return inputs


def _check_rows(opened: _Input, *, is_first: bool) -> InputSummary:
    """Reads every row once, so that a fault in the last shows before any is predicted."""
    table = opened.table
    row_count = 0
    blank_places: list[int] = []
    are_words = set()
    for chunk in table.chunks(opened.tasks[0].text):
        row_count += len(chunk.places)
        blank_places += chunk.blanks
        if table.options.has_words:
            are_words |= {isinstance(text, Words) for text in chunk.columns[0] if text}
    if blank_places and is_first:
        skipped = counted(len(blank_places), "empty row")
        say(f"{table.path}: skipped {skipped} ({table.places(blank_places)}).")
    return InputSummary(row_count, are_words, shows_progress=is_first)


def _predict_outputs(pipeline: Pipeline, opened: _Input, row_count: int) -> Iterator[Any]:
    """Yields the only task's output for each row."""
    chunks = (chunk.columns for chunk in opened.table.chunks(opened.tasks[0].text))
    with progress("Predicting", row_count) as advance:
        for _, predicted in pipeline.predict(enumerate(chunks)):
            yield from predicted.outputs
            advance(len(predicted.outputs), "")


def _print_closing_messages(predictor: ColumnPredictor) -> None:
    for name, plan in predictor.plans.items():
        if plan.task.min_confidence is not None:
            say(
                f"Abstained on {predictor.abstention_counts[name]:,} of them, with a confidence "
                f"below {plan.task.min_confidence:g}. Their `{plan.prefix}prediction` is empty."
            )
    for message in predictor.list_drift_warnings():
        warn(message)
