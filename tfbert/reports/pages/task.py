"""One task's section of a page, which a run's report and `evaluate` share.

An image is a data URI. A part that is None does not apply, and the template leaves it out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tfbert.kinds import kind_of
from tfbert.kinds.abstention import score_abstention
from tfbert.kinds.metric_sets import group_metric_titles
from tfbert.models.model import Model
from tfbert.models.run.comparison import TextCounts
from tfbert.models.run.results import ClassOverview, ClassWord, TrainSummary
from tfbert.reports import plots
from tfbert.reports.confidence import (
    collect_confidences,
    describe_abstention,
    describe_calibration,
    tabulate_thresholds,
)
from tfbert.reports.drawing import MAX_ANNOTATED_CLASSES
from tfbert.reports.findings import Findings, ScoredSplit
from tfbert.reports.label_errors import tabulate_label_errors
from tfbert.reports.mistakes import tabulate_mistakes
from tfbert.reports.task_types import view_of
from tfbert.reports.verdict import Standing, judge_task, state_verdict
from tfbert.runtime.decoder import Columns
from tfbert.runtime.errors import listing
from tfbert.runtime.task import Task

_MAX_WORD_CHARACTERS = 30


@dataclass(frozen=True)
class StudentSection:
    """What a student learned from and, if it has scores, how it compares with its teachers."""

    text_counts: TextCounts
    sentences: Sequence[str] = ()
    table: Columns | None = None
    image: str | None = None
    has_int8_teacher: bool = False


@dataclass(frozen=True, kw_only=True)
class ConfidenceSection:
    """How well a classifier is calibrated, and which labels it confidently disputes."""

    sentence: str
    abstention_sentence: str | None  # only for a model that has a threshold
    image: str
    thresholds: Columns
    label_errors: Columns | None
    checked_train_rows: int  # for label errors


@dataclass(frozen=True, kw_only=True)
class PredictionsSection:
    """A closer look at the predictions on the headline split."""

    image: str
    image_title: str
    score_tables: dict[str, Columns]  # by title, like the mistakes
    confidence: ConfidenceSection | None
    mistakes: dict[str, Columns]
    has_word_attribution: bool


@dataclass(frozen=True, kw_only=True)
class TaskSection:
    """All that a page shows of one task."""

    findings: Findings
    metric_groups: Sequence[Mapping[str, str]]  # the metrics' titles, for each table of scores
    verdict: list[str]
    standing: Standing | None
    hierarchy: str | None  # only for a task whose labels follow from a finer task's
    labels_image: str | None
    class_words: Columns | None
    zero_shot_overview: Columns | None
    predictions: PredictionsSection | None
    # Only a run's own page has these.
    curves: str | None = None
    student: StudentSection | None = None


def build_task_section(findings: Findings, summary: TrainSummary, model: Model) -> TaskSection:
    """Draws the task's plots and builds its tables. The model is run for word attribution."""
    task = findings.task
    overview = findings.overview
    has_labels = not overview and all(len(labels) for labels in findings.labels.values())
    predictions = None
    if findings.headline:
        predictions = _build_predictions_section(findings, findings.headline, summary, model)
    return TaskSection(
        findings=findings,
        metric_groups=group_metric_titles(
            task, [scored.model_scores for scored in findings.scored]
        ),
        verdict=state_verdict(findings),
        standing=judge_task(findings),
        hierarchy=_describe_hierarchy(task, model),
        labels_image=plots.plot_labels(task, findings.labels) if has_labels else None,
        class_words=_tabulate_class_words(summary.class_words) if summary.class_words else None,
        zero_shot_overview=_tabulate_overview(overview) if overview else None,
        predictions=predictions,
    )


def _describe_hierarchy(task: Task, model: Model) -> str | None:
    finer_names = [
        other.name
        for other in model.tasks
        if any(parent.task == task.name for parent in other.parents)
    ]
    if not finer_names:
        return None
    return (
        f"In train, the labels of {task.name} follow from those of {listing(finer_names)}, so the "
        "tasks are decided together, and never contradict each other."
    )


def _build_predictions_section(
    findings: Findings, scored: ScoredSplit, summary: TrainSummary, model: Model
) -> PredictionsSection:
    task = findings.task
    view = view_of(task)
    return PredictionsSection(
        image=plots.plot_predictions(task, scored.labels, scored.outputs),
        image_title=view.predictions_plot_title,
        score_tables=view.build_score_tables(scored.labels, scored.outputs),
        confidence=_build_confidence_section(findings, scored, summary),
        mistakes=tabulate_mistakes(task, scored, model),
        has_word_attribution=kind_of(task).is_sequence_level,
    )


def _build_confidence_section(
    findings: Findings, scored: ScoredSplit, summary: TrainSummary
) -> ConfidenceSection | None:
    confidences = collect_confidences(findings.task, scored)
    if confidences is None:
        return None
    train_errors = summary.label_errors
    min_confidence = findings.task.min_confidence
    abstention_sentence = None
    if min_confidence is not None:
        abstention_sentence = describe_abstention(score_abstention(confidences, min_confidence))
    return ConfidenceSection(
        abstention_sentence=abstention_sentence,
        sentence=describe_calibration(confidences),
        image=plots.plot_confidence(confidences, min_confidence),
        thresholds=tabulate_thresholds(confidences, min_confidence),
        label_errors=tabulate_label_errors(findings, train_errors),
        checked_train_rows=train_errors.checked_rows if train_errors else 0,
    )


def _tabulate_overview(overview: Mapping[str, ClassOverview]) -> Columns:
    names = sorted(overview, key=lambda name: -overview[name].size)
    sizes = [overview[name].size for name in names]
    total = sum(sizes)
    return {
        "class": names,
        "texts": [f"{size:,} ({size / total:.0%})" for size in sizes],
        "most confident": [overview[name].surest for name in names],
        "least confident": [overview[name].least_sure for name in names],
    }


def _tabulate_class_words(words_by_class: Mapping[str, list[ClassWord]]) -> Columns:
    first_words = {name: words[0] for name, words in words_by_class.items()}
    names = list(words_by_class)
    if len(names) > MAX_ANNOTATED_CLASSES:  # then the likeliest leaks come first
        names.sort(key=lambda name: first_words[name].other_share - first_words[name].class_share)

    word_cells = []
    share_cells = []
    for name in names:
        words = [entry.word[:_MAX_WORD_CHARACTERS] for entry in words_by_class[name]]
        word_cells.append(", ".join(words))
        first = first_words[name]
        share_cells.append(
            f"{first.class_share:.0%} of its rows, {first.other_share:.0%} of others"
        )
    return {"class": names, "words": word_cells, "the first occurs in": share_cells}
