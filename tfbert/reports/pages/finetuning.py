"""The page of a fine-tuning run, or of a student."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tfbert.kinds import kind_of
from tfbert.kinds.metric_sets import get_metric_titles
from tfbert.models.load import open_model
from tfbert.models.run.comparison import StudentComparison
from tfbert.models.run.description import Run
from tfbert.models.run.results import Results
from tfbert.models.run.settings import get_run_settings
from tfbert.reports import plots
from tfbert.reports.advice import Advice, suggest_pruning
from tfbert.reports.baselines import describe_learned_baseline
from tfbert.reports.findings import Findings
from tfbert.reports.pages.run import plot_run_curves, write_run_page
from tfbert.reports.pages.task import StudentSection, build_task_section
from tfbert.reports.student import (
    list_compared_systems,
    list_plotted_systems,
    state_comparison,
    tabulate_systems,
)
from tfbert.reports.verdict import judge_run, state_run_verdict
from tfbert.runtime.task import Task

_TERM_TITLES = {"loss_weight": "Learned weight, 1 / (2 s²)", "smart": "SMART's term, unweighted"}


def write_finetuning_page(
    run: Run,
    results: Results,
    findings: Sequence[Findings],
    *,
    metrics: Mapping[str, Any],
    advice: Sequence[Advice],
    comparison: StudentComparison | None,
) -> None:
    """Writes the run's report.html, with a section for each task. `metrics` is metrics.json."""
    model = open_model(run.folder).load()
    sections = []
    for task_findings in findings:
        task = task_findings.task
        section = build_task_section(task_findings, results.summaries[task.name], model)
        student = _build_student_section(run, comparison, task_findings) if comparison else None
        sections.append(replace(section, curves=_plot_task_curves(task, results), student=student))

    baseline_notes = dict.fromkeys(describe_learned_baseline(task) for task in run.tasks)
    fields = {
        "verdict": state_run_verdict(findings),
        "standing": judge_run(findings),
        "advice": advice,
        "pruning_advice": suggest_pruning(run, findings),
        "quoted_folder": shlex.quote(str(run.folder)),
        "origin": _describe_origin(run),
        "leaks": comparison.leaks if comparison else (),
        "metrics": metrics,
        "combined_curves": _plot_combined_curves(run, results),
        "sections": sections,
        "baseline_notes": list(baseline_notes),
    }
    write_run_page(run, results, "finetuning", fields)


def _describe_origin(run: Run) -> str:
    """Says which model the run started from, and what it learned from."""
    settings = get_run_settings(run)
    start = settings.model or settings.init_checkpoint
    if not run.teachers:
        return f"{start}, fine-tuned on {settings.records}."
    if run.speedup:
        start = f"The teacher, pruned for --speedup {run.speedup:g}"
    elif not start:
        start = f"{settings.teacher_layers} of the teacher's layers"
    return f"{start}, taught by {', '.join(run.teachers)} on {settings.records}."


def _build_student_section(
    run: Run, comparison: StudentComparison, findings: Findings
) -> StudentSection:
    task = findings.task
    text_counts = comparison.texts[task.name]
    systems = list_compared_systems(comparison, findings)
    if not systems:
        return StudentSection(text_counts)
    metric_title = kind_of(task).metrics[task.metric]
    return StudentSection(
        text_counts,
        sentences=state_comparison(comparison, findings, run.speedup),
        table=tabulate_systems(task, systems),
        image=plots.plot_throughput(list_plotted_systems(systems), task.metric, metric_title),
        has_int8_teacher=task.name in comparison.int8_teachers,
    )


def _plot_task_curves(task: Task, results: Results) -> str | None:
    metric_titles = {"loss": "loss", **kind_of(task).metrics}
    titles = {f"{task.name}/{metric}": title for metric, title in metric_titles.items()}
    return plot_run_curves(results, titles)


def _plot_combined_curves(run: Run, results: Results) -> str | None:
    """Draws what is of all tasks together: a multitask run's score, and any terms of the loss."""
    term_titles = _find_loss_terms(run, results)
    titles = {}
    if len(run.tasks) > 1:
        titles["overall"] = "Overall score"
    if term_titles:
        titles["loss"] = "The loss that is minimised"
    return plot_run_curves(results, titles, term_titles)


def _find_loss_terms(run: Run, results: Results) -> dict[str, str]:
    """Returns the title of each TERM that has curves named TASK/TERM, and is no score."""
    score_names = {"loss"}
    for task in run.tasks:
        score_names.update(get_metric_titles(task))
    task_tags = {tag for point in results.history for tag in point.values if "/" in tag}
    names = [tag.partition("/")[2] for tag in sorted(task_tags)]
    return {name: _TERM_TITLES.get(name, name) for name in names if name not in score_names}
