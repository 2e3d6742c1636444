"""Runs one model on a table's labelled rows. Tasks that read the same texts share a pass."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from tfbert.data.records.row_files import key_by_column
from tfbert.data.rows.labelled import parse_labels_with
from tfbert.data.rows.survey import read_texts
from tfbert.data.seen import SeenTexts, describe_unknown_texts
from tfbert.data.tables.table import Table
from tfbert.heads.ngram_model.fitting import NGRAMS_ALONE
from tfbert.io.console import progress
from tfbert.kinds import kind_of
from tfbert.kinds.base import NewLabels
from tfbert.kinds.unknown_classes import pad_unknown_classes
from tfbert.models.engines import EngineUse, choose_engine
from tfbert.models.model import Model
from tfbert.models.prediction import build_pipeline
from tfbert.models.run.lineage import find_seen_texts
from tfbert.reports.drift import DriftMonitor
from tfbert.reports.evaluation.predictions import MAX_CLASS_NAME_CHARACTERS, EvaluatedModel
from tfbert.reports.findings import BERT, BERT_ALONE, WITH_NGRAMS
from tfbert.runtime.errors import counted, listing
from tfbert.runtime.model_config import PADDING_LOGIT
from tfbert.runtime.pipeline import Pipeline, PredictedChunk, group_by_input
from tfbert.runtime.probabilities import compute_confidence
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts
from tfbert.runtime.trained_task import TrainedTask


@dataclass(frozen=True, kw_only=True)
class LabelledRows:
    """The rows of a table on which one task of one model is scored."""

    task: Task
    table: Table
    all_places: np.ndarray  # of every row in the table, with or without a label
    rows: pd.DataFrame  # those with a label, as `survey_rows` describes them
    parsed: NewLabels


def parse_labelled_rows(
    task: Task, table: Table, all_places: np.ndarray, rows: pd.DataFrame
) -> LabelledRows:
    """Parses the labels of these surveyed rows. A bad one is refused before any model runs."""
    parsed = parse_labels_with(table, rows, partial(kind_of(task).parse_new_labels, task))
    return LabelledRows(task=task, table=table, all_places=all_places, rows=rows, parsed=parsed)


def predict_labelled_rows(
    model: Model, rows_by_task: Sequence[LabelledRows], *, batch_size: int, keep_details: bool
) -> list[EvaluatedModel]:
    """Runs the model on each task's rows, and returns the predictions in the same order.

    The texts and the outputs take much memory, so only `keep_details` keeps them. A page and a
    comparison need them.
    """
    seen = find_seen_texts(model)
    engine = choose_engine(model, EngineUse.PREDICTION, batch_size=batch_size)
    evaluated = {}
    for group in _group_by_pass(rows_by_task):
        pipeline = build_pipeline(model, engine, *(labelled.task for labelled in group))
        collectors = {}
        for labelled in group:
            trained = pipeline.trained_tasks[labelled.task.name]
            collectors[trained.name] = _Collector(labelled, trained, seen, keep_details)
        _run_pass(pipeline, group, collectors)
        for name, collector in collectors.items():
            evaluated[name] = collector.finish(model)
    return [evaluated[labelled.task.name] for labelled in rows_by_task]


class _Collector:
    """Gathers one task's predictions from the chunks of a pass."""

    def __init__(
        self, labelled: LabelledRows, trained: TrainedTask, seen: SeenTexts, keep_details: bool
    ) -> None:
        self._labelled = labelled
        self._seen = seen
        self._keep_details = keep_details
        self._drift = DriftMonitor(labelled.task, trained.ood_detector)
        self._system_tasks = _list_systems(trained)
        self._places = pd.Index(labelled.rows["row"])
        self._rows: list[pd.DataFrame] = []
        self._losses: list[np.ndarray] = []
        self._outputs: list[np.ndarray] = []
        self._predictions: dict[str, list[np.ndarray]] = defaultdict(list)

    def add(self, places: pd.Series, texts: Texts, chunk: PredictedChunk) -> None:
        """Keeps those of a chunk's rows that have this task's label."""
        task = self._labelled.task
        kind = kind_of(task)
        # The wide task also has the classes that only the table has.
        wide_task, labels, _ = self._labelled.parsed

        positions = self._places.get_indexer(pd.Index(places))
        has_label = positions >= 0
        if not has_label.any():
            return
        positions = positions[has_label]
        texts = _select_texts(texts, has_label)
        chunk = _select_predictions(chunk, has_label)

        self._drift.add(chunk)
        outputs_by_system = (chunk.outputs, *chunk.member_outputs)
        for system, system_outputs in zip(self._system_tasks, outputs_by_system, strict=True):
            predicted = np.array(kind.decide(self._system_tasks[system], system_outputs))
            self._predictions[system].append(pad_unknown_classes(wide_task, predicted, 0))
        outputs = pad_unknown_classes(wide_task, chunk.outputs, PADDING_LOGIT)
        self._losses.append(kind.compute_losses(wide_task, labels[positions], outputs))
        self._outputs.append(outputs if self._keep_details else np.zeros((len(positions), 0)))

        rows = self._labelled.rows.iloc[positions][["row", "key"]]
        text_columns = key_by_column(texts) if self._keep_details else {}
        rows = rows.assign(role=self._seen.splits_of(task, texts), **text_columns)
        if task.min_confidence is not None:
            rows["confidence"] = compute_confidence(task, chunk.outputs)
        self._rows.append(rows)

    def finish(self, model: Model) -> EvaluatedModel:
        """Returns all that the model has predicted for the task."""
        table = self._labelled.table
        wide_task, labels, unknown_classes = self._labelled.parsed
        rows = pd.concat(self._rows)
        groups, _ = rows.pop("key").factorize()
        rows = rows.assign(group=groups, is_known=~rows.index.isin(unknown_classes))

        warnings = []
        if unknown_classes:
            warnings.append(_describe_unknown_classes(table, rows, unknown_classes))
        warnings += self._drift.list_warnings()
        if self._seen.unknown:
            warnings.append(describe_unknown_texts(self._seen))
        return EvaluatedModel(
            model=model,
            task=wide_task,
            rows=rows,
            unit=table.unit,
            labels=labels,
            predictions={name: np.concatenate(parts) for name, parts in self._predictions.items()},
            losses=np.concatenate(self._losses),
            outputs=np.concatenate(self._outputs),
            warnings=warnings,
            drift=self._drift.measure(),
        )


