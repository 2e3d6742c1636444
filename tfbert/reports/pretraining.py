"""What pretraining gained: the scores of MLM and NSP before and after it, and the verdict."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tfbert.io.console import wrap_paragraph
from tfbert.kinds.pretraining_metrics import bootstrap_pretraining
from tfbert.models.run.results import Kept, Outputs
from tfbert.reports.findings import SystemScores
from tfbert.reports.summary import describe_kept_weights, format_score_table
from tfbert.reports.verdict import NO_SCORE, Standing, judge_gap
from tfbert.runtime.arrays import column_to_array
from tfbert.runtime.errors import counted

_EFFECTS_ON_LOSS = {Standing.BEATS: "lowered", Standing.WORSE: "raised"}
_METRIC_TITLES = {"loss": "loss", "accuracy": "accuracy"}


@dataclass(frozen=True)
class PretrainingScores:
    """The scores on one split. Each head has two systems, named "Before" and "After"."""

    split: str
    records: int
    heads: dict[str, SystemScores]  # "mlm" and any "nsp"


class PretrainingVerdict(NamedTuple):
    """How the model compares with the one that it started from, and a sentence that says so."""

    standing: Standing | None
    sentence: str


def assess_pretraining(outputs: Outputs) -> list[PretrainingScores]:
    """Returns the scores on dev and then on test, where those have records."""
    split_scores = []
    for split in ("dev", "test"):
        tables = [by_split[split] for by_split in outputs.values() if split in by_split]
        if not tables:
            continue
        heads: dict[str, SystemScores] = defaultdict(dict)
        for column in tables[0]:  # such as "mlm before"
            head, moment = column.split()
            tallies_by_task = [column_to_array(table[column]) for table in tables]
            heads[head][moment.capitalize()] = bootstrap_pretraining(tallies_by_task)
        records = sum(len(table) for table in tables)
        split_scores.append(PretrainingScores(split, records, dict(heads)))
    return split_scores


def judge_pretraining(split_scores: Sequence[PretrainingScores]) -> PretrainingVerdict:
    """Judges the change in the MLM loss, on test or else on dev."""
    if not split_scores:
        return PretrainingVerdict(standing=None, sentence=NO_SCORE)
    headline = split_scores[-1]
    loss_before = headline.heads["mlm"]["Before"]["loss"]
    loss_after = headline.heads["mlm"]["After"]["loss"]
    standing = judge_gap(loss_before - loss_after, headline.records)
    effect = _EFFECTS_ON_LOSS.get(standing, "did not clearly change")
    sentence = (
        f"Pretraining {effect} the {headline.split} MLM loss: it differs by "
        f"{loss_after - loss_before:+}. Only fine-tuning shows whether that helps a task."
    )
    return PretrainingVerdict(standing, sentence)


def format_pretraining_summary(split_scores: Sequence[PretrainingScores], kept: Kept) -> str:
    """Returns the scores on test, or else on dev, and the verdict, for the terminal."""
    paragraphs = [describe_kept_weights(kept)]
    if split_scores:
        headline = split_scores[-1]
        records = counted(headline.records, f"{headline.split} record")
        for head, systems in headline.heads.items():
            title = f"{head.upper()}, on {records}, with 95% confidence intervals:"
            paragraphs.append(f"{title}\n{format_score_table(systems, _METRIC_TITLES)}")
    paragraphs.append(wrap_paragraph(judge_pretraining(split_scores).sentence))
    return "\n" + "\n\n".join(paragraphs) + "\n"
