"""predict: a run's prediction for every row of a table."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import pyarrow as pa

from tfbert.data.examples import open_table
from tfbert.data.tables.new_columns import NewColumns, write_with_new_columns
from tfbert.data.tables.table import Table
from tfbert.data.tables.writing import holds_lists
from tfbert.exports import model_files
from tfbert.io.console import progress, say, warn
from tfbert.io.files import check_output_file, write_json
from tfbert.io.remote import takes_urls
from tfbert.jobs.prediction_columns import choose_column_types
from tfbert.kinds import kind_of, with_flags
from tfbert.models.load import open_model
from tfbert.reports.evaluation import Drift
from tfbert.runtime.cells import Words
from tfbert.runtime.config import Task
from tfbert.runtime.decoding import Columns
from tfbert.runtime.errors import TfbertError, counted
from tfbert.runtime.pipeline import Answered
from tfbert.settings import table_options
from tfbert.settings.data import PredictSettings

_NewCells = Iterator[
    tuple[int, Sequence[Any]]
]  # each row's place, and its cells in the new columns


@dataclass(frozen=True)
class _InputSummary:
    count: int
    are_words: set[bool]  # of the texts that are not empty: whether they are lists of words


@takes_urls("output_file")
def predict(settings: PredictSettings) -> Path:
    """Writes the input's table as it came, with the predictions after it, and returns that file.

    predict(PredictSettings(run="runs/a", data="new.csv", output_file="out.csv"))
    """
    output_file = Path(settings.output_file)
    inputs = [settings.data, *model_files(Path(settings.run))]
    check_output_file(output_file, settings.overwrite, inputs)
    model = open_model(settings.run, is_trained=True).load()
    [task] = with_flags([model.run.task(settings.task).reading(settings.text)], vars(settings))
    kind = kind_of(task)
    pipeline = model.pipeline(model.forward(settings.eval_batch_size), task)
    drift = Drift(task, pipeline.familiar)
    abstentions = []

    def make_columns(answered: Answered) -> Columns:
        columns = kind.columns(task, answered.outputs, settings.top_k, settings.min_confidence)
        abstentions.append(sum(columns.get("abstained", ())))
        return columns | pipeline.added_columns(answered, settings.explain, settings.unfamiliar)

    names = list(make_columns(Answered([[]], model.run.no_outputs(task))))
    table = open_table(settings.data, task, table_options(vars(settings)), with_labels=False)
    summary = _check_rows(table, task)

    def run_model() -> Iterator[tuple[Sequence[int], Answered]]:
        chunks = ((chunk.places, chunk.columns) for chunk in table.chunks(task.text))
        with progress("Predicting", summary.count) as advance:
            for places, answered in pipeline(chunks, unfamiliar=settings.unfamiliar):
                drift.add(answered)
                yield places, answered
                advance(len(places), "")

    endings = [end for end in kind.json_files if output_file.name.lower().endswith(end)]
    if endings:
        make_entry = kind.json_files[endings[0]]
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
