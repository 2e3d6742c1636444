"""The report of a fine-tuning run, made from its folder."""

from typing import Any

import numpy as np

from tfbert.console import say
from tfbert.datasets.examples import texts_of
from tfbert.files import read_json, write_json
from tfbert.kinds import kind_of
from tfbert.reports import plots
from tfbert.reports.baselines import stored_baselines, wants_baselines
from tfbert.reports.details import details
from tfbert.reports.findings import Findings, SplitResult, assess, verdict
from tfbert.reports.page import write_page
from tfbert.reports.summary import summary
from tfbert.runs.folder import DETAILS_FILE, METRICS_FILE, Run
from tfbert.runs.results import Results
from tfbert.tasks import Task

_MISTAKES_SHOWN = 10
_TERM_TITLES = {"loss_weight": "Learned weight, 1 / (2 s²)", "smart": "SMART's term, unweighted"}


def write_report(run: Run, results: Results) -> None:
    """The summary is printed first, so that a failure to draw the page does not lose it."""
    metrics = read_json(run.folder / METRICS_FILE)
    findings = [
        assess(t, results.outputs[t.name], stored_baselines(run, t), wants_baselines(run))
        for t in run.tasks
    ]
    say(text := summary(findings, metrics, results.kept))
    write_json(run.folder / DETAILS_FILE, details(results, findings, text))

    combined = {"overall": "Overall score"} if len(findings) > 1 else {}
    if terms := _terms(run, results):
        combined |= {"loss": "The loss that is minimised"}
    fields = {
        "metrics": metrics,
        "sections": [_section(each, results) for each in findings],
        "combined_curves": combined
        and plots.curves(results.history, combined, results.kept.step, terms),
    }
    write_page("finetuning", run, results, fields)


def mistakes(task: Task, scored: SplitResult) -> dict[str, dict[str, Any]]:
    """The worst of each list that suits the task, by its title. Copies of a text count once."""
    kind, lists = kind_of(task), {}
    for title, badness in kind.mistakes(task, scored.labels, scored.outputs).items():
        ranked = scored.rows.iloc[np.argsort(-badness, kind="stable")[: np.count_nonzero(badness)]]
        rows = ranked.drop_duplicates("group").head(_MISTAKES_SHOWN)
        shown = kind.show(task, scored.labels[rows.index], scored.outputs[rows.index])
        texts = list(zip(*texts_of(rows), strict=True))
        lists[title] = {"row": list(map(str, rows["row"])), **shown, "text": texts}
    return lists


def _terms(run: Run, results: Results) -> dict[str, str]:
    """The titles of the curves that the loss has beside the tasks' scores, by their tags' ends."""
    scores = {"loss", *(name for task in run.tasks for name in kind_of(task).METRICS)}
    tags = sorted({tag for point in results.history for tag in point.values if "/" in tag})
    names = (tag.partition("/")[2] for tag in tags)
    return {name: _TERM_TITLES.get(name, name) for name in names if name not in scores}


def _section(findings: Findings, results: Results) -> dict[str, Any]:
    task, scored, kind = findings.task, findings.headline, kind_of(findings.task)
    titles = {f"{task.name}/{m}": title for m, title in {"loss": "loss", **kind.METRICS}.items()}
    section = {
        "task": task,
        "kind": kind,
        "findings": findings,
        "verdict": verdict(findings),
        "curves": plots.curves(results.history, titles, results.kept.step),
        "histogram": plots.labels(task, findings.labels),
    }
    if scored is None:
        return section
    return section | {
        "answers": plots.answers(task, scored.labels, scored.outputs),
        "breakdown": kind.breakdown(task, scored.labels, scored.outputs),
        "mistakes": mistakes(task, scored),
    }
