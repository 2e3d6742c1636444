"""Scores for the terminal."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfbert.console import counted, table
from tfbert.kinds import kind_of
from tfbert.kinds.confidence import calibration_error
from tfbert.reports.advice import Advice
from tfbert.reports.findings import Comparison, Findings, confidence_of, verdict
from tfbert.runs.results import Kept


def summary(
    findings: Sequence[Findings],
    metrics: Mapping[str, Any],
    kept: Kept,
    advice: Sequence[Advice] = (),
) -> str:
    parts = [f"\n{kept_weights(kept)}"]
    for each in findings:
        if scored := each.headline:
            rows = counted(len(scored.labels), f"{scored.split} row")
            parts.append(f"{each.task.name}, on {rows}, with 95% intervals:")
            parts[-1] += f"\n{score_table(scored.systems, kind_of(each.task).METRICS)}"
            if sure := confidence_of(each.task, scored):
                parts[-1] += f"\n{calibration(*sure)}"
        parts.append(textwrap.fill(verdict(each), 100, break_on_hyphens=False))
    if len(findings) > 1:
        parts += [f"Overall on {s}: {m['overall']:.3f}" for s, m in metrics.items() if m]
    parts += [f"{textwrap.fill(each.reason, 100)}\n    {each.command}" for each in advice]
    return "\n\n".join(parts) + "\n"


def calibration(confidence: np.ndarray, correct: np.ndarray) -> str:
    return (
        f"Its mean confidence is {confidence.mean():.3f}, and its calibration error "
        f"{calibration_error(confidence, correct):.3f}."
    )


def kept_weights(kept: Kept) -> str:
    which = "the mean of the weights up to" if kept.averaged else "the weights of"
    reason = "the best on dev" if kept.chosen_on_dev else "the last, as there is no dev split"
    if not kept.step:
        return "Kept the first weights, so the encoder is as it came."
    return f"Kept {which} step {kept.step:,}, {reason}."


def score_table(systems: Comparison, titles: Mapping[str, str]) -> str:
    names = [titles.get(metric, metric) for metric in next(iter(systems.values()))]
    rows = [["", *names], *([system, *map(str, each.values())] for system, each in systems.items())]
    return table(rows)
