"""The verdict in words: whether the model beats the best baseline, and what to keep in mind."""

from collections import defaultdict
from collections.abc import Sequence
from enum import StrEnum

from tfbert.kinds import kind_of
from tfbert.kinds.confidence_intervals import MIN_CLEAR_GAP, BoundedScore, Estimate
from tfbert.kinds.ordered_classes import has_ordered_classes
from tfbert.models.run.files import CROSS_VALIDATION
from tfbert.reports.findings import BERT_ALONE, NEW_ROWS, Findings, ScoredSplit
from tfbert.reports.task_types import view_of
from tfbert.runtime.errors import counted, listing
from tfbert.runtime.task import Task

NO_SCORE = "There are no dev or test records, so nothing is known about this model's quality."

# The bootstrap knows only the examples it is given, so on fewer its intervals are too narrow.
MIN_TEXTS_TO_JUDGE = 30

_ZERO_SHOT_VERDICT = (
    "The model has seen no label, so it has no score, and its probabilities are not calibrated.",
    "For a score, run `review` on the texts, label the rows on top, and give that file to "
    "`finetune`, which also learns from them.",
)


class Standing(StrEnum):
    """How one system compares with another. Each value is the verb of a sentence that says so."""

    BEATS = "beats"
    NOT_CLEARLY_BETTER = "is not clearly better than"
    NO_BETTER = "is no better than"
    WORSE = "is worse than"


def judge_gap(gap: Estimate, texts: int) -> Standing:
    """Judges a system that is `gap` ahead of another, on this many independent texts."""
    bounded = gap.bounded
    if texts >= MIN_TEXTS_TO_JUDGE and bounded.low >= MIN_CLEAR_GAP:
        return Standing.BEATS
    if is_clear_loss(bounded, texts):
        return Standing.WORSE
    if gap.value >= MIN_CLEAR_GAP:
        return Standing.NOT_CLEARLY_BETTER
    return Standing.NO_BETTER


def describe_error_gap(gap: Estimate, texts: int, system: str, rival: str) -> str:
    """Returns a sentence on a system whose mean absolute error is `gap` above a rival's."""
    standing = judge_gap(-gap, texts)
    return f"In mean absolute error, where lower is better, {system} {standing} {rival}: {gap:+}."


def is_clear_loss(gap: BoundedScore, texts: int) -> bool:
    """Returns whether a difference's confidence interval is below zero, on enough texts to tell."""
    return texts >= MIN_TEXTS_TO_JUDGE and gap.high <= -MIN_CLEAR_GAP


def judge_task(findings: Findings) -> Standing | None:
    """Judges the model against the best baseline. A task without a score has no standing."""
    scored = findings.headline
    if scored is None:
        return None
    return judge_gap(_compute_lead(scored, findings.metric), scored.independent_texts)


def judge_run(findings: Sequence[Findings]) -> Standing | None:
    """Returns the worst standing among a run's tasks."""
    standings = [judge_task(task_findings) for task_findings in findings]
    if Standing.WORSE in standings:
        return Standing.WORSE
    for standing in standings:
        if standing is not Standing.BEATS:
            return standing
    return Standing.BEATS


def state_run_verdict(findings: Sequence[Findings]) -> str:
    """Returns the verdict on a whole run, in one sentence."""
    if len(findings) == 1:
        return state_verdict(findings[0])[0]
    tasks_by_outcome = defaultdict(list)
    for task_findings in findings:
        standing = judge_task(task_findings)
        outcome = f"{standing} the best baseline" if standing else "has no score"
        tasks_by_outcome[outcome].append(task_findings.task.name)
    clauses = [f"{outcome} on {listing(names)}" for outcome, names in tasks_by_outcome.items()]
    return f"The model {'; it '.join(clauses)}."


def state_verdict(findings: Findings) -> list[str]:
    """Returns sentences on one task: the model against the best baseline, and then any caveats."""
    scored = findings.headline
    if scored is None:
        return list(_ZERO_SHOT_VERDICT) if findings.overview else [NO_SCORE]

    sentences = _compare_with_baseline(findings, scored)
    if scored.split != NEW_ROWS:
        sentences += view_of(findings.task).list_remarks(scored.outputs)
    if has_ordered_classes(findings.task):
        sentences.append(_compare_errors_with_baseline(scored))
    return sentences + _list_caveats(findings, scored)


