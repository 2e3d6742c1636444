"""evaluate: a run's scores on a table of labelled texts."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfbert.console import counted, progress, say
from tfbert.datasets.examples import label_values, labelled, open_table, survey, with_texts
from tfbert.datasets.seen import SeenTexts
from tfbert.exports.contents import own_files
from tfbert.files import write_json
from tfbert.jobs.edge import takes_urls
from tfbert.kinds import kind_of
from tfbert.kinds.options import labelled_by, with_flags
from tfbert.outputs import check_output_file
from tfbert.reports.summary import score_table
from tfbert.runs.answering import forward_of, pipeline_of
from tfbert.runs.opening import open_run
from tfbert.runs.seen import cannot_be_told, seen_by
from tfbert.scoring.intervals import bootstrap
from tfbert.scoring.metrics import mean_loss, with_overall
from tfbert.serving.pipeline import Pipeline
from tfbert.settings.using import EvaluateSettings
from tfbert.tables.options import table_options
from tfbert.tables.table import Table
from tfbert.tasks import Task, Texts

# No task's name has a space, so these keys are free.
_TRAINED, _WITHOUT_TRAINED = "trained rows", "without trained rows"


class _Predicted(NamedTuple):
    """All that the scores need of each row. Its text and its outputs are let go."""

    labels: np.ndarray
    groups: np.ndarray
    predictions: np.ndarray
    losses: np.ndarray  # as `Kind.losses` gives them
    is_trained: np.ndarray


@takes_urls("output_file")
def evaluate(settings: EvaluateSettings) -> dict[str, Any]:
    """Returns `{TASK: {metric: value}, "overall": value}`, and writes it to any output file.

    If the run has trained on some rows, "trained rows" counts them, and "without trained rows"
    has the scores of the others.

        evaluate(EvaluateSettings(run="runs/a", data="labelled.csv"))["overall"]
    """
    if settings.output_file is not None:
        inputs = [settings.data, *own_files(Path(settings.run))]
        check_output_file(Path(settings.output_file), settings.overwrite, inputs)
    run, weights = open_run(settings.run)
    task = run.task(settings.task).reading(settings.text)
    [task] = with_flags([labelled_by(task, settings.label)], vars(settings))
    pipeline = pipeline_of(run, forward_of(run, weights, settings.eval_batch_size), task)
    table, seen = open_table(settings.data, task, table_options(vars(settings))), seen_by(run)
    rows = _predicted(table, task, pipeline, seen)

    metrics = _scores(task, rows, f"{counted(len(rows.labels), 'row')} of {table.path}")
    if trained := int(rows.is_trained.sum()):
        say(f"\nThe model has trained on the texts of {trained:,} of these rows.")
        others = _Predicted(*(each[~rows.is_trained] for each in rows))
        title = f"the other {counted(len(others.labels), 'row')}"
        scores = _scores(task, others, title) if len(others.labels) else {}
        metrics |= {_TRAINED: trained, _WITHOUT_TRAINED: scores}
    if seen.unknown:
        say(cannot_be_told(seen))
    if settings.output_file is not None:
        write_json(Path(settings.output_file), metrics)
    return metrics


def _predicted(table: Table, task: Task, pipeline: Pipeline, seen: SeenTexts) -> _Predicted:
    kind, rows = kind_of(task), labelled(table, survey(table, task), task)
    labels, rows = label_values(table, rows, task), rows[["row", "key"]]

    def chunks() -> Iterator[tuple[tuple[pd.Index, np.ndarray], Texts]]:
        for part, texts in with_texts(table, task, rows):
            read = (
                kind.windowing.as_labelled(texts, labels[part.index]) if kind.windowing else texts
            )
            yield (part.index, seen.is_trained(task, texts)), read

    parts = []
    with progress("Predicting", len(rows)) as advance:
        for (index, is_trained), outputs in pipeline(chunks()):
            losses = kind.losses(task, labels[index], outputs)
            parts.append((np.array(kind.decide(task, outputs)), losses, is_trained))
            advance(len(index), "")
    return _Predicted(
        labels, rows["key"].factorize()[0], *map(np.concatenate, zip(*parts, strict=True))
    )


def _scores(task: Task, rows: _Predicted, title: str) -> dict[str, Any]:
    """It prints them too."""
    kind, labels = kind_of(task), rows.labels
    predictions = {"BERT": rows.predictions} | kind.constant_baseline(labels, len(labels))
    systems = {name: bootstrap(task, labels, p, rows.groups) for name, p in predictions.items()}
    say(f"{task.name}, on {title}, with 95% intervals:")
    say(score_table(systems, kind.METRICS))
    scores = {name: estimate.value for name, estimate in systems["BERT"].items()}
    return with_overall([task], {task.name: scores | {"loss": mean_loss(rows.losses)}})
