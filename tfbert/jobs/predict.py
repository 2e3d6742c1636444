"""predict: a run's prediction for every row of a table."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tfbert.data.rows.survey import open_table
from tfbert.data.tables.table import Table
from tfbert.exports.folder import find_model_files
from tfbert.io.console import progress, say, warn
from tfbert.io.output_file import check_output_file
from tfbert.io.remote import takes_urls
from tfbert.jobs.api import takes_keywords
from tfbert.jobs.predict_output import InputSummary, write_predictions, write_squad_json
from tfbert.kinds import kind_of
from tfbert.kinds.task_flags import apply_task_flags
from tfbert.models.engines import EngineUse, choose_engine
from tfbert.models.load import open_model
from tfbert.models.model import Model
from tfbert.models.prediction import build_pipeline
from tfbert.models.squad_json import find_entry_maker
from tfbert.reports.drift import DriftMonitor
from tfbert.runtime.decoder import Columns
from tfbert.runtime.errors import counted
from tfbert.runtime.pipeline import PredictedChunk
from tfbert.runtime.prediction_columns import apply_min_confidence, build_prediction_columns
from tfbert.runtime.task import Task
from tfbert.runtime.words import Words
from tfbert.settings.inference import PredictSettings
from tfbert.settings.table import build_table_options


@takes_keywords(PredictSettings)
@takes_urls("output_file")
def predict(settings: PredictSettings) -> Path:
    """Writes the input's table as it came, with the predictions after it, and returns that file.

    predict(run="runs/a", data="new.csv", output_file="out.csv")
    """
    output_file = Path(settings.output_file)
    inputs = [settings.data, *find_model_files(Path(settings.run))]
    check_output_file(output_file, settings.overwrite, inputs)

    model = open_model(settings.run, is_trained=True).load()
    task = model.find_task(settings.task).with_text_columns(settings.text)
    [task] = apply_task_flags([task], vars(settings))
    task = apply_min_confidence(task, settings.min_confidence)
    predictor = _TablePredictor(model, task, settings)
    column_names = predictor.name_columns()

    table = open_table(settings.data, task, build_table_options(vars(settings)), with_labels=False)
    summary = _check_rows(table, task)
    chunks = predictor.iter_chunks(table, summary.row_count)
    make_entry = find_entry_maker(task, output_file)
    if make_entry is None:
        columns = ((places, predictor.make_columns(chunk)) for places, chunk in chunks)
        write_predictions(output_file, table, task, columns, names=column_names, summary=summary)
    else:
        outputs = (output for _, chunk in chunks for output in chunk.outputs)
        write_squad_json(output_file, table, (make_entry(task, output) for output in outputs))

    say(f"Wrote {counted(summary.row_count, 'prediction')} to {output_file}.")
    if task.min_confidence is not None:
        say(
            f"Abstained on {predictor.abstention_count:,} of them, with a confidence below "
            f"{task.min_confidence:g}. Their `prediction` is empty."
        )
    for message in predictor.drift.list_warnings():
        warn(message)
    return output_file


class _TablePredictor:
    """Predicts a table a chunk at a time, and keeps the counts for the closing messages."""

    def __init__(self, model: Model, task: Task, settings: PredictSettings) -> None:
        self._model = model
        self._task = task
        self._settings = settings
        engine = choose_engine(model, EngineUse.PREDICTION, batch_size=settings.eval_batch_size)
        self._pipeline = build_pipeline(model, engine, task)
        self.drift = DriftMonitor(task, self._pipeline.trained.ood_detector)
        self.abstention_count = 0

    def name_columns(self) -> list[str]:
        """Returns the new columns' names. It refuses flags that the task cannot follow."""
        no_rows = PredictedChunk([[]], self._model.make_empty_outputs(self._task))
        return list(self.make_columns(no_rows))

    def iter_chunks(
        self, table: Table, row_count: int
    ) -> Iterator[tuple[Sequence[int], PredictedChunk]]:
        """Yields the model's outputs for some rows at a time, with those rows' places."""
        texts = ((chunk.places, chunk.columns) for chunk in table.chunks(self._task.text))
        chunks = self._pipeline.predict(texts, checks_every_row=self._settings.unfamiliar)
        with progress("Predicting", row_count) as advance:
            for places, chunk in chunks:
                self.drift.add(chunk)
                yield places, chunk
                advance(len(places), "")

    def make_columns(self, chunk: PredictedChunk) -> Columns:
        """Returns the cells of all new columns for a chunk."""
        settings = self._settings
        columns = build_prediction_columns(
            self._task, kind_of(self._task), chunk.outputs, settings.top_k
        )
        self.abstention_count += sum(columns.get("abstained", ()))
        extra_columns = self._pipeline.make_extra_columns(
            chunk, explain=settings.explain, unfamiliar=settings.unfamiliar
        )
        return columns | extra_columns


def _check_rows(table: Table, task: Task) -> InputSummary:
    """Reads every row once, so that a fault in the last shows before any is predicted."""
    row_count = 0
    blank_places: list[int] = []
    are_words = set()
    for chunk in table.chunks(task.text):
        row_count += len(chunk.places)
        blank_places += chunk.blanks
        if table.options.has_words:
            are_words |= {isinstance(text, Words) for text in chunk.columns[0] if text}
    if blank_places:
        skipped = counted(len(blank_places), "empty row")
        say(f"{table.path}: skipped {skipped} ({table.places(blank_places)}).")
    return InputSummary(row_count, are_words)
