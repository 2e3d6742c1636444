"""evaluate: how one run or several do on a table of labelled texts."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfbert.data.dates.columns import read_dates_or_texts
from tfbert.data.records.row_files import key_by_column
from tfbert.data.rows.labelled import parse_labels_with, select_labelled_rows
from tfbert.data.rows.survey import open_table, read_texts, survey_rows
from tfbert.data.seen import describe_unknown_texts
from tfbert.data.tables.table import Table
from tfbert.exports import model_files
from tfbert.heads.ngram_model.fitting import NGRAMS_ALONE
from tfbert.io.console import progress, say, warn, wrap_paragraph
from tfbert.io.json_and_toml import read_json, write_json
from tfbert.io.output_file import check_output_file
from tfbert.io.remote import takes_urls
from tfbert.jobs.api import takes_keywords
from tfbert.kinds import kind_of
from tfbert.kinds.metrics import add_overall_score, average_losses
from tfbert.kinds.task_flags import apply_label_flag, apply_task_flags
from tfbert.kinds.unknown_classes import pad_unknown_classes
from tfbert.models.engines import EngineUse, choose_engine
from tfbert.models.load import open_model
from tfbert.models.model import Model
from tfbert.models.prediction import build_pipeline
from tfbert.models.run.files import METRICS_FILE
from tfbert.models.run.lineage import find_seen_texts
from tfbert.reports.evaluation import (
    Change,
    Drift,
    Judged,
    Slices,
    compared,
    printed,
    side_by_side,
    sliced,
    write_evaluation,
)
from tfbert.reports.findings import BERT, BERT_ALONE, WITH_NGRAMS, score_table, verdict
from tfbert.runtime.errors import TfbertError, counted, listing
from tfbert.runtime.model_config import PADDING_LOGIT
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts, as_column_names
from tfbert.settings.inference import EvaluateSettings
from tfbert.settings.table import build_table_options

# No task's name has a space, so these keys are free.
_TRAINED, _WITHOUT_TRAINED, _OTHER_RUNS = "trained rows", "without trained rows", "other runs"


@takes_keywords(EvaluateSettings)
@takes_urls("output_file")
def evaluate(settings: EvaluateSettings) -> dict[str, Any]:
    """Returns `{TASK: {metric: value}, "overall": value}`, and writes any output file.

    If the run has trained on some rows, "trained rows" counts them, and "without trained rows"
    has the scores of the others. "by COLUMN" lists the slices. "other runs" has the same for each
    run after the first, by its name, with its "paired difference".

        evaluate(run="runs/a", data="labelled.csv")["overall"]
    """
    output = None if settings.output_file is None else Path(settings.output_file)
    if output:
        files = [file for run in settings.runs for file in model_files(Path(run))]
        check_output_file(output, settings.overwrite, [settings.data, *files])
    return evaluate_models(
        [open_model(run, is_trained=True).load() for run in settings.runs], settings
    )


def evaluate_models(models: Sequence[Model], settings: EvaluateSettings) -> dict[str, Any]:
    """Evaluates models that are in memory. It does not read `settings.run`."""
    output = None if settings.output_file is None else Path(settings.output_file)
    has_page = bool(output and output.suffix.lower() in (".html", ".htm"))
    tasks = _tasks(models, settings)
    tables = [
        open_table(settings.data, task, build_table_options(vars(settings))) for task in tasks
    ]
    rows = select_labelled_rows(tables[0], survey_rows(tables[0], tasks[0]), tasks[0])
    cells = {name: _cells(tables[0], name)[rows["row"]] for name in as_column_names(settings.by)}

    runs, warnings, scores = [], [], {}
    for model, task, table in zip(models, tasks, tables, strict=True):
        keeps_all = has_page or len(models) > 1
        run, notes = _judged(model, task, table, rows, settings.eval_batch_size, keeps_all)
        scores[run.name] = _scores_of_run(run, table, is_alone=len(models) == 1)
        warnings += [f"{run.name}: {note}" if models[1:] else note for note in notes]
        runs.append(run)

    # What follows is of the rows that no run has trained on, if there are any.
    is_new = ~np.any([run.rows["role"] == "train" for run in runs], axis=0)
    if is_new.any() and not is_new.all():
        runs, cells = [r.only(is_new) for r in runs], {k: v[is_new] for k, v in cells.items()}
    description = _description(runs, tables[0], len(rows))
    changes = [compared(runs[0], other) for other in runs[1:]]
    slices = [sliced(name, each.reset_index(drop=True), runs) for name, each in cells.items()]
    _print(runs, changes, slices, description)
    for message in warnings:
        warn(message)

    for name, each in scores.items():
        each |= {f"by {found.column}": found.of_run(name) for found in slices}
    for change in changes:
        scores[change.name]["paired difference"] = vars(change.gap.bounded)
    metrics = scores.pop(runs[0].name) | ({_OTHER_RUNS: scores} if changes else {})
    if output and has_page:
        fields = {"name": tables[0].path.name, "description": description, "warnings": warnings}
        write_evaluation(output, runs, changes, slices, fields)
        say(f"Report: {output}")
    elif output:
        write_json(output, metrics)
    return metrics


def _tasks(models: Sequence[Model], settings: EvaluateSettings) -> list[Task]:
    """Each run reads its own text columns, and all are scored on one label, by one metric."""
    tasks = [model.find_task(settings.task).with_text_columns(settings.text) for model in models]
    tasks = [
        apply_task_flags([apply_label_flag(task, settings.label)], vars(settings))[0]
        for task in tasks
    ]
    for model, task in zip(models, tasks, strict=True):
        pair = f"{models[0].display_name} and {model.display_name}"
        if kind_of(task) is not kind_of(tasks[0]):
            raise TfbertError(f"{pair} have different kinds of task, so they cannot be compared.")
        if task.label_names != tasks[0].label_names and not task.is_imported:
            labels = f"{tasks[0].label!r} and {task.label!r}"
            raise TfbertError(f"{pair} learned the columns {labels}. Name one with --label.")
    return [
        replace(apply_label_flag(t, tasks[0].label_names), metric=tasks[0].metric) for t in tasks
    ]


def _cells(table: Table, column: str) -> pd.Series:
    """Its dates, or else its texts, by each row's place."""
    return read_dates_or_texts(table, column, flag="--by")


