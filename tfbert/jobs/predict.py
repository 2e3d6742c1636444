"""predict: a run's answer for every row of a table."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tfbert.console import counted, progress, say, warn
from tfbert.datasets.spreadsheet import write_csv
from tfbert.datasets.tables import read_table
from tfbert.datasets.tasks import Task
from tfbert.outputs import check_output_file
from tfbert.runs.folder import read_run, read_weights
from tfbert.runs.inference import answered
from tfbert.scoring.metrics import decide, probabilities
from tfbert.settings.using import PredictSettings


def predict(settings: PredictSettings) -> Path:
    """Writes the input's columns and the answers as CSV, and returns that file."""
    output_file = Path(settings.output_file)
    check_output_file(output_file, settings.overwrite)
    run = read_run(Path(settings.run))
    task = run.task(settings.task).reading(settings.text_columns)
    weights = read_weights(run)
    table = read_table(Path(settings.data), task.text, settings.encoding)
    # A fault in the last row shows now, and not after all the others have been answered.
    total = sum(len(chunk.places) for chunk in table.chunks(task.text))

    def rows() -> Iterator[Sequence[object]]:
        stretches = ((chunk.rows, chunk.columns) for chunk in table.chunks(task.text))
        with progress("Predicting", total) as advance:
            for given, outputs in answered(run, weights, task, stretches, settings.eval_batch_size):
                yield from ((*a, *b) for a, b in zip(given, _answers(task, outputs), strict=True))
                advance(len(given), "")

    added = ["prediction", *(f"probability_{name}" for name in task.classes)]
    write_csv(output_file, [*_renamed_where_taken(table.header, added), *added], rows())
    say(f"Wrote {counted(total, 'prediction')} to {output_file}.")
    return output_file


def _answers(task: Task, outputs: np.ndarray) -> list[list[object]]:
    if task.kind == "regression":
        return outputs.tolist()
    pairs = zip(decide(task, outputs), probabilities(outputs).tolist(), strict=True)
    return [[task.classes[answer], *each] for answer, each in pairs]


def _renamed_where_taken(header: list[str], taken: Sequence[str]) -> list[str]:
    for name in (name for name in taken if name in header):
        free = name
        while free in header:
            free = f"input_{free}"
        warn(f"The input's own column {name!r} is written as {free!r}.")
        header = [free if each == name else each for each in header]
    return header
