"""What pretraining gained: MLM and NSP before and after, for the terminal and the report."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tfbert.console import counted, say
from tfbert.reports import plots
from tfbert.reports.findings import Comparison
from tfbert.reports.page import write_page
from tfbert.reports.summary import kept_weights, score_table
from tfbert.runs.folder import Run
from tfbert.runs.results import Kept, Outputs, Results
from tfbert.scoring.masked import masked_estimates
from tfbert.tables.arrays import as_array

BEFORE, AFTER = "Before", "After"
_ENOUGH_RECORDS = 30


@dataclass(frozen=True)
class Gain:
    split: str
    records: int
    heads: dict[str, Comparison]


def gains_of(outputs: Outputs) -> list[Gain]:
    """For dev and test, where they have records."""
    gains = []
    for split in ("dev", "test"):
        if not (tables := [own[split] for own in outputs.values() if split in own]):
            continue
        heads: dict[str, Comparison] = defaultdict(dict)
        for column in tables[0]:
            head, when = column.split()
            heads[head][when.capitalize()] = masked_estimates([as_array(t[column]) for t in tables])
        gains.append(Gain(split, sum(map(len, tables)), dict(heads)))
    return gains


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


def summary(gains: Sequence[Gain], kept: Kept) -> str:
    tables = [
        f"{head.upper()}, on {counted(each.records, f'{each.split} record')}, "
        f"with 95% intervals:\n{score_table(systems, {})}"
        for each in gains[-1:]
        for head, systems in each.heads.items()
    ]
    parts = [f"\n{kept_weights(kept)}", *tables, textwrap.fill(verdict(gains), 100)]
    return "\n\n".join(parts) + "\n"


def write_report(run: Run, results: Results) -> None:
    gains = gains_of(results.outputs)
    say(summary(gains, results.kept))
    curves = {
        head: plots.curves(
            results.history, {f"{head}/{m}": m for m in ("loss", "accuracy")}, results.kept.step
        )
        for head in ("mlm", "nsp")[: 1 + run.model.nsp]
    }
    fields = {"verdict": verdict(gains), "gains": gains, "curves": curves}
    write_page("pretraining", run, results, fields)
