"""The gate of `evaluate --fail_if_worse`: no later run may be worse than the first."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any

from tfbert.io.gate_error import WorseRunError
from tfbert.models.model import Model
from tfbert.reports.evaluation.result import Evaluation
from tfbert.reports.verdict import MIN_TEXTS_TO_JUDGE, Standing
from tfbert.runtime.errors import TfbertError, counted
from tfbert.settings.inference import EvaluateSettings

GATE_KEY = "gate verdict"

_Evaluate = Callable[[EvaluateSettings], dict[str, Any]]


def raises_if_gate_fails(job: _Evaluate) -> _Evaluate:
    """Decorates `evaluate`, to raise only once its output is written, and uploaded if need be."""

    @wraps(job)
    def run_and_enforce(settings: EvaluateSettings) -> dict[str, Any]:
        result = job(settings)
        if settings.fail_if_worse and not result[GATE_KEY]["passed"]:
            reasons = " ".join(failure["message"] for failure in result[GATE_KEY]["failures"])
            raise WorseRunError(f"The gate failed. {reasons}", result)
        return result

    return run_and_enforce


def judge_gate(
    models: Sequence[Model], evaluations: Sequence[Evaluation], skipped: Mapping[str, str]
) -> dict[str, Any]:
    """Returns the gate's verdict. `skipped` has the reason for each task that was not scored.

    To pass, every task of the first run needs evidence. To fail, one task is enough.
    """
    failures = _list_lost_tasks(models, skipped)
    doubts = [
        f"The task {task.name} was skipped, because {skipped[task.name]}. "
        "Add its labels, or name another with --task."
        for task in models[0].tasks
        if task.name in skipped
    ]
    for evaluation in evaluations:
        doubt = _describe_lack_of_evidence(evaluation)
        if doubt:
            doubts.append(doubt)
        else:
            failures += _list_worse_runs(evaluation)

    if doubts and not failures:
        raise TfbertError(f"--fail_if_worse cannot judge these runs. {' '.join(doubts)}")
    return {"passed": not failures, "failures": failures}


def _list_lost_tasks(models: Sequence[Model], skipped: Mapping[str, str]) -> list[dict[str, str]]:
    first, *others = models
    failures = []
    for other in others:
        own_names = {task.name for task in other.tasks}
        for task in first.tasks:
            if task.name not in skipped or task.name in own_names:
                continue
            name = other.display_name
            message = f"{name} lacks the task {task.name}, which {first.display_name} has."
            failures.append(
                {"run": name, "task": task.name, "reason": "missing task", "message": message}
            )
    return failures


def _list_worse_runs(evaluation: Evaluation) -> list[dict[str, str]]:
    task_name = evaluation.task.name
    failures = []
    for comparison in evaluation.comparisons:
        if comparison.standing is not Standing.WORSE:
            continue
        message = (
            f"{comparison.name} is worse than {evaluation.models[0].name} on the task {task_name}: "
            f"its {evaluation.metric_title} differs by {comparison.gap:+}."
        )
        failures.append(
            {"run": comparison.name, "task": task_name, "reason": "worse", "message": message}
        )
    return failures


def _describe_lack_of_evidence(evaluation: Evaluation) -> str | None:
    """Says why no run could be found worse on these rows, however bad it is."""
    opening = f"For the task {evaluation.task.name},"
    # An evaluation keeps rows that were trained on only if there are no others.
    if any(model.mark_rows_of("train").any() for model in evaluation.models):
        return f"{opening} every row was trained on by one of the runs. Give --data new rows."
    texts = evaluation.models[0].scored.independent_texts
    if texts < MIN_TEXTS_TO_JUDGE:
        return (
            f"{opening} the table has {counted(texts, 'distinct text')} that no run has trained "
            f"on, and a comparison needs {MIN_TEXTS_TO_JUDGE}. Give --data more rows."
        )
    if not all(math.isfinite(each.gap.bounded.high) for each in evaluation.comparisons):
        return f"{opening} the {evaluation.metric_title} of a run is not a number."
    return None