def _compute_lead(scored: ScoredSplit, metric: str) -> Estimate:
    """Returns the model's score minus that of the best baseline."""
    baseline = scored.find_best_baseline(metric)
    return scored.model_scores[metric] - scored.systems[baseline][metric]


def _compare_with_baseline(findings: Findings, scored: ScoredSplit) -> list[str]:
    metric = findings.metric
    metric_title = scored.name_metric(kind_of(findings.task).metrics[metric])
    baseline = scored.find_best_baseline(metric)
    lead = _compute_lead(scored, metric)
    standing = judge_gap(lead, scored.independent_texts)
    sentences = [
        f"{scored.model_name} {standing} the best baseline ({baseline}): its {metric_title} is "
        f"{scored.model_scores[metric].value:.3f}, which differs by {lead:+}."
    ]
    if BERT_ALONE in scored.systems:
        if standing is Standing.BEATS:
            contribution = "BERT adds to the n-gram model."
        else:
            contribution = "BERT adds nothing clear here."
        lead_alone = scored.systems[BERT_ALONE][metric] - scored.systems[baseline][metric]
        sentences.append(
            f"{contribution} By itself, it differs from the baseline by {lead_alone.value:+.3f}."
        )
    return sentences


def _compare_errors_with_baseline(scored: ScoredSplit) -> str:
    rival = f"the best baseline ({scored.find_best_baseline('mae')})"
    error_gap = _compute_lead(scored, "mae")
    return describe_error_gap(error_gap, scored.independent_texts, scored.model_name, rival)


def _list_caveats(findings: Findings, scored: ScoredSplit) -> list[str]:
    task = findings.task
    caveats = []
    if findings.metric != task.metric:
        caveats.append("The verdict goes by macro-F1, because class weights give up accuracy.")
    if findings.no_baseline_reason:
        caveats.append(f"There is no learned baseline, because {findings.no_baseline_reason}.")
    if scored.independent_texts < MIN_TEXTS_TO_JUDGE:
        noun = "group" if "block" in scored.rows else "text"
        texts = counted(scored.independent_texts, noun)
        caveats.append(f"With {texts}, even the confidence intervals mean little.")
    if scored.split == "dev":
        caveats.append("There is no test split, and dev chose the weights, which flatters BERT.")
    if scored.split == CROSS_VALIDATION:
        caveats.append(
            "There is no dev or test split, so these scores are from five folds of the train rows. "
            "They are those of a linear probe on the frozen encoder, and leave out any later "
            "fine-tuning."
        )
    if "chosen" in scored.rows:
        caveats.append("The rows that `review` chose were learned from, and are not scored.")
    if task.thresholds and scored.split not in ("test", NEW_ROWS):
        caveats.append("The thresholds were chosen on these rows, which flatters every score.")
    if findings.withheld_rows:
        train_rows = len(findings.labels["train"])
        caveats.append(
            f"The baselines learned from only {train_rows - findings.withheld_rows:,} of the "
            f"{train_rows:,} train rows, which flatters BERT."
        )
    if scored.leaked_rows:
        caveats.append(_describe_duplicates(task, scored))
    return caveats


def _describe_duplicates(task: Task, scored: ScoredSplit) -> str:
    """Says how many scored rows repeat a train text, and how the model does on the others."""
    rows = f"{scored.leaked_rows:,} of the {len(scored.labels):,} {scored.split} rows"
    if scored.split in task.later_splits:
        sentence = f"Train holds the text of {rows}, as it will of future rows."
    else:
        sentence = f"Train holds a duplicate of {rows}, which flatters every learned score."
    if not scored.on_unseen_texts:
        return sentence
    unseen_rows = counted(scored.unseen_rows, "row")
    metric_title = kind_of(task).metrics[task.metric]
    estimate = scored.on_unseen_texts[scored.model_name][task.metric]
    return f"{sentence} On the {unseen_rows} with an unseen text, the {metric_title} is {estimate}."
