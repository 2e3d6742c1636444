"""evaluate: a run's scores on a table of labelled texts."""

from pathlib import Path
from typing import Any

import numpy as np

from tfbert.console import counted, progress, say
from tfbert.datasets.examples import label_values, labelled, open_table, survey, with_texts
from tfbert.exports.contents import own_files
from tfbert.files import write_json
from tfbert.jobs.edge import takes_urls
from tfbert.kinds import kind_of
from tfbert.kinds.options import labelled_by, with_flags
from tfbert.outputs import check_output_file
from tfbert.reports.summary import score_table
from tfbert.runs.answering import forward_of, pipeline_of
from tfbert.runs.opening import open_run
from tfbert.scoring.intervals import bootstrap
from tfbert.scoring.metrics import score, with_overall
from tfbert.settings.using import EvaluateSettings
from tfbert.tables.options import table_options


@takes_urls("output_file")
def evaluate(settings: EvaluateSettings) -> dict[str, Any]:
    """Returns `{TASK: {metric: value}, "overall": value}`, and writes it to any output file.

    evaluate(EvaluateSettings(run="runs/a", data="labelled.csv"))["overall"]
    """
    if settings.output_file is not None:
        inputs = [settings.data, *own_files(Path(settings.run))]
        check_output_file(Path(settings.output_file), settings.overwrite, inputs)
    run, weights = open_run(settings.run)
    task = run.task(settings.task).reading(settings.text)
    [task] = with_flags([labelled_by(task, settings.label)], vars(settings))
    kind = kind_of(task)
    pipeline = pipeline_of(run, forward_of(run, weights, settings.eval_batch_size), task)
    table = open_table(settings.data, task, table_options(vars(settings)))
    rows = labelled(table, survey(table, task), task)
    labels = label_values(table, rows, task)

    parts, chunks = [], with_texts(table, task, rows)
    if windowing := kind.windowing:
        chunks = (
            (part, windowing.as_labelled(texts, labels[part.index])) for part, texts in chunks
        )
    with progress("Predicting", len(rows)) as advance:
        for _, part in pipeline(chunks):
            parts.append(part)
            advance(len(part), "")
    outputs = np.concatenate(parts)
    metrics = with_overall([task], {task.name: score(task, labels, outputs)})
    if settings.output_file is not None:
        write_json(Path(settings.output_file), metrics)

    groups = rows["key"].factorize()[0]
    predictions = {"BERT": kind.decide(task, outputs)} | kind.constant_baseline(labels, len(labels))
    systems = {name: bootstrap(task, labels, each, groups) for name, each in predictions.items()}
    say(f"{task.name}, on {counted(len(labels), 'row')} of {table.path}, with 95% intervals:")
    say(score_table(systems, kind.METRICS))
    return metrics
