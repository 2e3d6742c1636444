"""The report of a fine-tuning run, made from its folder."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tfbert.console import say
from tfbert.datasets.examples import texts_of
from tfbert.files import read_json, write_json
from tfbert.kinds import kind_of
from tfbert.kinds.confidence import by_threshold
from tfbert.reports import plots
from tfbert.reports.advice import advise
from tfbert.reports.baselines import stored_baselines, wants_baselines
from tfbert.reports.details import details
from tfbert.reports.findings import Findings, SplitResult, assess, confidence_of, verdict
from tfbert.reports.page import write_page
from tfbert.reports.student import student_section, student_summary
from tfbert.reports.summary import calibration, summary
from tfbert.runs.comparison import read_comparison
from tfbert.runs.folder import DETAILS_FILE, METRICS_FILE, SUSPECTS, Run
from tfbert.runs.results import Results
from tfbert.tables.arrays import as_array
from tfbert.tasks import Task

_MISTAKES_SHOWN, _SUSPECTS_A_SPLIT = 10, 6
_TERM_TITLES = {"loss_weight": "Learned weight, 1 / (2 s²)", "smart": "SMART's term, unweighted"}


def write_report(run: Run, results: Results) -> None:
    """The summary is printed first, so that a failure to draw the page does not lose it."""
    metrics = read_json(run.folder / METRICS_FILE)
    findings = [
        assess(t, results.outputs[t.name], stored_baselines(run, t), wants_baselines(run))
        for t in run.tasks
    ]
    advice = advise(run, results, findings)
    say(text := summary(findings, metrics, results.kept, advice))
    if comparison := read_comparison(run):
        say(student_summary(comparison, findings))
    write_json(run.folder / DETAILS_FILE, details(results, findings, text))

    combined = {"overall": "Overall score"} if len(findings) > 1 else {}
    if terms := _terms(run, results):
        combined |= {"loss": "The loss that is minimised"}
    fields = {
        "metrics": metrics,
        "advice": advice,
        "baselines": list(dict.fromkeys(kind_of(task).BASELINES for task in run.tasks)),
        "sections": [
            _section(each, results) | {"student": comparison and student_section(comparison, each)}
            for each in findings
        ],
        "leaks": comparison.leaks if comparison else (),
        "combined_curves": _has_steps(results)
        and combined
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
        texts: list[Sequence[Any]] = list(zip(*texts_of(rows), strict=True))
        if kind.windowing:
            own = scored.labels[rows.index], scored.outputs[rows.index]
            texts = list(map(partial(kind.windowing.marked, task), texts, *own))
        lists[title] = {"row": list(map(str, rows["row"])), **shown, "text": texts}
    return lists


def suspects(findings: Findings, train: pd.DataFrame | None) -> dict[str, Any]:
    """The labels that the model disputes the most, in each split."""
    task, kind = findings.task, kind_of(findings.task)
    parts = {} if train is None else {"train": train}
    rows = pd.concat(parts | {each.split: each.rows for each in findings.scored}, names=["split"])
    rows = rows.assign(doubt=kind.doubts(as_array(rows["label"]), as_array(rows["output"])))
    rows = rows[rows["doubt"] > 0].sort_values("doubt", ascending=False, kind="stable")
    # Training has pulled the model towards the train labels, so those compete only with each other.
    rows = rows.drop_duplicates("group").groupby("split", sort=False).head(_SUSPECTS_A_SPLIT)
    if rows.empty:
        return {"row": []}
    rows = rows.reset_index("split").sort_values("split", ascending=False, kind="stable")
    shown = kind.show(task, as_array(rows["label"]), as_array(rows["output"]))
    texts = list(zip(*texts_of(rows), strict=True))
    return {
        "row": list(map(str, rows["row"])),
        "split": list(rows["split"]),
        **shown,
        "text": texts,
    }


def _terms(run: Run, results: Results) -> dict[str, str]:
    """The titles of the curves that the loss has beside the tasks' scores, by their tags' ends."""
    scores = {"loss", *(name for task in run.tasks for name in kind_of(task).METRICS)}
    tags = sorted({tag for point in results.history for tag in point.values if "/" in tag})
    names = (tag.partition("/")[2] for tag in tags)
    return {name: _TERM_TITLES.get(name, name) for name in names if name not in scores}


def _has_steps(results: Results) -> bool:
    return any(point.step for point in results.history)


def _section(findings: Findings, results: Results) -> dict[str, Any]:
    task, scored, kind = findings.task, findings.headline, kind_of(findings.task)
    titles = {f"{task.name}/{m}": title for m, title in {"loss": "loss", **kind.METRICS}.items()}
    section = {
        "task": task,
        "kind": kind,
        "findings": findings,
        "verdict": verdict(findings),
        "curves": _has_steps(results) and plots.curves(results.history, titles, results.kept.step),
        "histogram": len(findings.labels["train"]) and plots.labels(task, findings.labels),
    }
    if scored is None:
        return section
    if sure := confidence_of(task, scored):
        section["confidence"] = {
            "words": calibration(*sure),
            "image": plots.confidence(*sure),
            "table": by_threshold(*sure),
        }
        train = results.outputs[task.name].get(SUSPECTS)
        section["suspects"] = suspects(findings, train)
        section["train_checked"] = 0 if train is None else train.attrs["checked"]
    return section | {
        "answers": plots.answers(task, scored.labels, scored.outputs),
        "breakdown": kind.breakdown(task, scored.labels, scored.outputs),
        "mistakes": mistakes(task, scored),
    }
