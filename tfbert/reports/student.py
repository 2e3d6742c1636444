"""A student beside its teachers and the best baseline: score, size and throughput."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tfbert.io.console import format_table, wrap_paragraph
from tfbert.kinds import kind_of
from tfbert.kinds.confidence_intervals import BoundedScore
from tfbert.kinds.metric_sets import get_metric_titles
from tfbert.models.run.comparison import StudentComparison, System
from tfbert.reports.findings import Findings
from tfbert.reports.verdict import is_clear_loss
from tfbert.runtime.decoder import Columns
from tfbert.runtime.task import Task

_MIN_SHARE_OF_SPEEDUP = 0.8  # under this, a shortfall is more than the noise of a timing


class StudentLoss(NamedTuple):
    """A student's clear loss to its teacher, on one task."""

    sentence: str
    is_from_int8: bool  # whether quantization, and not the training, lost the most of it


def list_compared_systems(comparison: StudentComparison, findings: Findings) -> list[System]:
    """Returns the teachers, the student and the best baseline. A task without scores has none."""
    task = findings.task
    scored = findings.headline
    if scored is None or task.name not in comparison.systems:
        return []

    name = scored.find_best_baseline(task.metric)
    scores = {metric: estimate.bounded for metric, estimate in scored.systems[name].items()}
    measured = comparison.baseline_costs.get(task.name)
    if measured and name.startswith(measured.name):
        baseline = replace(measured, name=name, scores=scores)
    else:
        baseline = System(name, scores, size=None, texts_a_second=None)

    systems = [*comparison.systems[task.name], baseline]
    if task.name in comparison.int8_teachers:
        systems.insert(1, comparison.int8_teachers[task.name])
    return systems


def list_plotted_systems(systems: Sequence[System]) -> list[System]:
    """Joins the teacher's scores and any row of its costs in int8, so that it gets one point."""
    teacher, following, *others = systems
    if following.scores:
        return list(systems)
    return [replace(following, scores=teacher.scores), *others]


def tabulate_systems(task: Task, systems: Sequence[System]) -> Columns:
    """Returns a table with each system's scores, size and throughput, as far as it has them."""
    metric_titles = get_metric_titles(task)
    table: Columns = {"": [system.name for system in systems]}
    for metric in systems[0].scores:
        table[metric_titles[metric]] = [str(system.scores.get(metric, "")) for system in systems]
    table["MB"] = [f"{system.size / 1e6:,.1f}" if system.size else "" for system in systems]
    table["texts per second"] = [
        f"{system.texts_a_second:,.0f}" if system.texts_a_second else "" for system in systems
    ]
    return table


def state_comparison(
    comparison: StudentComparison, findings: Findings, speedup: float | None
) -> list[str]:
    """Returns sentences on the student's paired differences and, with --speedup, on its speed."""
    *teachers, student, int8_student = comparison.systems[findings.task.name]
    metric = findings.metric
    sentences = []
    if metric in student.differences:
        teacher = "the first teacher" if len(teachers) > 1 else "the teacher"
        sentences.append(
            f"The student's {kind_of(findings.task).metrics[metric]} differs from {teacher}'s by "
            f"{student.differences[metric]:+}, and in int8 by {int8_student.differences[metric]:+}."
        )
    int8_teacher = comparison.int8_teachers.get(findings.task.name)
    if speedup and int8_teacher:
        sentences.append(_state_speedup(int8_student, int8_teacher, speedup))
    return sentences


def find_clear_loss(comparison: StudentComparison, findings: Findings) -> StudentLoss | None:
    """Returns the student's loss to its teacher, if that is clear in float32 or in int8."""
    scored = findings.headline
    if scored is None or findings.task.name not in comparison.systems:
        return None
    *_, student, int8_student = comparison.systems[findings.task.name]
    if findings.metric not in student.differences:
        return None

    gap = student.differences[findings.metric]
    int8_gap = int8_student.differences[findings.metric]
    if is_clear_loss(gap, scored.independent_texts):
        return StudentLoss(_state_loss("the student", gap, findings), is_from_int8=False)
    if is_clear_loss(int8_gap, scored.independent_texts):
        sentence = _state_loss("in int8, the student", int8_gap, findings)
        return StudentLoss(sentence, is_from_int8=gap.value > int8_gap.value / 2)
    return None


def format_student_summary(
    comparison: StudentComparison, findings: Sequence[Findings], speedup: float | None
) -> str:
    """Returns each task's table and sentences for the terminal, and then any notes on leakage."""
    paragraphs = []
    for task_findings in findings:
        task = task_findings.task
        systems = list_compared_systems(comparison, task_findings)
        if task_findings.headline is None or not systems:
            continue
        table = tabulate_systems(task, systems)
        rows = [list(table), *zip(*table.values(), strict=True)]
        lines = [
            f"The {task.title}, beside its teacher, on {task_findings.headline.split}:",
            format_table(rows),
            *map(wrap_paragraph, state_comparison(comparison, task_findings, speedup)),
        ]
        paragraphs.append("\n".join(lines))
    paragraphs += comparison.leaks
    return "\n\n".join(paragraphs)


def _state_speedup(student: System, teacher: System, speedup: float) -> str:
    assert student.texts_a_second and teacher.texts_a_second  # both were timed
    ratio = student.texts_a_second / teacher.texts_a_second
    measured = f"{ratio:.1f} times the teacher's throughput"
    if ratio >= _MIN_SHARE_OF_SPEEDUP * speedup:
        return f"In int8, the student has {measured} (--speedup {speedup:g})."
    return f"In int8, the student has only {measured}, which is well under --speedup {speedup:g}."


def _state_loss(subject: str, gap: BoundedScore, findings: Findings) -> str:
    metric_title = kind_of(findings.task).metrics[findings.metric]
    return findings.task.about(
        f"{subject} is clearly worse than its teacher, by {-gap.value:.3f} of {metric_title}."
    )
