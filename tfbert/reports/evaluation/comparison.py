"""Compares a model with another on the same rows: overall, by class, and row by row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tfbert.data.records.row_files import build_place_column, drop_duplicates, get_texts
from tfbert.kinds import kind_of
from tfbert.kinds.confidence_intervals import Estimate
from tfbert.kinds.label_spelling import make_class_key
from tfbert.kinds.metric_sets import group_metric_titles
from tfbert.reports.evaluation.predictions import MAX_CLASS_NAME_CHARACTERS, EvaluatedModel
from tfbert.reports.task_types import view_of
from tfbert.reports.verdict import Standing, describe_error_gap, judge_gap
from tfbert.runtime.cleaning import clean_texts
from tfbert.runtime.decoder import Columns
from tfbert.runtime.errors import counted, listing

_MAX_CHANGED_ROWS = 20
_MAX_NAMED_CLASSES = 3
_MIN_NAMED_CHANGE = 0.005  # in F1; a smaller one prints as 0.00


@dataclass(frozen=True, kw_only=True)
class ModelComparison:
    """How a model differs from the first one that was evaluated."""

    name: str
    gap: Estimate  # the paired difference in the task's metric
    error_gap: Estimate | None  # that in the mean absolute error, if both have ordered classes
    standing: Standing
    verdict: str
    class_changes: Columns | None  # only for a task type with classes
    changed_rows: dict[str, Columns]  # under "better" and "worse"


def compare_models(first: EvaluatedModel, other: EvaluatedModel) -> ModelComparison:
    """Returns what `other` gains and loses against `first`."""
    metric = first.task.metric
    metric_title = kind_of(first.task).metrics[metric]
    gap = other.scored.model_scores[metric] - first.scored.model_scores[metric]
    standing = judge_gap(gap, first.scored.independent_texts)
    row_gains = _compute_errors(first) - _compute_errors(other)
    better_rows = counted(int(np.count_nonzero(row_gains > 0)), "row")
    sentences = [
        f"{other.name} {standing} {first.name}: its {metric_title} differs by {gap:+}.",
        f"It is better in {better_rows}, and worse in {np.count_nonzero(row_gains < 0):,}.",
    ]

    error_gap = None
    if "mae" in first.scored.model_scores and "mae" in other.scored.model_scores:
        error_gap = other.scored.model_scores["mae"] - first.scored.model_scores["mae"]
        texts = first.scored.independent_texts
        sentences.append(describe_error_gap(error_gap, texts, "it", first.name))

    class_table = None
    class_changes = _compare_classes(first, other)
    if class_changes is not None:
        sentences += _describe_class_changes(class_changes["change"])
        class_table = _tabulate_class_changes(class_changes)

    # Among rows that changed alike, those whose loss moved the most come first.
    loss_changes = abs(first.losses - other.losses).reshape(len(row_gains), -1)[:, 0]
    order = np.lexsort((-loss_changes, -abs(row_gains)))
    return ModelComparison(
        name=other.name,
        gap=gap,
        error_gap=error_gap,
        standing=standing,
        verdict=" ".join(sentences),
        class_changes=class_table,
        changed_rows={
            "better": _tabulate_changed_rows(first, other, order[row_gains[order] > 0]),
            "worse": _tabulate_changed_rows(first, other, order[row_gains[order] < 0]),
        },
    )


def tabulate_side_by_side(
    models: Sequence[EvaluatedModel], comparisons: Sequence[ModelComparison]
) -> list[Columns]:
    """Returns a table for each set of metrics that all models have, with the gaps to the first."""
    scores_by_model = [model.scored.model_scores for model in models]
    tables = []
    for titles in group_metric_titles(models[0].task, scores_by_model):
        table: Columns = {"": [model.name for model in models]}
        for metric, title in titles.items():
            table[title] = [str(scores[metric]) for scores in scores_by_model]
        if "mae" in titles:
            gaps = [f"{comparison.error_gap:+}" for comparison in comparisons]
            table["paired difference in error"] = ["", *gaps]
        else:
            gaps = [f"{comparison.gap:+}" for comparison in comparisons]
            table["paired difference"] = ["", *gaps]
        tables.append(table)
    return tables


def _compute_errors(model: EvaluatedModel) -> np.ndarray:
    return kind_of(model.task).compute_errors(model.task, model.labels, model.model_predictions)


def _score_classes(model: EvaluatedModel) -> pd.DataFrame | None:
    """Returns each class's F1 and support by its name, if the task type has a table of those."""
    tables = view_of(model.task).build_score_tables(model.labels, model.outputs)
    first_table = next(iter(tables.values()), {})
    if "F1" not in first_table or "support" not in first_table:
        return None
    name_heading = next(iter(first_table))
    return pd.DataFrame(first_table).set_index(name_heading)


def _compare_classes(first: EvaluatedModel, other: EvaluatedModel) -> pd.DataFrame | None:
    """Returns both models' F1 on each class that has rows, with the largest change first."""
    before = _score_classes(first)
    after = _score_classes(other)
    if before is None or after is None:
        return None
    before = before[before["support"] > 0]
    if before.empty:
        return None

    # The two models may spell a class differently.
    f1_by_key = after["F1"].rename(index=make_class_key)
    f1_after = before.index.map(make_class_key).map(f1_by_key).fillna(0)
    changes = pd.DataFrame(
        {"rows": before["support"], "F1 before": before["F1"], "F1 after": f1_after}
    )
    changes["change"] = f1_after - before["F1"]
    return changes.sort_values("change", key=abs, ascending=False)


def _describe_class_changes(changes: pd.Series) -> list[str]:
    """Names the classes whose F1 rose the most, and those whose F1 fell the most."""
    gains = changes[changes >= _MIN_NAMED_CHANGE]
    losses = changes[changes <= -_MIN_NAMED_CHANGE]
    sentences = []
    for verb, changed in (("gains", gains), ("loses", losses)):
        if changed.empty:
            continue
        classes = listing(
            f"{name[:MAX_CLASS_NAME_CHARACTERS]!r} ({change:+.2f})"
            for name, change in changed.head(_MAX_NAMED_CLASSES).items()
        )
        sentences.append(f"In F1 it {verb} the most on {classes}.")
    return sentences


def _tabulate_class_changes(changes: pd.DataFrame) -> Columns:
    table = changes.assign(change=changes["change"].map("{:+.3f}".format)).reset_index()
    return {str(heading): table[heading].tolist() for heading in table}


def _tabulate_changed_rows(
    first: EvaluatedModel, other: EvaluatedModel, positions: np.ndarray
) -> Columns:
    """Returns the first of these rows, with each model's prediction."""
    rows = drop_duplicates(other.rows.iloc[positions]).head(_MAX_CHANGED_ROWS)
    labels = other.labels[rows.index]
    outputs = other.outputs[rows.index]
    view = view_of(other.task)
    before = view_of(first.task).build_mistake_columns(
        first.labels[rows.index], first.outputs[rows.index]
    )
    after = view.build_mistake_columns(labels, outputs)

    table = build_place_column(rows, other.unit)
    if "predicted" in after:
        table["true"] = after["true"]
        table["before"] = before["predicted"]
        table["after"] = after["predicted"]
    texts_by_row = zip(*clean_texts(other.task, get_texts(rows)), strict=True)
    table["text"] = [
        view.mark_texts(texts, label, output)
        for texts, label, output in zip(texts_by_row, labels, outputs, strict=True)
    ]
    return table
