"""What there is to say about one task: scores beside baselines, and a verdict."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tfbert.console import counted
from tfbert.kinds import kind_of
from tfbert.kinds.decoding import chances_of
from tfbert.runs.folder import CROSS_VALIDATION, SUSPECTS
from tfbert.scoring.intervals import Estimate, bootstrap
from tfbert.tables.arrays import as_array
from tfbert.tasks import Task

BERT = "BERT"
# The bootstrap knows only the examples it is given, so on fewer its intervals are too narrow.
_ENOUGH_TEXTS = 30

Comparison = dict[str, dict[str, Estimate]]  # by system, then by metric


@dataclass(frozen=True)
class SplitResult:
    split: str
    rows: pd.DataFrame
    labels: np.ndarray
    outputs: np.ndarray
    systems: Comparison
    leaked: int


@dataclass(frozen=True)
class Findings:
    task: Task
    labels: dict[str, np.ndarray]  # by split
    scored: list[SplitResult]  # dev, then test, where they have records
    withheld: int = 0  # train rows that the baselines did not get
    lacking: str = ""  # why there is no learned baseline

    @property
    def headline(self) -> SplitResult | None:
        """Test or, failing that, dev."""
        return self.scored[-1] if self.scored else None


def assess(
    task: Task,
    tables: Mapping[str, pd.DataFrame],
    baselines: pd.DataFrame | None,
    wanted: bool = True,
) -> Findings:
    """From the tables that a run stores for the task, by split."""
    kind, scored, done = kind_of(task), [], 0
    tables = {split: rows for split, rows in tables.items() if split != SUSPECTS}
    labels = {s: as_array(rows["label"]) for s, rows in tables.items() if s != CROSS_VALIDATION}
    learned = {} if baselines is None else {name: as_array(baselines[name]) for name in baselines}
    for split, rows in ((split, rows) for split, rows in tables.items() if split != "train"):
        outputs, groups = as_array(rows["output"]), rows["group"].to_numpy()
        truth = as_array(rows["label"])
        predictions = {
            BERT: kind.decide(task, outputs),
            **{name: each[done : done + len(rows)] for name, each in learned.items()},
            **kind.constant_baseline(labels["train"], len(rows)),
        }
        systems = {n: bootstrap(task, truth, p, groups) for n, p in predictions.items()}
        scored.append(SplitResult(split, rows, truth, outputs, systems, rows["leaked"].sum()))
        done += len(rows)
    if baselines is None:
        cause = "it could not be fitted" if wanted else "--baselines is false"
        return Findings(task, labels, scored, lacking=cause)
    withheld = len(labels["train"]) - baselines.attrs["train_rows"]
    lacking = "" if learned else "no word stands in two training texts"
    return Findings(task, labels, scored, withheld, lacking)


def lead(task: Task, scored: SplitResult) -> tuple[str, Estimate]:
    """The strongest baseline, and how far BERT is ahead of it."""
    estimates = {system: metrics[task.metric] for system, metrics in scored.systems.items()}
    own = estimates.pop(BERT)
    rival = max(estimates, key=lambda system: estimates[system].value)
    return rival, own - estimates[rival]


def confidence_of(task: Task, scored: SplitResult) -> tuple[np.ndarray, np.ndarray] | None:
    """Each answer's probability and whether it is right, if the task has probabilities."""
    kind = kind_of(task)
    if kind.probabilities is None:
        return None
    given = kind.decide(task, scored.outputs)
    return chances_of(given, kind.probabilities(scored.outputs)), given == scored.labels


def verdict(findings: Findings) -> str:
    """BERT against the strongest baseline, on the task's own metric, in plain words."""
    scored, metric, kind = findings.headline, findings.task.metric, kind_of(findings.task)
    if scored is None:
        return "There are no dev or test records, so nothing is known about this model's quality."
    rival, gap = lead(findings.task, scored)
    low, high = gap.interval
    texts = scored.rows["group"].nunique()

    if gap.value <= 0:
        words = "is worse than" if high < 0 and texts >= _ENOUGH_TEXTS else "is no better than"
    else:
        words = "beats" if low > 0 and texts >= _ENOUGH_TEXTS else "is not clearly better than"
    sentences = [
        f"BERT {words} the best baseline ({rival}): its {scored.split} {kind.METRICS[metric]} "
        f"differs by {gap.value:+.3f} ({low:+.3f} to {high:+.3f})."
    ]
    sentences += kind.remarks(findings.task, scored.outputs)
    if findings.lacking:
        sentences.append(f"There is no learned baseline, because {findings.lacking}.")
    if texts < _ENOUGH_TEXTS:
        sentences.append(f"With {counted(texts, 'text')}, even the intervals mean little.")
    if scored.split == "dev":
        sentences.append("There is no test split, and dev chose the weights, which flatters BERT.")
    if scored.split == CROSS_VALIDATION:
        sentences.append(
            "There is no dev or test split, so these scores are from five folds of the train rows. "
            "They are those of a head on the frozen encoder, and leave out what fine-tuning adds."
        )
    if findings.task.thresholds and scored.split != "test":
        sentences.append(
            "The thresholds were chosen on these same rows, which flatters every score."
        )
    if findings.withheld:
        total = len(findings.labels["train"])
        sentences.append(
            f"The baselines learned from only {total - findings.withheld:,} of the {total:,} "
            "train rows, which flatters BERT."
        )
    if scored.leaked:
        sentences.append(
            f"Train holds a copy of {scored.leaked:,} of the {len(scored.labels):,} "
            f"{scored.split} rows, which flatters every learned score."
        )
    return " ".join(sentences)
