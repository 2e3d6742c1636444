"""Scores for the terminal."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from tfbert.console import counted, table
from tfbert.kinds import kind_of
from tfbert.reports.findings import Comparison, Findings, verdict
from tfbert.runs.results import Kept


def summary(findings: Sequence[Findings], metrics: Mapping[str, Any], kept: Kept) -> str:
    parts = [f"\n{kept_weights(kept)}"]
    for each in findings:
        if scored := each.headline:
            rows = counted(len(scored.labels), f"{scored.split} row")
            parts.append(f"{each.task.name}, on {rows}, with 95% intervals:")
            parts[-1] += f"\n{score_table(scored.systems, kind_of(each.task).METRICS)}"
        parts.append(textwrap.fill(verdict(each), 100, break_on_hyphens=False))
    if len(findings) > 1:
        parts += [f"Overall on {s}: {m['overall']:.3f}" for s, m in metrics.items() if m]
    return "\n\n".join(parts) + "\n"


def kept_weights(kept: Kept) -> str:
    which = "the mean of the weights up to" if kept.averaged else "the weights of"
    reason = "the best on dev" if kept.chosen_on_dev else "the last, as there is no dev split"
    return f"Kept {which} step {kept.step:,}, {reason}."


def score_table(systems: Comparison, titles: Mapping[str, str]) -> str:
    names = [titles.get(metric, metric) for metric in next(iter(systems.values()))]
    rows = [["", *names], *([system, *map(str, each.values())] for system, each in systems.items())]
    return table(rows)
