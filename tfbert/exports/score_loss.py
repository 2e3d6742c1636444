"""What a run loses on dev in a stock classifier, as Transformers and KerasHub have it.

Such a classifier has no n-gram model, and its tokenizer keeps only one end of a long text.
"""

import shlex
from dataclasses import replace

import numpy as np
import pandas as pd

from tfbert.data.records.finding import find_records_of_run
from tfbert.data.records.row_files import get_blocks, get_texts
from tfbert.exports import Contents
from tfbert.io.console import wrap_paragraph
from tfbert.kinds import kind_of
from tfbert.kinds.confidence_intervals import bootstrap
from tfbert.models.engines import EngineUse, choose_engine
from tfbert.models.model import Model
from tfbert.models.prediction import predict_and_time
from tfbert.models.run.files import ENCODER_COLUMN
from tfbert.models.run.results import has_outputs, read_outputs
from tfbert.runtime.arrays import column_to_array
from tfbert.runtime.choices import Truncation
from tfbert.runtime.errors import counted
from tfbert.runtime.features import featurize
from tfbert.runtime.task import Task
from tfbert.runtime.tokenizer import build_tokenizer
from tfbert.runtime.trained_task import TrainedTask

NOTABLE_LOSS = 0.005  # of a task's metric
_MOST_ROWS_TO_RERUN = 512


def describe_score_loss(contents: Contents, truncation: Truncation) -> list[str]:
    """Returns a warning if the export scores clearly below the run on dev, with what cures it.

    `truncation` is that of the library's tokenizer. A loss is clear if it is large enough to
    matter, and its paired confidence interval excludes zero.
    """
    if not contents.tasks:
        return []
    run = contents.source
    [exported_task] = contents.tasks
    task = run.find_task(exported_task.name)  # with the thresholds of the whole model
    kind = kind_of(task)
    if kind.has_windows or not has_outputs(run.folder, task.name, "dev"):
        return []

    rows = read_outputs(run.folder, task.name, "dev")
    is_cut_otherwise = _find_rows_cut_otherwise(run, task, rows, truncation)
    if is_cut_otherwise.sum() > _MOST_ROWS_TO_RERUN:
        sample_size = len(rows) * _MOST_ROWS_TO_RERUN // is_cut_otherwise.sum()
        sample = np.random.default_rng(0).permutation(len(rows))[:sample_size]
        rows = rows.iloc[sample]
        is_cut_otherwise = is_cut_otherwise[sample]

    run_predictions = kind.decide(task, column_to_array(rows["output"]))
    has_ngrams = run.find_trained_task(task.name).encoder_part is not None
    export_predictions = np.array(
        column_to_array(rows[ENCODER_COLUMN]) if has_ngrams else run_predictions
    )
    if is_cut_otherwise.any():
        export_predictions[is_cut_otherwise] = _predict_as_exported(
            contents, rows[is_cut_otherwise], truncation
        )

    labels = column_to_array(rows["label"])
    run_score = bootstrap(task, labels, run_predictions, get_blocks(rows))[task.metric]
    export_score = bootstrap(task, labels, export_predictions, get_blocks(rows))[task.metric]
    loss = run_score - export_score
    is_clear = loss.value > NOTABLE_LOSS and loss.interval[0] > 0
    if not is_clear:
        return []

    causes = ["has no n-grams"] if has_ngrams else []
    if is_cut_otherwise.any():
        causes.append(f"keeps only the {truncation} of a long text")
    summary = (
        f"This export scores clearly below the run, because it {' and '.join(causes)}. On "
        f"{counted(len(rows), 'dev row')}, its {kind.metrics[task.metric]} is "
        f"{export_score.value:.3f}, and the run's {run_score.value:.3f}."
    )
    return [_add_advice(summary, run, truncation if is_cut_otherwise.any() else None)]


def _find_rows_cut_otherwise(
    run: Model, task: Task, rows: pd.DataFrame, truncation: Truncation
) -> np.ndarray:
    """Returns a mask of the rows of which the export reads other tokens than the run."""
    if truncation == run.layout.truncation:
        return np.zeros(len(rows), bool)
    tokenizer = build_tokenizer(run.vocabulary, task.clean)
    _, is_truncated = featurize(tokenizer, get_texts(rows), run.layout)
    return is_truncated


def _predict_as_exported(
    contents: Contents, rows: pd.DataFrame, truncation: Truncation
) -> np.ndarray:
    """Predicts with the encoder alone, and with the library's truncation."""
    [task] = contents.tasks
    layout = replace(contents.source.layout, truncation=truncation, head_length=None)
    model = replace(contents.source.with_tasks([TrainedTask(task)]), layout=layout)
    outputs, _ = predict_and_time(model, choose_engine(model, EngineUse.CPU), task, get_texts(rows))
    return kind_of(task).decide(task, outputs)


def _add_advice(summary: str, run: Model, truncation: Truncation | None) -> str:
    """Appends the command that distills the run into its own encoder, with any new truncation.

    Fine-tuning again without n-grams would only give the same encoder.
    """
    advice = "To train for this format, teach the whole model to its encoder, and export that run"
    command = ["tfbert", "distill", "--teacher", run.display_name, "--model", run.display_name]
    command += ["--ngrams", "false"]
    records = run.run and find_records_of_run(run.run.settings, run.run.fingerprints)
    if not records:
        advice += ". The run's records were not found, so give its table as TABLE"
        command += ["--data", "TABLE"]
    elif truncation:
        command += ["--data", str(records)]
    if truncation:
        command += ["--truncation", truncation]
    return f"{wrap_paragraph(f'{summary} {advice}:')}\n    {shlex.join(command)}"
