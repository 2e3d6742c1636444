"""predict: a run's prediction for every row of a table."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfbert.data.examples import open_table
from tfbert.data.tables import holds_lists, renamed_where_taken, write_table
from tfbert.data.tables.table import Table, matches
from tfbert.exports import model_files
from tfbert.io.console import progress, say, warn
from tfbert.io.files import check_output_file, write_json
from tfbert.io.remote import takes_urls
from tfbert.kinds import kind_of, with_flags
from tfbert.models.load import open_model
from tfbert.reports.evaluation import Drift
from tfbert.runtime.decoding import Columns
from tfbert.runtime.errors import TfbertError, counted
from tfbert.runtime.pipeline import Answered
from tfbert.settings import table_options
from tfbert.settings.data import PredictSettings


@takes_urls("output_file")
def predict(settings: PredictSettings) -> Path:
    """Writes the input's columns and the answers, and returns that file.

    predict(PredictSettings(run="runs/a", data="new.csv", output_file="out.csv"))
    """
    output_file = Path(settings.output_file)
    inputs = [settings.data, *model_files(Path(settings.run))]
    check_output_file(output_file, settings.overwrite, inputs)
    model = open_model(settings.run, is_trained=True).load()
    [task] = with_flags([model.run.task(settings.task).reading(settings.text)], vars(settings))

    pipeline = model.pipeline(model.forward(settings.eval_batch_size), task)
    kind, drift = kind_of(task), Drift(task, pipeline.familiar)

    def answer(found: Answered) -> Columns:
        columns = kind.columns(task, found.outputs, settings.top_k, settings.min_confidence)
        return columns | pipeline.added_columns(found, settings.explain, settings.unfamiliar)

    added, abstentions = list(answer(Answered([[]], model.run.no_outputs(task)))), []
    table = open_table(settings.data, task, table_options(vars(settings)), with_labels=False)
    # A fault in the last row shows now, and not after all the others have been answered.
    counts = [(len(chunk.places), chunk.blanks) for chunk in table.chunks(task.text)]
    total = sum(rows for rows, _ in counts)
    if blanks := [place for _, places in counts for place in places]:
        skipped = counted(len(blanks), "empty row")
        say(f"{table.path}: passed over {skipped} ({table.places(blanks)}).")

    def outputs() -> Iterator[tuple[Sequence[Sequence[object]], Answered]]:
        chunks = ((chunk.rows, chunk.columns) for chunk in table.chunks(task.text))
        with progress("Predicting", total) as advance:
            for given, answered in pipeline(chunks, unfamiliar=settings.unfamiliar):
                drift.add(answered)
                yield given, answered
                advance(len(given), "")

    def rows() -> Iterator[Sequence[object]]:
        stored = (lambda cell: cell) if holds_lists(output_file) else _list_as_json
        for given, found in outputs():
            columns = answer(found)
            abstentions.append(sum(columns.get("abstained", ())))
            columns = {name: list(map(stored, cells)) for name, cells in columns.items()}
            for row, *answered in zip(given, *columns.values(), strict=True):
                yield *row, *answered

    files = kind.json_files
    if entry := next((files[end] for end in files if output_file.name.lower().endswith(end)), None):
        ids = _ids(table, output_file)
        entries = (entry(task, each) for _, found in outputs() for each in found.outputs)
        write_json(output_file, dict(zip(ids, entries, strict=True)))
    else:
        header = [*renamed_where_taken(table.header, added), *added]
        write_table(output_file, header, rows(), total)
    say(f"Wrote {counted(total, 'prediction')} to {output_file}.")
    if settings.min_confidence is not None:
        say(f"Abstained on {sum(abstentions):,} of them, whose `prediction` is empty.")
    for message in drift.warnings():
        warn(message)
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
