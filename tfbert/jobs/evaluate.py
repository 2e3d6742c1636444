"""evaluate: a run's scores on a table of labelled texts."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tfbert.console import counted, progress, say
from tfbert.datasets.examples import label_values, labelled, survey, with_texts
from tfbert.datasets.tables import read_table
from tfbert.files import write_json
from tfbert.outputs import check_output_file
from tfbert.report.baselines import constant_baseline
from tfbert.report.summary import score_table
from tfbert.runs.folder import read_run, read_weights
from tfbert.runs.inference import Pipeline
from tfbert.scoring.intervals import bootstrap
from tfbert.scoring.metrics import decide, score, with_overall
from tfbert.settings.using import EvaluateSettings


def evaluate(settings: EvaluateSettings) -> dict[str, Any]:
    """Returns `{TASK: {metric: value}, "overall": value}`, and writes it to any output file."""
    if settings.output_file is not None:
        check_output_file(Path(settings.output_file), settings.overwrite)
    run = read_run(Path(settings.run))
    task = run.task(settings.task).reading(settings.text)
    task = replace(task, label=settings.label or task.label)
    weights = read_weights(run)
    table = read_table(settings.data, [*task.text, task.label], settings.encoding)
    rows = labelled(table, survey(table, task), task)
    labels = label_values(table, rows, task)

    parts, stretches = [], with_texts(table, task, rows)
    with progress("Predicting", len(rows)) as advance:
        for _, part in Pipeline(run, weights, task, settings.eval_batch_size)(stretches):
            parts.append(part)
            advance(len(part), "")
    outputs = np.concatenate(parts)
    metrics = with_overall([task], {task.name: score(task, labels, outputs)})
    if settings.output_file is not None:
        write_json(Path(settings.output_file), metrics)

    groups = rows["key"].factorize()[0]
    systems = {"BERT": decide(task, outputs)} | constant_baseline(task, labels, len(labels))
    say(f"{task.name}, on {counted(len(labels), 'row')} of {table.path}, with 95% intervals:")
    say(score_table({name: bootstrap(task, labels, p, groups) for name, p in systems.items()}))
    return metrics
