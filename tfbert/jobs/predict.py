"""predict: a run's answer for every row of a table."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from tfbert.console import counted, progress, say, warn
from tfbert.datasets.examples import open_table
from tfbert.errors import TfbertError
from tfbert.exports.contents import own_files
from tfbert.files import write_json
from tfbert.jobs.edge import takes_urls
from tfbert.kinds import kind_of
from tfbert.kinds.answers import answers
from tfbert.kinds.options import with_flags
from tfbert.outputs import check_output_file
from tfbert.runs.answering import forward_of, pipeline_of
from tfbert.runs.opening import open_run
from tfbert.settings.using import PredictSettings
from tfbert.tables.columns import matches
from tfbert.tables.options import table_options
from tfbert.tables.table import Table
from tfbert.tables.writing import holds_lists, write_table


@takes_urls("output_file")
def predict(settings: PredictSettings) -> Path:
    """Writes the input's columns and the answers, and returns that file.

    predict(PredictSettings(run="runs/a", data="new.csv", output_file="out.csv"))
    """
    output_file = Path(settings.output_file)
    inputs = [settings.data, *own_files(Path(settings.run))]
    check_output_file(output_file, settings.overwrite, inputs)
    run, weights = open_run(settings.run)
    [task] = with_flags([run.task(settings.task).reading(settings.text)], vars(settings))
    answer = partial(answers, task, top_k=settings.top_k, min_confidence=settings.min_confidence)
    added, abstentions = list(answer(run.no_outputs(task))), []
    pipeline = pipeline_of(run, forward_of(run, weights, settings.eval_batch_size), task)
    table = open_table(settings.data, task, table_options(vars(settings)), with_labels=False)
    # A fault in the last row shows now, and not after all the others have been answered.
    counts = [(len(chunk.places), chunk.blanks) for chunk in table.chunks(task.text)]
    total = sum(rows for rows, _ in counts)
    if blanks := [place for _, places in counts for place in places]:
        skipped = counted(len(blanks), "empty row")
        say(f"{table.path}: passed over {skipped} ({table.places(blanks)}).")

    def outputs() -> Iterator[tuple[Sequence[Sequence[object]], np.ndarray]]:
        chunks = ((chunk.rows, chunk.columns) for chunk in table.chunks(task.text))
        with progress("Predicting", total) as advance:
            for given, own in pipeline(chunks):
                yield given, own
                advance(len(given), "")

    def rows() -> Iterator[Sequence[object]]:
        stored = (lambda cell: cell) if holds_lists(output_file) else _list_as_json
        for given, found in outputs():
            columns = answer(found)
            abstentions.append(sum(columns.get("abstained", ())))
            columns = {name: list(map(stored, cells)) for name, cells in columns.items()}
            yield from ((*row, *own) for row, *own in zip(given, *columns.values(), strict=True))

    files = kind_of(task).OWN_FILES
    if entry := next((files[end] for end in files if output_file.name.lower().endswith(end)), None):
        ids = _ids(table, output_file)
        entries = (entry(task, each) for _, found in outputs() for each in found)
        write_json(output_file, dict(zip(ids, entries, strict=True)))
    else:
        header = [*_renamed_where_taken(table.header, added), *added]
        write_table(output_file, header, rows(), total)
    say(f"Wrote {counted(total, 'prediction')} to {output_file}.")
    if settings.min_confidence is not None:
        say(f"Abstained on {sum(abstentions):,} of them, whose `prediction` is empty.")
    return output_file


def _list_as_json(cell: object) -> object:
    return json.dumps(cell, ensure_ascii=False) if isinstance(cell, list) else cell


def _ids(table: Table, output_file: Path) -> list[str]:
    ids = table.column("id") if matches(table.header, "id") else [""]
    if "" in ids or len(set(ids)) < len(ids):
        raise TfbertError(
            f"{output_file.name} holds each answer under its `id`, and not every row of "
            f"{table.path} has one of its own. Add them, or write another file, such as out.jsonl."
        )
    return ids


def _renamed_where_taken(header: list[str], taken: Sequence[str]) -> list[str]:
    for name in (name for name in taken if name in header):
        free = name
        while free in header:
            free = f"input_{free}"
        warn(f"The input's own column {name!r} is written as {free!r}.")
        header = [free if each == name else each for each in header]
    return header