def _judged(
    model: Model, task: Task, table: Table, rows: pd.DataFrame, batch_size: int, keeps_all: bool
) -> tuple[Judged, list[str]]:
    """The answers for these surveyed rows, and what to warn of."""
    kind, seen = kind_of(task), find_seen_texts(model)
    wide, labels, unknown = parse_labels_with(table, rows, partial(kind.parse_new_labels, task))
    pipeline = build_pipeline(
        model, choose_engine(model, EngineUse.PREDICTION, batch_size=batch_size), task
    )
    drift, systems = Drift(task, pipeline.trained.ood_detector), _systems(model, task)
    frames, parts = [], defaultdict[str, list[np.ndarray]](list)

    def chunks() -> Iterator[tuple[pd.DataFrame, Texts]]:
        for part, texts in read_texts(table, task, rows[["row", "key"]]):
            kept = key_by_column(texts) if keeps_all else {}
            part = part.assign(role=seen.splits_of(task, texts), **kept)
            yield part, kind.align_texts(texts, labels[part.index])

    with progress("Predicting", len(rows)) as advance:
        for part, found in pipeline.predict(chunks()):
            drift.add(found)
            outputs = pad_unknown_classes(wide, found.outputs, PADDING_LOGIT)
            for name, each in zip(systems, (found.outputs, *found.member_outputs), strict=True):
                parts[name].append(
                    pad_unknown_classes(wide, np.array(kind.decide(systems[name], each)), 0)
                )
            parts["losses"].append(kind.compute_losses(wide, labels[part.index], outputs))
            parts["outputs"].append(outputs if keeps_all else np.zeros((len(part), 0)))
            frames.append(part)
            advance(len(part), "")

    frame, whole = pd.concat(frames), {name: np.concatenate(each) for name, each in parts.items()}
    frame = frame.assign(group=frame.pop("key").factorize()[0], is_known=~frame.index.isin(unknown))
    frame.attrs["unit"] = table.unit
    notes = [_unknown_classes(table, rows, unknown)] if unknown else []
    notes += drift.warnings() + ([describe_unknown_texts(seen)] if seen.unknown else [])
    losses, outputs = whole.pop("losses"), whole.pop("outputs")
    return Judged(model, wide, frame, labels, whole, losses, outputs), notes


