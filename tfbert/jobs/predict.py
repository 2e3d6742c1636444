"""predict: a run's answer for every row of a table."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tfbert.console import counted, progress, say, warn
from tfbert.kinds import kind_of
from tfbert.outputs import check_output_file
from tfbert.runs.folder import read_run, read_weights
from tfbert.runs.inference import Pipeline
from tfbert.runs.models import inference_model
from tfbert.settings.using import PredictSettings
from tfbert.tables.reading import read_table
from tfbert.tables.spreadsheet import write_csv


def predict(settings: PredictSettings) -> Path:
    """Writes the input's columns and the answers as CSV, and returns that file."""
    output_file = Path(settings.output_file)
    check_output_file(output_file, settings.overwrite)
    run = read_run(Path(settings.run))
    task = run.task(settings.task).reading(settings.text)
    pipeline = Pipeline(
        run, inference_model(run, read_weights(run)), task, settings.eval_batch_size
    )
    table = read_table(settings.data, task.text, settings.encoding)
    # A fault in the last row shows now, and not after all the others have been answered.
    total = sum(len(chunk.places) for chunk in table.chunks(task.text))

    def rows() -> Iterator[Sequence[object]]:
        chunks = ((chunk.rows, chunk.columns) for chunk in table.chunks(task.text))
        with progress("Predicting", total) as advance:
            for given, outputs in pipeline(chunks):
                answers = kind_of(task).answers(task, outputs).values()
                yield from ((*row, *own) for row, *own in zip(given, *answers, strict=True))
                advance(len(given), "")

    added = list(kind_of(task).answers(task, run.no_outputs(task)))
    write_csv(output_file, [*_renamed_where_taken(table.header, added), *added], rows())
    say(f"Wrote {counted(total, 'prediction')} to {output_file}.")
    return output_file


def _renamed_where_taken(header: list[str], taken: Sequence[str]) -> list[str]:
    for name in (name for name in taken if name in header):
        free = name
        while free in header:
            free = f"input_{free}"
        warn(f"The input's own column {name!r} is written as {free!r}.")
        header = [free if each == name else each for each in header]
    return header
