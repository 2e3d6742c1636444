"""predict: a run's prediction for every row of a table."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import pyarrow as pa

from tfbert.data.rows.survey import open_table
from tfbert.data.tables.new_columns import NewColumns, write_with_new_columns
from tfbert.data.tables.table import Table
from tfbert.data.tables.writing import holds_lists
from tfbert.exports import model_files
from tfbert.io.console import progress, say, warn
from tfbert.io.json_and_toml import write_json
from tfbert.io.output_file import check_output_file
from tfbert.io.remote import takes_urls
from tfbert.jobs.api import takes_keywords
from tfbert.jobs.prediction_columns import choose_column_types
from tfbert.kinds import kind_of
from tfbert.kinds.task_flags import apply_task_flags
from tfbert.models.engines import EngineUse, choose_engine
from tfbert.models.load import open_model
from tfbert.models.prediction import build_pipeline
from tfbert.models.prediction_columns import build_prediction_columns, get_json_formats
from tfbert.reports.evaluation import Drift
from tfbert.runtime.decoding import Columns
from tfbert.runtime.errors import TfbertError, counted
from tfbert.runtime.pipeline import PredictedChunk
from tfbert.runtime.task import Task
from tfbert.runtime.words import Words
from tfbert.settings.inference import PredictSettings
from tfbert.settings.table import build_table_options

_NewCells = Iterator[
    tuple[int, Sequence[Any]]
]  # each row's place, and its cells in the new columns


@dataclass(frozen=True)
class _InputSummary:
    count: int
    are_words: set[bool]  # of the texts that are not empty: whether they are lists of words


@takes_keywords(PredictSettings)
@takes_urls("output_file")
def predict(settings: PredictSettings) -> Path:
    """Writes the input's table as it came, with the predictions after it, and returns that file.

    predict(run="runs/a", data="new.csv", output_file="out.csv")
    """
    output_file = Path(settings.output_file)
    inputs = [settings.data, *model_files(Path(settings.run))]
    check_output_file(output_file, settings.overwrite, inputs)
    model = open_model(settings.run, is_trained=True).load()
    [task] = apply_task_flags(
        [model.find_task(settings.task).with_text_columns(settings.text)], vars(settings)
    )
    pipeline = build_pipeline(
        model, choose_engine(model, EngineUse.PREDICTION, batch_size=settings.eval_batch_size), task
    )
    drift = Drift(task, pipeline.trained.ood_detector)
    abstentions = []

    def make_columns(answered: PredictedChunk) -> Columns:
        columns = build_prediction_columns(
            task, answered.outputs, settings.top_k, settings.min_confidence
        )
        abstentions.append(sum(columns.get("abstained", ())))
        return columns | pipeline.make_extra_columns(
            answered, explain=settings.explain, unfamiliar=settings.unfamiliar
        )

    names = list(make_columns(PredictedChunk([[]], model.make_empty_outputs(task))))
    table = open_table(settings.data, task, build_table_options(vars(settings)), with_labels=False)
    summary = _check_rows(table, task)

    def run_model() -> Iterator[tuple[Sequence[int], PredictedChunk]]:
        chunks = ((chunk.places, chunk.columns) for chunk in table.chunks(task.text))
        with progress("Predicting", summary.count) as advance:
            for places, answered in pipeline.predict(chunks, checks_every_row=settings.unfamiliar):
                drift.add(answered)
                yield places, answered
                advance(len(places), "")

    endings = [end for end in get_json_formats(task) if output_file.name.lower().endswith(end)]
    if endings:
        make_entry = get_json_formats(task)[endings[0]]
        ids = _read_ids(table, output_file)
        outputs = (output for _, answered in run_model() for output in answered.outputs)
        entries = (make_entry(task, output) for output in outputs)
        write_json(output_file, dict(zip(ids, entries, strict=True)))
    else:
        chunks = ((places, make_columns(answered)) for places, answered in run_model())
        _write_predictions(output_file, table, task, names, chunks, summary=summary)

    say(f"Wrote {counted(summary.count, 'prediction')} to {output_file}.")
    if settings.min_confidence is not None:
        say(f"Abstained on {sum(abstentions):,} of them, whose `prediction` is empty.")
    for message in drift.warnings():
        warn(message)
    return output_file


def _check_rows(table: Table, task: Task) -> _InputSummary:
    """Reads every row once, so that a fault in the last shows before any is predicted."""
    count = 0
    blanks: list[int] = []
    are_words = set()
    for chunk in table.chunks(task.text):
        count += len(chunk.places)
        blanks += chunk.blanks
        if table.options.has_words:
            are_words |= {isinstance(text, Words) for text in chunk.columns[0] if text}
    if blanks:
        skipped = counted(len(blanks), "empty row")
        say(f"{table.path}: passed over {skipped} ({table.places(blanks)}).")
    return _InputSummary(count, are_words)


def _write_predictions(
    output_file: Path,
    table: Table,
    task: Task,
    names: Sequence[str],
    chunks: Iterable[tuple[Sequence[int], Columns]],
    *,
    summary: _InputSummary,
) -> None:
    types = choose_column_types(task, names, summary.are_words)
    count = summary.count
    cells = _split_into_rows(chunks)
    if table.has_word_rows:
        has_tags = kind_of(task).per_token
        cells = _spread_over_words(table, task, cells, has_tags)
        count = sum(1 for _ in table.as_given().all_rows())
        if has_tags and types["prediction"] is not None:
            types["prediction"] = types["prediction"].value_type
    may_be_lists = any(each is None or pa.types.is_list(each) for each in types.values())
    if may_be_lists and not holds_lists(output_file):
        cells = ((place, list(map(_format_list, row))) for place, row in cells)
    write_with_new_columns(output_file, table, NewColumns(types, cells), count)


def _split_into_rows(chunks: Iterable[tuple[Sequence[int], Columns]]) -> _NewCells:
    for places, columns in chunks:
        yield from zip(places, zip(*columns.values(), strict=True), strict=True)


def _spread_over_words(table: Table, task: Task, sentences: _NewCells, has_tags: bool) -> _NewCells:
    """Gives each word's row its own tag, or else its sentence's prediction."""
    text_index = table.index(task.text[0])
    lengths = (len(row[text_index]) for _, row in table.rows())  # type: ignore[arg-type]
    places = (place for place, _ in table.as_given().rows() if place not in table.extra_headers)
    for length, (_, (prediction, *others)) in zip(lengths, sentences, strict=True):
        predictions = chain(prediction, repeat(None)) if has_tags else repeat(prediction)
        for place in islice(places, length):
            yield place, [next(predictions), *others]


def _format_list(cell: object) -> object:
    return json.dumps(cell, ensure_ascii=False) if isinstance(cell, list) else cell


def _read_ids(table: Table, output_file: Path) -> list[str]:
    ids = table.column("id") if table.has("id") else [""]
    if "" in ids or len(set(ids)) < len(ids):
        raise TfbertError(
            f"{output_file.name} holds each answer under its `id`, and not every row of "
            f"{table.path} has one of its own. Add them, or write another file, such as out.jsonl."
        )
    return ids
