"""A student beside its teachers and the baselines: score, size and speed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tfbert.console import table
from tfbert.kinds import kind_of
from tfbert.reports import plots
from tfbert.reports.findings import BERT, Findings
from tfbert.runs.comparison import BoundedScore, StudentComparison, System


def student_summary(comparison: StudentComparison, findings: Sequence[Findings]) -> str:
    parts = []
    for each in findings:
        if each.headline and (systems := _systems(comparison, each)):
            columns = _columns(each, systems)
            rows = [list(columns), *zip(*columns.values(), strict=True)]
            parts.append(
                f"{each.task.name}, beside its teacher, on {each.headline.split}:\n{table(rows)}"
            )
    return "".join(f"{part}\n\n" for part in [*parts, *comparison.leaks]).rstrip() + "\n"


def student_section(comparison: StudentComparison, findings: Findings) -> dict[str, Any]:
    section: dict[str, Any] = {"texts": comparison.texts[findings.task.name]}
    if systems := _systems(comparison, findings):
        metric = findings.task.metric
        title = kind_of(findings.task).METRICS[metric]
        section["table"] = _columns(findings, systems)
        section["image"] = plots.score_against_speed(systems, metric, title)
    return section


def _systems(comparison: StudentComparison, findings: Findings) -> list[System]:
    """With the baseline that is best by the task's own metric."""
    task, scored = findings.task, findings.headline
    if scored is None or task.name not in comparison.systems:
        return []
    rivals = {name: each for name, each in scored.systems.items() if name != BERT}
    name = max(rivals, key=lambda each: rivals[each][task.metric].value)
    cost = comparison.baseline_costs.get(task.name)
    cost = cost if cost and name.startswith(cost.name) else System(name, {}, None, None)
    scores = {metric: BoundedScore(e.value, *e.interval) for metric, e in rivals[name].items()}
    return [*comparison.systems[task.name], replace(cost, name=name, scores=scores)]


def _columns(findings: Findings, systems: Sequence[System]) -> dict[str, list[str]]:
    columns = {"": [each.name for each in systems]}
    for metric in systems[0].scores:
        own = (each.scores[metric] for each in systems)
        title = kind_of(findings.task).METRICS[metric]
        columns[title] = [f"{e.value:.3f} ({e.low:.3f} to {e.high:.3f})" for e in own]
    return columns | {
        "MB": [f"{each.size / 1e6:,.1f}" if each.size else "" for each in systems],
        "texts a second": [f"{e.texts_a_second:,.0f}" if e.texts_a_second else "" for e in systems],
    }
