"""predict, evaluate and export: the jobs that use a finished run."""

import json
import textwrap
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfbert.data.examples import label_values, labelled, open_table, survey, with_texts
from tfbert.data.seen import SeenTexts, cannot_be_told
from tfbert.data.tables import holds_lists, write_table
from tfbert.data.tables.table import Table, matches
from tfbert.exports import EXPORT_FOLDER, Contents, model_files, write_description
from tfbert.io.console import progress, say, warn
from tfbert.io.files import check_output_file, slug, unused_folder, whole_folder, write_json
from tfbert.io.remote import takes_urls
from tfbert.kinds import kind_of, labelled_by, with_flags
from tfbert.kinds.metrics import bootstrap, mean_loss, with_overall
from tfbert.models.load import open_model
from tfbert.models.run import RUNS_FOLDER, seen_by
from tfbert.reports.findings import BERT, WITH_NGRAMS, score_table
from tfbert.runtime.config import Task, Texts
from tfbert.runtime.decoding import Columns
from tfbert.runtime.errors import TfbertError, counted
from tfbert.runtime.pipeline import Pipeline
from tfbert.settings import table_options
from tfbert.settings.data import EvaluateSettings, ExportSettings, PredictSettings

# No task's name has a space, so these keys are free.
_TRAINED, _WITHOUT_TRAINED = "trained rows", "without trained rows"

_HOLD_ALL = ("onnx", "savedmodel")  # every task, with its n-grams


@takes_urls("output_file")
def predict(settings: PredictSettings) -> Path:
    """Writes the input's columns and the answers, and returns that file.

    predict(PredictSettings(run="runs/a", data="new.csv", output_file="out.csv"))
    """
    output_file = Path(settings.output_file)
    inputs = [settings.data, *model_files(Path(settings.run))]
    check_output_file(output_file, settings.overwrite, inputs)
    model = open_model(settings.run, is_trained=True).load()
    [task] = with_flags([model.run.task(settings.task).reading(settings.text)], vars(settings))

    def answer(outputs: np.ndarray) -> Columns:
        return kind_of(task).columns(task, outputs, settings.top_k, settings.min_confidence)

    added, abstentions = list(answer(model.run.no_outputs(task))), []
    pipeline = model.pipeline(model.forward(settings.eval_batch_size), task)
    table = open_table(settings.data, task, table_options(vars(settings)), with_labels=False)
    # A fault in the last row shows now, and not after all the others have been answered.
    counts = [(len(chunk.places), chunk.blanks) for chunk in table.chunks(task.text)]
    total = sum(rows for rows, _ in counts)
    if blanks := [place for _, places in counts for place in places]:
        skipped = counted(len(blanks), "empty row")
        say(f"{table.path}: passed over {skipped} ({table.places(blanks)}).")

    def outputs() -> Iterator[tuple[Sequence[Sequence[object]], np.ndarray]]:
        chunks = ((chunk.rows, chunk.columns) for chunk in table.chunks(task.text))
        with progress("Predicting", total) as advance:
            for given, answered in pipeline(chunks):
                yield given, answered
                advance(len(given), "")

    def rows() -> Iterator[Sequence[object]]:
        stored = (lambda cell: cell) if holds_lists(output_file) else _list_as_json
        for given, found in outputs():
            columns = answer(found)
            abstentions.append(sum(columns.get("abstained", ())))
            columns = {name: list(map(stored, cells)) for name, cells in columns.items()}
            for row, *answered in zip(given, *columns.values(), strict=True):
                yield *row, *answered

    files = kind_of(task).json_files
    if entry := next((files[end] for end in files if output_file.name.lower().endswith(end)), None):
        ids = _ids(table, output_file)
        entries = (entry(task, each) for _, found in outputs() for each in found)
        write_json(output_file, dict(zip(ids, entries, strict=True)))
    else:
        header = [*_renamed_where_taken(table.header, added), *added]
        write_table(output_file, header, rows(), total)
    say(f"Wrote {counted(total, 'prediction')} to {output_file}.")
    if settings.min_confidence is not None:
        say(f"Abstained on {sum(abstentions):,} of them, whose `prediction` is empty.")
    return output_file


def _list_as_json(cell: object) -> object:
    return json.dumps(cell, ensure_ascii=False) if isinstance(cell, list) else cell


