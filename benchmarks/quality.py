"""Scores the defaults on test rows, beside their parts and a tuned TF-IDF.

    python benchmarks/quality.py --data FOLDER

FOLDER holds banking77/train.csv, finefoods/Reviews.csv, the course's files in cs224n/, the files
that quality_runs.py names, and for each data set of the suite a folder in suite/, with train.csv.xz
and test.csv.xz.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import peers
from common import add_pytorch_flag
from quality_runs import (
    FINETUNED,
    SEEDS,
    STUDENTS,
    SUITE,
    SUITE_MODELS,
    SUITE_STUDENTS,
    get_data_set,
    read_training_seconds,
    train_once,
)
from trials.peer import compute_accuracy, train_tfidf

from tfbert.io.console import format_table
from tfbert.kinds import kind_of
from tfbert.models.run.comparison import read_comparison
from tfbert.models.run.description import read_run
from tfbert.models.run.results import read_baselines, read_results
from tfbert.reports.confidence import collect_confidences, compute_calibration_error
from tfbert.reports.findings import BERT_ALONE, assess_task
from tfbert.runtime.cleaning import clean_column

_DATA_SETS_WITH_TFIDF = (*SUITE, "banking77", "few", "finefoods")
_SUITE_ROWS = SUITE_MODELS | SUITE_STUDENTS


def list_suite_rows(model):
    """Returns the names of a model's rows on the suite."""
    return [f"{name}-{model}" for name in SUITE]


def score_run(run):
    """Returns the scores of the whole model, of its encoder alone and of its best baseline.

    Those of one task are by its first metric. A multitask run has its overall score.
    """
    results = read_results(run)
    headlines = []
    for task in run.tasks:
        outputs = results.outputs[task.name]
        summary = results.summaries[task.name]
        findings = assess_task(
            task, outputs, summary, read_baselines(run, task), baselines_wanted=True
        )
        headlines.append(findings.headline)

    if len(run.tasks) > 1:
        normalized = [
            kind_of(task).normalize_metric(_score_systems(headline, task.metric))
            for task, headline in zip(run.tasks, headlines, strict=True)
        ]
        return pd.DataFrame(normalized).mean().to_dict()

    [task] = run.tasks
    [headline] = headlines
    first_metric, second_metric = kind_of(task).metrics
    scores = _score_systems(headline, first_metric).to_dict()
    scores["second"] = _score_systems(headline, second_metric)["score"]
    scores["calibration"] = np.nan
    if task.kind == "classification":
        confidence, is_correct = collect_confidences(task, headline)
        scores["calibration"] = compute_calibration_error(confidence, is_correct)
    return scores


def _score_systems(headline, metric):
    whole_model = headline.model_scores
    encoder = headline.systems.get(BERT_ALONE, whole_model)
    scores = {
        "score": whole_model[metric].value,
        "encoder": encoder[metric].value,
        "baseline": max(baseline[metric].value for baseline in headline.baselines.values()),
    }
    return pd.Series(scores)


def score_export_and_teacher(student_run):
    """Returns the scores of a student's int8 export and of its teacher, and any speedup."""
    comparison = read_comparison(student_run)
    systems = comparison.systems
    scores = {}
    for name, position in (("int8", -1), ("teacher", 0)):
        task_scores = []
        for task in student_run.tasks:
            value = systems[task.name][position].scores[task.metric].value
            if len(student_run.tasks) > 1:
                value = kind_of(task).normalize_metric(value)
            task_scores.append(value)
        scores[name] = np.mean(task_scores)

    speedups = [
        systems[task_name][-1].texts_a_second / teacher.texts_a_second
        for task_name, teacher in comparison.int8_teachers.items()
    ]
    if speedups:
        scores["speedup"] = statistics.geometric_mean(speedups)
    return scores


