"""What a run loses on dev in a stock classifier, as Transformers and KerasHub have it.

Such a classifier has no n-gram model, and its tokenizer keeps only one end of a long text.
"""

import shlex
from dataclasses import replace

import numpy as np
import pandas as pd

from tfbert.data.examples import blocks_of, texts_of
from tfbert.data.manifest import records_of_run
from tfbert.exports import Contents
from tfbert.io.console import wrapped
from tfbert.kinds import kind_of
from tfbert.kinds.metrics import bootstrap
from tfbert.models.load import Model
from tfbert.models.results import outputs_file, read_outputs
from tfbert.models.run import ENCODER_COLUMN, Run
from tfbert.runtime.cells import as_array
from tfbert.runtime.config import Task, Truncation
from tfbert.runtime.errors import counted
from tfbert.runtime.features import featurize
from tfbert.runtime.tokenizer import tokenizer_for

NOTABLE_LOSS = 0.005  # of a task's metric
_MOST_ROWS_TO_RERUN = 512


def describe_score_loss(contents: Contents, truncation: Truncation) -> list[str]:
    """Returns a warning if the export scores clearly below the run on dev, with what cures it.

    `truncation` is that of the library's tokenizer. A loss is clear if it is large enough to
    matter, and its paired confidence interval excludes zero.
    """
    if not contents.tasks:
        return []
    run = contents.run
    [exported_task] = contents.tasks
    task = run.task(exported_task.name)  # with the thresholds of the whole model
    kind = kind_of(task)
    if kind.has_windows or not outputs_file(run, task.name, "dev").is_file():
        return []

    rows = read_outputs(run, task.name, "dev")
    is_cut_otherwise = _find_rows_cut_otherwise(run, task, rows, truncation)
    if is_cut_otherwise.sum() > _MOST_ROWS_TO_RERUN:
        sample_size = len(rows) * _MOST_ROWS_TO_RERUN // is_cut_otherwise.sum()
        sample = np.random.default_rng(0).permutation(len(rows))[:sample_size]
        rows = rows.iloc[sample]
        is_cut_otherwise = is_cut_otherwise[sample]

    run_predictions = kind.decide(task, as_array(rows["output"]))
    has_ngrams = task.name in run.encoder_parts
    export_predictions = np.array(as_array(rows[ENCODER_COLUMN]) if has_ngrams else run_predictions)
    if is_cut_otherwise.any():
        export_predictions[is_cut_otherwise] = _predict_as_exported(
            contents, rows[is_cut_otherwise], truncation
        )

    labels = as_array(rows["label"])
    run_score = bootstrap(task, labels, run_predictions, blocks_of(rows))[task.metric]
    export_score = bootstrap(task, labels, export_predictions, blocks_of(rows))[task.metric]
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
    run: Run, task: Task, rows: pd.DataFrame, truncation: Truncation
) -> np.ndarray:
    """Returns a mask of the rows of which the export reads other tokens than the run."""
    if truncation == run.layout.truncation:
        return np.zeros(len(rows), bool)
    tokenizer = tokenizer_for(run.vocabulary, task.clean)
    _, is_truncated = featurize(tokenizer, texts_of(rows), run.layout)
    return is_truncated


def _predict_as_exported(
    contents: Contents, rows: pd.DataFrame, truncation: Truncation
) -> np.ndarray:
    """Predicts with the encoder alone, and with the library's truncation."""
    [task] = contents.tasks
    layout = replace(contents.run.layout, truncation=truncation, head_length=None)
    run = replace(contents.run, model=contents.model, tasks=contents.tasks, layout=layout)
    model = Model(run.name, run, contents.weights)
    outputs, _ = model.timed_outputs(model.float32_forward(), task, texts_of(rows))
    return kind_of(task).decide(task, outputs)


def _add_advice(summary: str, run: Run, truncation: Truncation | None) -> str:
    """Appends the command that distills the run into its own encoder, with any new truncation.

    Fine-tuning again without n-grams would only give the same encoder.
    """
    advice = "To train for this format, teach the whole model to its encoder, and export that run"
    command = ["tfbert", "distill", "--teacher", run.name, "--model", run.name]
    command += ["--ngrams", "false"]
    records = records_of_run(run.settings, run.fingerprints)
    if not records:
        advice += ". The run's records were not found, so give its table as TABLE"
        command += ["--data", "TABLE"]
    elif truncation:
        command += ["--data", str(records)]
    if truncation:
        command += ["--truncation", truncation]
    return f"{wrapped(f'{summary} {advice}:')}\n    {shlex.join(command)}"
