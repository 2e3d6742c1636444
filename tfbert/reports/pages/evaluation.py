"""The page that `evaluate` writes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tfbert.models.run.results import TrainSummary, has_outputs, read_outputs, unpack_summary
from tfbert.reports import plots
from tfbert.reports.evaluation.comparison import tabulate_side_by_side
from tfbert.reports.evaluation.predictions import EvaluatedModel
from tfbert.reports.evaluation.result import Evaluation
from tfbert.reports.evaluation.slices import Slices
from tfbert.reports.pages.rendering import write_html
from tfbert.reports.pages.task import TaskSection, build_task_section
from tfbert.runtime.arrays import column_to_array
from tfbert.runtime.decoder import Columns


class _SlicesSection(NamedTuple):
    column: str
    table: Columns
    image: str | None  # only for a column of dates


class _TaskPart(NamedTuple):
    evaluation: Evaluation
    side_by_side: list[Columns]
    slices_sections: list[_SlicesSection]
    model_sections: dict[str, TaskSection]


def write_evaluation_page(
    path: Path, evaluations: Sequence[Evaluation], overview: Sequence[str]
) -> None:
    """Writes a page with each task's comparisons and slices, and a section for each model.

    `overview` has the sentences on all tasks together. Without any, the one task gets no heading.
    """
    fields = {
        "name": evaluations[0].table_name,
        "overview": overview,
        "parts": [_build_task_part(evaluation) for evaluation in evaluations],
    }
    write_html(path, "evaluation", fields)


def _build_task_part(evaluation: Evaluation) -> _TaskPart:
    return _TaskPart(
        evaluation,
        side_by_side=tabulate_side_by_side(evaluation.models, evaluation.comparisons),
        slices_sections=[
            _build_slices_section(slices, evaluation.metric_title) for slices in evaluation.slices
        ],
        model_sections={model.name: _build_model_section(model) for model in evaluation.models},
    )


def _build_slices_section(slices: Slices, metric_title: str) -> _SlicesSection:
    image = None
    if slices.period_starts:
        count = len(slices.period_starts)  # the rows without a date come last, and are not drawn
        image = plots.plot_scores_over_time(
            slices.period_starts,
            scores_by_model={name: scores[:count] for name, scores in slices.scores.items()},
            period_sizes=slices.sizes[:count],
            metric_title=metric_title,
        )
    return _SlicesSection(slices.column, slices.tabulate(metric_title), image)


def _build_model_section(evaluated: EvaluatedModel) -> TaskSection:
    """Adds train's labels and class words to the findings, if the model's folder has them."""
    model = evaluated.model
    findings = evaluated.findings
    if not has_outputs(model.folder, evaluated.task.name, "train"):
        return build_task_section(findings, TrainSummary(), model)

    train_table = read_outputs(model.folder, evaluated.task.name, "train")
    train_labels = column_to_array(train_table["label"])
    # The new rows of a multi-label task are wider if they have labels that the model lacks.
    if train_labels.shape[1:] == evaluated.labels.shape[1:]:
        findings = replace(findings, labels={"train": train_labels} | findings.labels)
    return build_task_section(findings, unpack_summary(train_table), model)