def score_tfidf(run, cache_file):
    """Fits TF-IDF to the run's train rows, and returns its accuracy on the run's test rows."""
    if not cache_file.exists():
        [task] = run.tasks
        records = run.folder.parent / run.settings["records"]
        train = pd.read_parquet(records / task.name / "train.parquet")
        test = read_results(run).outputs[task.name]["test"]
        test["label"] = np.array(task.classes)[test["label"]]
        for rows in (train, test):
            rows["text"] = clean_column(rows["text"], task.clean)
        cache_file.write_text(json.dumps(compute_accuracy(train_tfidf(train), test)))
    return json.loads(cache_file.read_text())


def measure_row(row, data, home, splits):
    """Returns a row's mean scores over the splits, and the seconds of its longest command."""
    data_set = get_data_set(row)
    # The suite has its own test files, and some teachers take up to an hour.
    if data_set in SUITE or (row in STUDENTS and not STUDENTS[row].teacher_flags):
        splits = 1

    scores_by_split = []
    for seed in SEEDS[:splits]:
        folder = train_once(row, data, home, seed)
        run = read_run(folder / "run")
        scores = score_run(run)
        if row in STUDENTS:
            scores |= score_export_and_teacher(run)
        if data_set in _DATA_SETS_WITH_TFIDF:
            scores["TF-IDF"] = score_tfidf(run, home / f"{data_set}-{seed}-tfidf.json")
        scores["seconds"] = read_training_seconds(folder)
        scores_by_split.append(scores)
        described = ", ".join(f"{name} {value:.3f}" for name, value in scores.items())
        print(row, seed, described, file=sys.stderr)

    table = pd.DataFrame(scores_by_split)
    return {"splits": len(table), **table.mean(), "seconds": table["seconds"].max()}


def print_results(results):
    """Prints a line for each row and, if the whole suite has run, its mean and its worst gap."""
    notes = []
    for model in _SUITE_ROWS:
        if set(list_suite_rows(model)) <= set(results.index):
            suite = results.loc[list_suite_rows(model)]
            means = suite.mean()
            if model in SUITE_STUDENTS:
                means["speedup"] = statistics.geometric_mean(suite["speedup"])
            results.loc[f"suite's mean, {model}"] = means
            lead = suite["score"] - suite["TF-IDF"]
            notes.append(f"The least lead over TF-IDF is {lead.min():+.3f}, on {lead.idxmin()}.")

    lines = [["", *results.columns]]
    for row, values in results.iterrows():
        lines.append([row, *(_format_cell(column, value) for column, value in values.items())])
    print(format_table(lines), *notes, sep="\n", flush=True)


def _format_cell(column, value):
    if np.isnan(value):
        return ""
    digits = {"splits": 0, "seconds": 0, "speedup": 1}.get(column, 3)
    return f"{value:.{digits}f}"


def main():
    all_rows = [*FINETUNED, *STUDENTS]
    groups = {f"suite-{model}": list_suite_rows(model) for model in _SUITE_ROWS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--rows", nargs="+", choices=[*all_rows, *groups], default=all_rows)
    parser.add_argument("--splits", type=int, choices=(1, 2, 3), default=3)
    parser.add_argument("--keep", type=Path, help="a folder for the runs. Finished ones are reused")
    add_pytorch_flag(parser)
    parser.add_argument("--plot", type=Path, help="an image file for the comparison with the peers")
    flags = parser.parse_args()
    rows = []
    for name in flags.rows:
        rows += groups.get(name, [name])
    data = flags.data.resolve()

    with TemporaryDirectory() as scratch:
        home = Path(flags.keep or scratch).resolve()
        results = {row: measure_row(row, data, home, flags.splits) for row in rows}
        print_results(pd.DataFrame(results).T)

        has_whole_suite = all(set(group) <= set(rows) for group in groups.values())
        if flags.pytorch and has_whole_suite:
            peers.compare(data, home, flags.pytorch, flags.plot)


if __name__ == "__main__":
    main()