def _systems(model: Model, task: Task) -> dict[str, Task]:
    """The whole model and then any parts, each with the thresholds that suit it."""
    if not (head := model.find_trained_task(task.name).ngram_model) or head.exits:
        return {WITH_NGRAMS if head else BERT: task}
    alone = replace(task, thresholds=tuple(head.thresholds))
    return {
        WITH_NGRAMS: task,
        BERT_ALONE: replace(model.find_trained_task(task.name), task=task)
        .without_ngram_model()
        .task,
        NGRAMS_ALONE: alone,
    }


def _unknown_classes(table: Table, rows: pd.DataFrame, unknown: Mapping[int, Sequence[str]]) -> str:
    counts = Counter(name for names in unknown.values() for name in dict.fromkeys(names))
    names = listing(f"{name[:40]!r} ({count:,})" for name, count in counts.most_common())
    cure = " Check --label." if len(unknown) == len(rows) else ""
    return (
        f"The model does not know {names}, which counts as a mistake in "
        f"{counted(len(unknown), 'row')} ({table.places(rows['row'][list(unknown)])}).{cure}"
    )


def _scores_of_run(run: Judged, table: Table, is_alone: bool) -> dict[str, Any]:
    """On all rows, and on those that it has not trained on. A run that is alone prints them."""

    def scores(run: Judged, title: str) -> dict[str, Any]:
        if is_alone:
            say(run.task.about(f"on {title}, with 95% intervals:"))
            say(score_table(run.findings.scored[0].systems, kind_of(run.task).metrics))
        found = {metric: estimate.value for metric, estimate in run.estimates.items()}
        # The loss of a class that the model lacks would be infinite.
        known = run.losses[run.rows["is_known"]]
        found |= {"loss": average_losses(known)} if len(known) else {}
        return add_overall_score([run.task], {run.task.name: found})

    metrics = scores(run, f"{counted(len(run.labels), 'row')} of {table.path}")
    if trained := int((is_trained := (run.rows["role"] == "train").to_numpy()).sum()):
        subject = "\nThe model" if is_alone else run.name
        say(f"{subject} has trained on the texts of {trained:,} of these rows.")
        title = f"the other {counted(len(run.labels) - trained, 'row')}"
        others = {} if is_trained.all() else scores(run.only(~is_trained), title)
        metrics |= {_TRAINED: trained, _WITHOUT_TRAINED: others}
    return metrics


def _description(runs: Sequence[Judged], table: Table, total: int) -> str:
    """Which rows were scored, and what each run scored before."""
    count = len(runs[0].labels)
    sentences = [f"These scores are of {counted(count, 'row')} of {table.path}."]
    if count < total:
        sentences.append(f"They leave out the {total - count:,} that were trained on.")
    if dev := int(np.any([run.rows["role"] == "dev" for run in runs], axis=0).sum()):
        sentences.append(f"Of them, {dev:,} were in dev, which chose the weights.")
    for run in runs:
        path, task = run.model.folder / METRICS_FILE, run.task
        own = read_json(path).get("test", {}).get(task.name, {}) if path.is_file() else {}
        if task.metric in own:
            score = f"{kind_of(task).metrics[task.metric]} {own[task.metric]:.3f}"
            sentences.append(f"On its own test split, {run.name} had the {score}.")
    return " ".join(sentences)


def _print(
    runs: Sequence[Judged], changes: Sequence[Change], slices: Sequence[Slices], description: str
) -> None:
    say(f"\n{wrap_paragraph(description)}\n")
    if changes:
        say(printed(side_by_side(runs, changes)) + "\n")
    for words in [each.words for each in changes] or [" ".join(verdict(runs[0].findings))]:
        say(wrap_paragraph(words))
    metric = kind_of(runs[0].task).metrics[runs[0].task.metric]
    for each in slices:
        order = "" if each.starts else ", the worst first"
        say(f"\nThe {metric} by {each.column}{order}:\n{printed(each.columns(metric))}")
