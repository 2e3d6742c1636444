"""Runs one model on a table's labelled rows, and holds what it predicted."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from tfbert.data.records.row_files import key_by_column
from tfbert.data.rows.labelled import parse_labels_with
from tfbert.data.rows.survey import read_texts
from tfbert.data.seen import describe_unknown_texts
from tfbert.data.tables.table import Table
from tfbert.heads.ngram_model.fitting import NGRAMS_ALONE
from tfbert.io.console import progress
from tfbert.kinds import kind_of
from tfbert.kinds.abstention import AbstentionScores, Confidences, score_abstention
from tfbert.kinds.unknown_classes import pad_unknown_classes
from tfbert.models.engines import EngineUse, choose_engine
from tfbert.models.model import Model
from tfbert.models.prediction import build_pipeline
from tfbert.models.run.lineage import find_seen_texts
from tfbert.reports.drift import DriftMonitor
from tfbert.reports.findings import (
    BERT,
    BERT_ALONE,
    NEW_ROWS,
    WITH_NGRAMS,
    Findings,
    ScoredSplit,
    score_systems,
)
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.errors import counted, listing
from tfbert.runtime.model_config import PADDING_LOGIT
from tfbert.runtime.probabilities import compute_confidence
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts
from tfbert.runtime.trained_task import TrainedTask

MAX_CLASS_NAME_CHARACTERS = 40  # in a message


@dataclass(frozen=True, kw_only=True)
class EvaluatedModel:
    """A model's predictions for labelled rows.

    `rows` has these columns, and the texts if they were kept:

    row       the place in the file
    group     a number that duplicates share
    role      the split in which the model has seen the text, if any
    is_known  whether the model knows the row's classes

    A classifier with a `min_confidence` also has the column `confidence`.
    """

    model: Model
    task: Task  # with any classes that only the table has
    rows: pd.DataFrame
    unit: str  # what the numbers in the column `row` count, such as lines
    labels: np.ndarray
    predictions: Arrays  # by system; the whole model comes first
    losses: np.ndarray
    outputs: np.ndarray  # without any columns, unless they were kept
    warnings: Sequence[str]

    @property
    def name(self) -> str:
        return self.model.display_name

    @property
    def model_predictions(self) -> np.ndarray:
        """The predictions of the whole model."""
        return next(iter(self.predictions.values()))

    @cached_property
    def scored(self) -> ScoredSplit:
        """The scores of the model, of any members, and of the constant baseline."""
        groups = self.rows["group"].to_numpy()
        return ScoredSplit(
            split=NEW_ROWS,
            rows=self.rows,
            unit=self.unit,
            labels=self.labels,
            outputs=self.outputs,
            systems=score_systems(self.task, self.labels, self.predictions, groups),
            leaked_rows=int(self.mark_rows_of("train").sum()),
        )

    @property
    def abstention(self) -> AbstentionScores | None:
        """The precision and the coverage at the task's threshold, if it has one."""
        if self.task.min_confidence is None:
            return None
        is_correct = self.model_predictions == self.labels
        confidences = Confidences(self.rows["confidence"].to_numpy(), is_correct)
        return score_abstention(confidences, self.task.min_confidence)

    @property
    def findings(self) -> Findings:
        return Findings(self.task, labels={NEW_ROWS: self.labels}, scored=[self.scored])

    def mark_rows_of(self, split: str) -> np.ndarray:
        """Marks the rows whose text the model has seen in this split."""
        return (self.rows["role"] == split).to_numpy()

    def select_rows(self, is_selected: np.ndarray) -> "EvaluatedModel":
        """Returns the predictions for only the marked rows."""
        return replace(
            self,
            rows=self.rows[is_selected].reset_index(drop=True),
            labels=self.labels[is_selected],
            predictions={name: values[is_selected] for name, values in self.predictions.items()},
            losses=self.losses[is_selected],
            outputs=self.outputs[is_selected],
        )


def predict_labelled_rows(
    model: Model,
    task: Task,
    table: Table,
    surveyed_rows: pd.DataFrame,
    *,
    batch_size: int,
    keep_details: bool,
) -> EvaluatedModel:
    """Runs the model on these rows of the table, which `survey_rows` has described.

    The texts and the outputs take much memory, so only `keep_details` keeps them. A page and a
    comparison need them.
    """
    kind = kind_of(task)
    seen = find_seen_texts(model)
    parse_labels = partial(kind.parse_new_labels, task)
    # The wide task also has the classes that only the table has.
    wide_task, labels, unknown_classes = parse_labels_with(table, surveyed_rows, parse_labels)
    engine = choose_engine(model, EngineUse.PREDICTION, batch_size=batch_size)
    pipeline = build_pipeline(model, engine, task)
    drift = DriftMonitor(task, pipeline.trained_tasks[task.name].ood_detector)
    system_tasks = _list_systems(pipeline.trained_tasks[task.name])

    def read_chunks() -> Iterator[tuple[pd.DataFrame, Texts]]:
        for chunk_rows, texts in read_texts(table, task, surveyed_rows[["row", "key"]]):
            text_columns = key_by_column(texts) if keep_details else {}
            chunk_rows = chunk_rows.assign(role=seen.splits_of(task, texts), **text_columns)
            yield chunk_rows, kind.align_texts(texts, labels[chunk_rows.index])

    row_chunks = []
    loss_chunks = []
    output_chunks = []
    prediction_chunks: dict[str, list[np.ndarray]] = {system: [] for system in system_tasks}
    with progress("Predicting", len(surveyed_rows)) as advance:
        for chunk_rows, chunk in pipeline.predict(read_chunks()):
            drift.add(chunk)
            outputs_by_system = (chunk.outputs, *chunk.member_outputs)
            for system, system_outputs in zip(system_tasks, outputs_by_system, strict=True):
                predicted = np.array(kind.decide(system_tasks[system], system_outputs))
                prediction_chunks[system].append(pad_unknown_classes(wide_task, predicted, 0))
            outputs = pad_unknown_classes(wide_task, chunk.outputs, PADDING_LOGIT)
            loss_chunks.append(kind.compute_losses(wide_task, labels[chunk_rows.index], outputs))
            output_chunks.append(outputs if keep_details else np.zeros((len(chunk_rows), 0)))
            if task.min_confidence is not None:
                chunk_rows["confidence"] = compute_confidence(task, chunk.outputs)
            row_chunks.append(chunk_rows)
            advance(len(chunk_rows), "")

    rows = pd.concat(row_chunks)
    groups, _ = rows.pop("key").factorize()
    rows = rows.assign(group=groups, is_known=~rows.index.isin(unknown_classes))

    warnings = []
    if unknown_classes:
        warnings.append(_describe_unknown_classes(table, surveyed_rows, unknown_classes))
    warnings += drift.list_warnings()
    if seen.unknown:
        warnings.append(describe_unknown_texts(seen))
    return EvaluatedModel(
        model=model,
        task=wide_task,
        rows=rows,
        unit=table.unit,
        labels=labels,
        predictions={name: np.concatenate(chunks) for name, chunks in prediction_chunks.items()},
        losses=np.concatenate(loss_chunks),
        outputs=np.concatenate(output_chunks),
        warnings=warnings,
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
