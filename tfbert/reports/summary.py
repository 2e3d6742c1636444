"""The summary of a fine-tuning run that the terminal shows, and the parts that others reuse."""

from collections.abc import Mapping, Sequence
from typing import Any

from tfbert.io.console import format_table, wrap_paragraph
from tfbert.kinds.metric_sets import group_metric_titles
from tfbert.models.run.results import ClassOverview, Kept
from tfbert.reports.advice import Advice
from tfbert.reports.confidence import collect_confidences, describe_calibration
from tfbert.reports.findings import Findings, ScoredSplit, SystemScores
from tfbert.reports.verdict import state_verdict
from tfbert.runtime.errors import counted, listing
from tfbert.runtime.task import Task


def format_summary(
    findings: Sequence[Findings],
    *,
    metrics: Mapping[str, Any],
    kept: Kept,
    student_summary: str,
    advice: Sequence[Advice],
) -> str:
    """Returns each task's scores and verdict, any student's comparison, and then the advice.

    `metrics` is metrics.json.
    """
    paragraphs = [describe_kept_weights(kept)]
    for task_findings in findings:
        if task_findings.headline:
            paragraphs += _format_scores(task_findings.task, task_findings.headline)
        if task_findings.overview:
            paragraphs.append(_format_class_sizes(task_findings.overview))
        paragraphs.append(wrap_paragraph(" ".join(state_verdict(task_findings))))
    if len(findings) > 1:
        for split, scores in metrics.items():
            if scores:
                paragraphs.append(f"Overall on {split}: {scores['overall']:.3f}")
    if student_summary:
        paragraphs.append(student_summary)
    for reason, command in advice:
        paragraphs.append(f"{wrap_paragraph(reason)}\n    {command}".rstrip())
    return "\n" + "\n\n".join(paragraphs) + "\n"


def describe_kept_weights(kept: Kept) -> str:
    """Returns a sentence on which weights the run kept, and why."""
    if not kept.step:
        return "Kept the weights of step 0, so the encoder is unchanged."
    weights = "the mean of the weights up to" if kept.averaged else "the weights of"
    reason = "the best on dev" if kept.chosen_on_dev else "the last, as there is no dev split"
    return f"Kept {weights} step {kept.step:,}, {reason}."


def format_score_tables(task: Task, systems: SystemScores) -> str:
    """Returns a table for each set of metrics, with a row for each system.

    One table of all metrics would be wider than a terminal.
    """
    metric_groups = group_metric_titles(task, systems.values())
    return "\n\n".join(format_score_table(systems, titles) for titles in metric_groups)


def format_score_table(systems: SystemScores, metric_titles: Mapping[str, str]) -> str:
    """Returns a table with a row for each system, and a column for each of these metrics."""
    rows = [["", *metric_titles.values()]]
    for system, scores in systems.items():
        rows.append([system, *(str(scores[metric]) for metric in metric_titles)])
    return format_table(rows)


def _format_scores(task: Task, scored: ScoredSplit) -> list[str]:
    """Returns a paragraph on all rows and, where train has some of them, one on the others."""
    rows = counted(len(scored.labels), f"{scored.split} row")
    lines = [
        task.about(f"on {rows}, with 95% confidence intervals:"),
        format_score_tables(task, scored.systems),
    ]
    confidences = collect_confidences(task, scored)
    if confidences:
        lines.append(describe_calibration(confidences))
    paragraphs = ["\n".join(lines)]

    if scored.on_unseen_texts:
        unseen_rows = counted(scored.unseen_rows, f"{scored.split} row")
        table = format_score_tables(task, scored.on_unseen_texts)
        paragraphs.append(f"On the {unseen_rows} with an unseen text:\n{table}")
    return paragraphs


def _format_class_sizes(overview: Mapping[str, ClassOverview]) -> str:
    largest_first = sorted(overview, key=lambda name: -overview[name].size)
    sizes = listing(f"{name} {overview[name].size:,}" for name in largest_first)
    return wrap_paragraph(f"Of the unlabelled texts, the classes get: {sizes}.")
