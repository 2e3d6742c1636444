"""What there is to say about one task: scores beside baselines, and a verdict."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tfbert.console import counted
from tfbert.datasets.examples import texts_of
from tfbert.datasets.tasks import Task
from tfbert.records.record_set import RecordSet
from tfbert.report.baselines import constant_baseline, tfidf_baselines, tfidf_sample
from tfbert.scoring.intervals import Estimate, bootstrap
from tfbert.scoring.metrics import decide
from tfbert.text.cleanup import cleaned

BERT = "BERT"
METRIC_NAMES = {
    "accuracy": "accuracy",
    "macro_f1": "macro-F1",
    "pearson": "Pearson r",
    "rmse": "RMSE",
    "loss": "loss",
}
# The bootstrap knows only the examples it is given, so on fewer its intervals are too narrow.
_ENOUGH_TEXTS = 30

Comparison = dict[str, dict[str, Estimate]]  # by system, then by metric


@dataclass(frozen=True)
class Scored:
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
    scored: list[Scored]  # dev, then test, where they have records
    withheld: int = 0  # train rows that TF-IDF did not get

    @property
    def headline(self) -> Scored | None:
        """Test or, failing that, dev."""
        return self.scored[-1] if self.scored else None


def assess(
    task: Task, records: RecordSet, outputs: Mapping[str, Mapping[str, np.ndarray]]
) -> Findings:
    """`outputs` holds the model's outputs by split, then by task."""
    labels = {split: tasks[task.name].labels for split, tasks in records.splits.items()}
    rows = {split: records.rows(split, task) for split in outputs if task.name in outputs[split]}
    if not rows:
        return Findings(task, labels, [])

    sample, train_groups = tfidf_sample(task, labels["train"]), records.train_groups(task)
    train, unseen = records.rows("train", task, sample), pd.concat(rows, names=["split"])
    train_texts, unseen_texts = (
        [cleaned(column, task.clean) for column in texts_of(part)] for part in (train, unseen)
    )
    baselines = tfidf_baselines(task, train_texts, labels["train"][sample], unseen_texts)
    baselines |= constant_baseline(task, labels["train"], len(unseen))

    scored = []
    for split, part in rows.items():
        here = unseen.index.get_level_values("split") == split
        own = outputs[split][task.name]
        predictions = {BERT: decide(task, own)} | {n: p[here] for n, p in baselines.items()}
        groups = part["group"].to_numpy()
        systems = {n: bootstrap(task, labels[split], p, groups) for n, p in predictions.items()}
        leaked = int(part["group"].isin(train_groups).sum())
        scored.append(Scored(split, part, labels[split], own, systems, leaked))
    return Findings(task, labels, scored, len(labels["train"]) - len(sample))


def verdict(findings: Findings) -> str:
    """BERT against the strongest baseline, on the task's own metric, in plain words."""
    scored, metric = findings.headline, findings.task.metric
    if scored is None:
        return "There are no dev or test records, so nothing is known about this model's quality."
    estimates = {system: metrics[metric] for system, metrics in scored.systems.items()}
    own = estimates.pop(BERT)
    rival = max(estimates, key=lambda system: estimates[system].value)
    gap = own - estimates[rival]
    low, high = gap.interval
    texts = scored.rows["group"].nunique()

    if gap.value <= 0:
        words = "is worse than" if high < 0 and texts >= _ENOUGH_TEXTS else "is no better than"
    else:
        words = "beats" if low > 0 and texts >= _ENOUGH_TEXTS else "is not clearly better than"
    sentences = [
        f"BERT {words} the best baseline ({rival}): its {scored.split} {METRIC_NAMES[metric]} "
        f"differs by {gap.value:+.3f} ({low:+.3f} to {high:+.3f})."
    ]
    answers = np.unique(decide(findings.task, scored.outputs))
    if findings.task.classes and len(answers) == 1 and len(scored.labels) > 1:
        sentences.append(
            f"It answers {findings.task.classes[answers[0]]!r} to everything, so try more steps "
            "or another --learning_rate."
        )
    if texts < _ENOUGH_TEXTS:
        sentences.append(f"With {counted(texts, 'text')}, even the intervals mean little.")
    if scored.split == "dev":
        sentences.append("There is no test split, and dev chose the weights, which flatters BERT.")
    if findings.withheld:
        total = len(findings.labels["train"])
        sentences.append(
            f"TF-IDF learned from only {total - findings.withheld:,} of the {total:,} train rows, "
            "which flatters BERT."
        )
    if scored.leaked:
        sentences.append(
            f"Train holds a copy of {scored.leaked:,} of the {len(scored.labels):,} "
            f"{scored.split} rows, which flatters every learned score."
        )
    return " ".join(sentences)
