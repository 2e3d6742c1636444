"""A student beside its teachers and the best baseline: score, size and throughput."""

from collections.abc import Sequence
from dataclasses import replace

from tfbert.io.console import format_table
from tfbert.kinds import kind_of
from tfbert.models.run.comparison import StudentComparison, System
from tfbert.reports.findings import Findings
from tfbert.runtime.decoder import Columns
from tfbert.runtime.task import Task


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
    return [*comparison.systems[task.name], baseline]


def tabulate_systems(task: Task, systems: Sequence[System]) -> Columns:
    """Returns a table with each system's scores, and its size and throughput where measured."""
    table: Columns = {"": [system.name for system in systems]}
    for metric in systems[0].scores:
        table[kind_of(task).metrics[metric]] = [str(system.scores[metric]) for system in systems]
    table["MB"] = [f"{system.size / 1e6:,.1f}" if system.size else "" for system in systems]
    table["texts per second"] = [
        f"{system.texts_a_second:,.0f}" if system.texts_a_second else "" for system in systems
    ]
    return table


def format_student_summary(comparison: StudentComparison, findings: Sequence[Findings]) -> str:
    """Returns each task's table for the terminal, and then any notes on leakage."""
    paragraphs = []
    for task_findings in findings:
        task = task_findings.task
        systems = list_compared_systems(comparison, task_findings)
        if task_findings.headline is None or not systems:
            continue
        table = tabulate_systems(task, systems)
        rows = [list(table), *zip(*table.values(), strict=True)]
        title = f"The {task.title}, beside its teacher, on {task_findings.headline.split}"
        paragraphs.append(f"{title}:\n{format_table(rows)}")
    paragraphs += comparison.leaks
    return "\n\n".join(paragraphs).rstrip() + "\n"