def _ids(table: Table, output_file: Path) -> list[str]:
    ids = table.column("id") if matches(table.header, "id") else [""]
    if "" in ids or len(set(ids)) < len(ids):
        raise TfbertError(
            f"{output_file.name} holds each answer under its `id`, and not every row of "
            f"{table.path} has one of its own. Add them, or write another file, such as out.jsonl."
        )
    return ids


def _renamed_where_taken(header: list[str], taken: Sequence[str]) -> list[str]:
    for name in (name for name in taken if name in header):
        free = name
        while free in header:
            free = f"input_{free}"
        warn(f"The input's own column {name!r} is written as {free!r}.")
        header = [free if each == name else each for each in header]
    return header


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
        inputs = [settings.data, *model_files(Path(settings.run))]
        check_output_file(Path(settings.output_file), settings.overwrite, inputs)
    model = open_model(settings.run, is_trained=True).load()
    task = model.run.task(settings.task).reading(settings.text)
    [task] = with_flags([labelled_by(task, settings.label)], vars(settings))
    pipeline = model.pipeline(model.forward(settings.eval_batch_size), task)
    table, seen = open_table(settings.data, task, table_options(vars(settings))), seen_by(model.run)
    rows = _predicted(table, task, pipeline, seen)

    name = WITH_NGRAMS if task.name in model.ngrams else BERT
    metrics = _scores(task, rows, name, f"{counted(len(rows.labels), 'row')} of {table.path}")
    if trained := int(rows.is_trained.sum()):
        say(f"\nThe model has trained on the texts of {trained:,} of these rows.")
        others = _Predicted(*(each[~rows.is_trained] for each in rows))
        title = f"the other {counted(len(others.labels), 'row')}"
        scores = _scores(task, others, name, title) if len(others.labels) else {}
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
            read = kind.as_labelled(texts, labels[part.index])
            yield (part.index, seen.is_trained(task, texts)), read

    parts = []
    with progress("Predicting", len(rows)) as advance:
        for (index, is_trained), outputs in pipeline(chunks()):
            losses = kind.losses(task, labels[index], outputs)
            parts.append((np.array(kind.decide(task, outputs)), losses, is_trained))
            advance(len(index), "")
    groups = rows["key"].factorize()[0]
    return _Predicted(labels, groups, *map(np.concatenate, zip(*parts, strict=True)))


def _scores(task: Task, rows: _Predicted, name: str, title: str) -> dict[str, Any]:
    """It prints them too."""
    kind, labels = kind_of(task), rows.labels
    predictions = {name: rows.predictions} | kind.constant_baseline(labels, len(labels))
    systems = {n: bootstrap(task, labels, p, rows.groups) for n, p in predictions.items()}
    say(f"{task.name}, on {title}, with 95% intervals:")
    say(score_table(systems, kind.metrics))
    scores = {metric: estimate.value for metric, estimate in systems[name].items()}
    return with_overall([task], {task.name: scores | {"loss": mean_loss(rows.losses)}})


@takes_urls("output_dir")
def export(settings: ExportSettings) -> Path:
    """Writes the export, says how to load it and where it differs, and returns its folder.

    export(ExportSettings(run="runs/a", format="onnx", quantize="int8"))
    """
    model = open_model(settings.run, is_trained=True).load(embeds=True)
    if (run := model.run).is_export:
        raise TfbertError(f"{run.folder} is an export itself. Give --run the run that made it.")
    tasks = () if settings.encoder_only else run.tasks
    if settings.task is not None or (tasks and settings.format not in _HOLD_ALL):
        tasks = (run.task(settings.task),)
    heads = {task.name: model.ngrams[task.name] for task in tasks if task.name in model.ngrams}
    if settings.format not in _HOLD_ALL:
        tasks, heads = tuple(map(run.without_ngrams, tasks)), {}
    flags = settings.encoder_only, settings.quantize
    contents = Contents(run, dict(model.weights), tasks, *flags, heads)
    name = slug(f"{run.folder.resolve().name}-{settings.format}")
    folder = Path(settings.output_dir or unused_folder(RUNS_FOLDER, name))

    writer = import_module(f"tfbert.exports.{settings.format}")  # only some load TensorFlow
    with whole_folder(folder, EXPORT_FOLDER, settings.overwrite) as partial:
        exported = writer.write(partial, contents)
        write_description(partial, settings.format, contents, exported)

    say(f"Wrote {folder}. To load it:\n")
    say(textwrap.indent(f"folder = {str(folder)!r}\n{exported.code}\n", "    "))
    for note in exported.notes:
        say(textwrap.fill(note, 100, break_on_hyphens=False))
    return folder
