"""The page of a pretraining run."""

from collections.abc import Sequence

from tfbert.models.run.description import Run
from tfbert.models.run.results import Results
from tfbert.reports.pages.run import plot_run_curves, write_run_page
from tfbert.reports.pretraining import PretrainingScores, judge_pretraining


def write_pretraining_page(
    run: Run, results: Results, split_scores: Sequence[PretrainingScores]
) -> None:
    """Writes the run's report.html, with each head's scores and curves."""
    heads = ("mlm", "nsp") if run.model.nsp else ("mlm",)
    curves_by_head = {}
    for head in heads:
        titles = {f"{head}/loss": "loss", f"{head}/accuracy": "accuracy"}
        curves_by_head[head] = plot_run_curves(results, titles)
    verdict = judge_pretraining(split_scores)
    fields = {
        "verdict": verdict.sentence,
        "standing": verdict.standing,
        "split_scores": split_scores,
        "curves_by_head": curves_by_head,
    }
    write_run_page(run, results, "pretraining", fields)
