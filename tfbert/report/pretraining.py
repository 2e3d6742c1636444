"""What pretraining gained: MLM and NSP before and after, for the terminal and the report."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from tfbert.console import counted
from tfbert.report import plots
from tfbert.report.findings import Comparison
from tfbert.report.page import write_page
from tfbert.report.summary import kept_weights, score_table
from tfbert.runs.folder import Run
from tfbert.scoring.masked import Tallies, masked_estimates
from tfbert.training.loop import Outcome
from tfbert.training.selection import Candidate

BEFORE, AFTER = "Before", "After"
_ENOUGH_RECORDS = 30


@dataclass(frozen=True)
class Gain:
    split: str
    records: int
    heads: dict[str, Comparison]


def gain(split: str, before: Mapping[str, Tallies], after: Mapping[str, Tallies]) -> Gain:
    heads = {
        head: {BEFORE: masked_estimates(before[head]), AFTER: masked_estimates(after[head])}
        for head in after
    }
    return Gain(split, sum(map(len, after["mlm"])), heads)


def metrics(gains: Sequence[Gain]) -> dict[str, Any]:
    result: dict[str, Any] = {"dev": {}, "test": {}}
    for each in gains:
        scores = {h: {k: v.value for k, v in own[AFTER].items()} for h, own in each.heads.items()}
        result[each.split] = scores | {"overall": fmean(s["accuracy"] for s in scores.values())}
    return result


def verdict(gains: Sequence[Gain]) -> str:
    if not gains:
        return "There are no dev or test records, so nothing is known about this model's quality."
    last = gains[-1]
    change = last.heads["mlm"][AFTER]["loss"] - last.heads["mlm"][BEFORE]["loss"]
    low, high = change.interval
    if last.records < _ENOUGH_RECORDS or low <= 0 <= high:
        words = "did not clearly change"
    else:
        words = "lowered" if high < 0 else "raised"
    return (
        f"Pretraining {words} the {last.split} MLM loss: it differs by {change.value:+.3f} "
        f"({low:+.3f} to {high:+.3f}). Only fine-tuning shows whether that helps a task."
    )


def summary(gains: Sequence[Gain], kept: Candidate) -> str:
    tables = [
        f"{head.upper()}, on {counted(each.records, f'{each.split} record')}, "
        f"with 95% intervals:\n{score_table(systems)}"
        for each in gains[-1:]
        for head, systems in each.heads.items()
    ]
    parts = [f"\n{kept_weights(kept)}", *tables, textwrap.fill(verdict(gains), 100)]
    return "\n\n".join(parts) + "\n"


def write_report(
    run: Run, description: str, devices: str, outcome: Outcome, gains: Sequence[Gain]
) -> None:
    curves = {
        head: plots.curves(
            outcome.history, {f"{head}/{m}": m for m in ("loss", "accuracy")}, outcome.kept.step
        )
        for head in ("mlm", "nsp")[: 1 + run.model.nsp]
    }
    fields = {"verdict": verdict(gains), "gains": gains, "curves": curves}
    write_page("pretraining", run, description, devices, outcome, fields)
