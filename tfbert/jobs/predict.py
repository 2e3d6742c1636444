"""predict: a run's answer for every row of a table."""

from pathlib import Path

import numpy as np
import pandas as pd

from tfbert.console import counted, say, warn
from tfbert.datasets.tables import read_table, write_csv
from tfbert.datasets.tasks import Task
from tfbert.files import check_output_file
from tfbert.runs.folder import read_run, read_weights
from tfbert.runs.inference import outputs_for_texts
from tfbert.scoring.metrics import decide, probabilities
from tfbert.settings import PredictSettings


def predict(settings: PredictSettings) -> Path:
    """Writes the input's columns and the answers as CSV, and returns that file."""
    output_file = Path(settings.output_file)
    check_output_file(output_file, settings.overwrite)
    run = read_run(Path(settings.run))
    task = run.task(settings.task).reading(settings.text_columns)
    weights = read_weights(run)
    table = read_table(Path(settings.data), task.text, settings.encoding)

    texts = [table.column(name) for name in task.text]
    answers = _answers(task, outputs_for_texts(run, weights, task, texts, settings.eval_batch_size))
    given = _renamed_where_taken(table.frame.reset_index(drop=True), answers.columns)
    write_csv(output_file, pd.concat([given, answers], axis=1))
    say(f"Wrote {counted(len(answers), 'prediction')} to {output_file}.")
    return output_file


def _answers(task: Task, outputs: np.ndarray) -> pd.DataFrame:
    if task.kind == "regression":
        return pd.DataFrame({"prediction": decide(task, outputs)})
    answers = pd.DataFrame(
        probabilities(outputs), columns=[f"probability_{c}" for c in task.classes]
    )
    answers.insert(0, "prediction", np.array(task.classes)[decide(task, outputs)])
    return answers


def _renamed_where_taken(given: pd.DataFrame, taken: pd.Index) -> pd.DataFrame:
    for name in taken.intersection(given.columns):
        free = name
        while free in given.columns:
            free = f"input_{free}"
        warn(f"The input's own column {name!r} is written as {free!r}.")
        given = given.rename(columns={name: free})
    return given