def _group_by_pass(rows_by_task: Sequence[LabelledRows]) -> list[list[LabelledRows]]:
    """Groups the tasks that read the same texts from the same rows."""
    by_name = {labelled.task.name: labelled for labelled in rows_by_task}
    groups: list[list[LabelledRows]] = []
    for tasks in group_by_input([labelled.task for labelled in rows_by_task]):
        # A table is adapted to a task's label, so two tasks may find different rows in one file.
        by_places = defaultdict(list)
        for task in tasks:
            labelled = by_name[task.name]
            by_places[labelled.all_places.tobytes()].append(labelled)
        groups += by_places.values()
    return groups


def _run_pass(
    pipeline: Pipeline, group: Sequence[LabelledRows], collectors: Mapping[str, _Collector]
) -> None:
    """Predicts once for each row that has a label of any task in the group."""
    first = group[0]
    places = np.unique(np.concatenate([labelled.rows["row"] for labelled in group]))

    def read_chunks() -> Iterator[tuple[tuple[pd.Series, Texts], Texts]]:
        for rows, texts in read_texts(first.table, first.task, pd.DataFrame({"row": places})):
            model_texts = texts
            if len(group) == 1:  # a task whose labels divide its texts never shares a pass
                labels = first.parsed.labels[rows.index]
                model_texts = kind_of(first.task).align_texts(texts, labels)
            yield (rows["row"], texts), model_texts

    with progress("Predicting", len(places)) as advance:
        for (chunk_places, texts), chunks in pipeline.predict_tasks(read_chunks()):
            for name, chunk in chunks.items():
                collectors[name].add(chunk_places, texts, chunk)
            advance(len(chunk_places), "")


def _select_texts(texts: Texts, is_selected: np.ndarray) -> Texts:
    indices = np.flatnonzero(is_selected).tolist()
    return [[column[index] for index in indices] for column in texts]


def _select_predictions(chunk: PredictedChunk, is_selected: np.ndarray) -> PredictedChunk:
    # If only a sample of the rows was checked, it is kept whole.
    is_ood = chunk.is_out_of_distribution
    if is_ood is not None and len(is_ood) == len(is_selected):
        is_ood = is_ood[is_selected]
    return chunk._replace(
        texts=_select_texts(chunk.texts, is_selected),
        outputs=chunk.outputs[is_selected],
        member_outputs=tuple(outputs[is_selected] for outputs in chunk.member_outputs),
        is_out_of_distribution=is_ood,
    )


def _list_systems(trained: TrainedTask) -> dict[str, Task]:
    """Returns the whole model and then any members, each as a task with its own thresholds."""
    task = trained.task
    ngram_part = trained.ngram_part
    if ngram_part is None:
        return {BERT: task}
    if trained.has_early_exit:  # the encoder does not read every row
        return {WITH_NGRAMS: task}
    return {
        WITH_NGRAMS: task,
        BERT_ALONE: trained.as_encoder_alone().task,
        NGRAMS_ALONE: replace(task, thresholds=ngram_part.thresholds),
    }


def _describe_unknown_classes(
    table: Table, rows: pd.DataFrame, classes_by_row: Mapping[int, Sequence[str]]
) -> str:
    row_counts = Counter(name for names in classes_by_row.values() for name in dict.fromkeys(names))
    names = listing(
        f"{name[:MAX_CLASS_NAME_CHARACTERS]!r} ({count:,})"
        for name, count in row_counts.most_common()
    )
    places = table.places(rows["row"][list(classes_by_row)])
    message = (
        f"The model does not know {names}, which counts as a mistake in "
        f"{counted(len(classes_by_row), 'row')} ({places})."
    )
    if len(classes_by_row) == len(rows):
        message += " Check --label."
    return message
