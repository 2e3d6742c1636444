"""predict: a run's answer for every row of a table."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from tfbert.console import counted, progress, say, warn
from tfbert.datasets.examples import open_table
from tfbert.kinds.answers import answers
from tfbert.outputs import check_output_file
from tfbert.runs.folder import RUN_FOLDER, read_run, read_weights
from tfbert.runs.inference import Pipeline
from tfbert.runs.models import inference_model
from tfbert.settings.using import PredictSettings
from tfbert.tables.options import table_options
from tfbert.tables.writing import write_table


def predict(settings: PredictSettings) -> Path:
    """Writes the input's columns and the answers, and returns that file."""
    output_file = Path(settings.output_file)
    inputs = [settings.data, *RUN_FOLDER.own_files(Path(settings.run))]
    check_output_file(output_file, settings.overwrite, inputs)
    run = read_run(Path(settings.run))
    task = run.task(settings.task).reading(settings.text)
    answer = partial(answers, task, top_k=settings.top_k, min_confidence=settings.min_confidence)
    added, abstentions = list(answer(run.no_outputs(task))), []
    pipeline = Pipeline(
        run, inference_model(run, read_weights(run)), task, settings.eval_batch_size
    )
    table = open_table(settings.data, task, table_options(vars(settings)), with_labels=False)
    # A fault in the last row shows now, and not after all the others have been answered.
    counts = [(len(chunk.places), chunk.blanks) for chunk in table.chunks(task.text)]
    total = sum(rows for rows, _ in counts)
    if blanks := [place for _, places in counts for place in places]:
        skipped = counted(len(blanks), "empty row")
        say(f"{table.path}: passed over {skipped} ({table.places(blanks)}).")

    def rows() -> Iterator[Sequence[object]]:
        chunks = ((chunk.rows, chunk.columns) for chunk in table.chunks(task.text))
        with progress("Predicting", total) as advance:
            for given, outputs in pipeline(chunks):
                columns = answer(outputs)
                abstentions.append(sum(columns.get("abstained", ())))
                yield from (
                    (*row, *own) for row, *own in zip(given, *columns.values(), strict=True)
                )
                advance(len(given), "")

    write_table(output_file, [*_renamed_where_taken(table.header, added), *added], rows(), total)
    say(f"Wrote {counted(total, 'prediction')} to {output_file}.")
    if settings.min_confidence is not None:
        say(f"Abstained on {sum(abstentions):,} of them, whose `prediction` is empty.")
    return output_file


def _renamed_where_taken(header: list[str], taken: Sequence[str]) -> list[str]:
    for name in (name for name in taken if name in header):
        free = name
        while free in header:
            free = f"input_{free}"
        warn(f"The input's own column {name!r} is written as {free!r}.")
        header = [free if each == name else each for each in header]
    return header
