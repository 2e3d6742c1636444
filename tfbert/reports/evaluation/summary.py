"""What `evaluate` prints."""

from collections.abc import Sequence

from tfbert.io.console import format_table, say, warn, wrap_paragraph
from tfbert.reports.confidence import describe_abstention
from tfbert.reports.evaluation.comparison import tabulate_side_by_side
from tfbert.reports.evaluation.predictions import EvaluatedModel
from tfbert.reports.evaluation.result import Evaluation
from tfbert.reports.summary import format_score_tables
from tfbert.reports.verdict import state_verdict
from tfbert.runtime.decoder import Columns

_MAX_PRINTED_ROWS = 24


def print_task_heading(name: str) -> None:
    """Prints the heading of one among several tasks."""
    say(f"\n{name}\n{'-' * len(name)}")


def print_overview(sentences: Sequence[str]) -> None:
    """Prints what is said of all tasks together, with a line for each sentence."""
    say("\n" + "\n".join(map(wrap_paragraph, sentences)))


def print_scores(model: EvaluatedModel, rows_title: str) -> None:
    """Prints the scores of the model, of any members, and of the constant baseline."""
    say(model.task.about(f"on {rows_title}, with 95% confidence intervals:"))
    say(format_score_tables(model.task, model.scored.systems))


def print_evaluation(evaluation: Evaluation) -> None:
    """Prints which rows were scored, the verdicts, the slices, and then any warnings."""
    say(f"\n{wrap_paragraph(evaluation.description)}\n")
    if evaluation.comparisons:
        for side_by_side in tabulate_side_by_side(evaluation.models, evaluation.comparisons):
            say(_format_first_rows(side_by_side) + "\n")
        for comparison in evaluation.comparisons:
            say(wrap_paragraph(comparison.verdict))
    else:
        sentences = state_verdict(evaluation.models[0].findings)
        say(wrap_paragraph(" ".join(sentences)))

    for model in evaluation.models:
        scores = model.abstention
        if scores is not None:
            name = f"{model.name}: " if evaluation.comparisons else ""
            say("\n" + wrap_paragraph(name + describe_abstention(scores)))

    for slices in evaluation.slices:
        order = "" if slices.period_starts else ", the worst first"
        table = _format_first_rows(slices.tabulate(evaluation.metric_title))
        say(f"\nThe {evaluation.metric_title} by {slices.column}{order}:\n{table}")
    for message in evaluation.warnings:
        warn(message)


def _format_first_rows(table: Columns) -> str:
    rows = list(zip(*table.values(), strict=True))
    text = format_table([list(table), *rows[:_MAX_PRINTED_ROWS]])
    if len(rows) > _MAX_PRINTED_ROWS:
        text += f"\n  and {len(rows) - _MAX_PRINTED_ROWS:,} more, which --output_file holds"
    return text
