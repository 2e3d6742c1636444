"""Measures what a run loses on dev in a stock classifier, as Transformers and KerasHub have it.

Such a classifier has no n-gram model, and its tokenizer keeps only one end of a long text.
"""

import shlex
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from tfbert.data.records.finding import find_records_of_run
from tfbert.data.records.row_files import get_blocks, get_texts
from tfbert.io.console import wrap_paragraph
from tfbert.kinds import kind_of
from tfbert.kinds.confidence_intervals import MIN_CLEAR_GAP, bootstrap
from tfbert.models.engines import EngineUse, choose_engine
from tfbert.models.model import Model
from tfbert.models.prediction import predict_and_time
from tfbert.models.run.description import Run
from tfbert.models.run.files import ENCODER_COLUMN
from tfbert.models.run.kept_data import read_dev_outputs
from tfbert.runtime.arrays import column_to_array
from tfbert.runtime.choices import Truncation
from tfbert.runtime.errors import counted
from tfbert.runtime.features import featurize
from tfbert.runtime.task import Task
from tfbert.runtime.tokenizer import build_tokenizer

if TYPE_CHECKING:
    import pandas as pd

NOTABLE_LOSS = 0.005  # of a task's metric
_MAX_ROWS_TO_RERUN = 512


def describe_score_loss(model: Model, truncation: Truncation) -> list[str]:
    """Returns a warning if the export scores clearly below the run on dev, with what cures it.

    `model` is the exported one, and `truncation` is that of the library's tokenizer. A loss is
    clear if it is large enough to matter, and its paired confidence interval excludes zero.
    """
    if not model.tasks or model.run is None:
        return []
    [exported] = model.trained_tasks
    # The run's own task has the thresholds of the whole model.
    [task] = [task for task in model.run.tasks if task.name == exported.name]
    kind = kind_of(task)
    if kind.has_windows:
        return []
    rows = read_dev_outputs(model, task)
    if rows is None:
        return []

    is_cut_otherwise = _find_rows_cut_otherwise(model, task, rows, truncation)
    if is_cut_otherwise.sum() > _MAX_ROWS_TO_RERUN:
        sample_size = len(rows) * _MAX_ROWS_TO_RERUN // is_cut_otherwise.sum()
        sample = np.random.default_rng(0).permutation(len(rows))[:sample_size]
        rows = rows.iloc[sample]
        is_cut_otherwise = is_cut_otherwise[sample]

    run_predictions = kind.decide(task, column_to_array(rows["output"]))
    has_ngrams = exported.encoder_part is not None and ENCODER_COLUMN in rows
    if has_ngrams:
        export_predictions = np.array(column_to_array(rows[ENCODER_COLUMN]))
    else:
        export_predictions = run_predictions.copy()
    if is_cut_otherwise.any():
        export_predictions[is_cut_otherwise] = _predict_as_exported(
            model, rows[is_cut_otherwise], truncation
        )

    labels = column_to_array(rows["label"])
    run_score = bootstrap(task, labels, run_predictions, get_blocks(rows))[task.metric]
    export_score = bootstrap(task, labels, export_predictions, get_blocks(rows))[task.metric]
    loss = run_score - export_score
    is_clear = loss.value > NOTABLE_LOSS and loss.bounded.low >= MIN_CLEAR_GAP
    if not is_clear:
        return []

    causes = ["has no n-gram model"] if has_ngrams else []
    if is_cut_otherwise.any():
        causes.append(f"keeps only the {truncation} of a long text")
    summary = (
        f"This export scores clearly below the run, because it {' and '.join(causes)}. On "
        f"{counted(len(rows), 'dev row')}, its {kind.metrics[task.metric]} is "
        f"{export_score.value:.3f}, and the run's {run_score.value:.3f}."
    )
    new_truncation = truncation if is_cut_otherwise.any() else None
    return [_add_advice(summary, model.run, new_truncation)]


def _find_rows_cut_otherwise(
    model: Model, task: Task, rows: "pd.DataFrame", truncation: Truncation
) -> np.ndarray:
    """Returns a mask of the rows of which the export reads other tokens than the run."""
    if truncation == model.layout.truncation:
        return np.zeros(len(rows), bool)
    tokenizer = build_tokenizer(model.vocabulary, task.clean)
    _, is_truncated = featurize(tokenizer, get_texts(rows), model.layout)
    return is_truncated


def _predict_as_exported(model: Model, rows: "pd.DataFrame", truncation: Truncation) -> np.ndarray:
    """Predicts with the exported model, and with the library's truncation."""
    [task] = model.tasks
    model = replace(model, layout=replace(model.layout, truncation=truncation, head_length=None))
    engine = choose_engine(model, EngineUse.CPU)
    outputs, _ = predict_and_time(model, engine, task, get_texts(rows))
    return kind_of(task).decide(task, outputs)


def _add_advice(summary: str, run: Run, truncation: Truncation | None) -> str:
    """Appends the command that distills the run into its own encoder, with any new truncation.

    Fine-tuning again without n-grams would only give the same encoder.
    """
    advice = (
        "To train for this format, distill the whole model into its encoder, and export that run"
    )
    command = ["tfbert", "distill", "--teacher", run.name, "--model", run.name]
    command += ["--ngrams", "false"]
    records = find_records_of_run(run.settings, run.fingerprints)
    if not records:
        advice += ". The run's records were not found, so give its table as TABLE"
        command += ["--data", "TABLE"]
    elif truncation:
        command += ["--data", str(records)]
    if truncation:
        command += ["--truncation", truncation]
    paragraph = wrap_paragraph(f"{summary} {advice}:")
    return f"{paragraph}\n    {shlex.join(command)}"
