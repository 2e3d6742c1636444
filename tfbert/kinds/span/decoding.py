"""From the logits of a passage's windows to its answer, as in run_squad.py."""

from operator import itemgetter
from typing import Any

import numpy as np

from tfbert.kinds.decoding import Columns, log_softmax
from tfbert.kinds.span.candidates import candidates
from tfbert.tables.arrays import objects
from tfbert.tasks import Task
from tfbert.text.windows import Windows


def merge(task: Task, text: str, windows: Windows, outputs: np.ndarray) -> dict[str, Any]:
    """The `best` answers, no two alike, the logits of none, and each token's log-probabilities."""
    found, best = candidates(task, windows, outputs), dict[str, dict[str, Any]]()
    for n in np.argsort(-found.scores, kind="stable")[: np.isfinite(found.scores).sum()]:
        start, end = int(windows.offsets[found.first[n], 0]), int(windows.offsets[found.last[n], 1])
        logits = {"score": float(found.scores[n]), "start_logit": float(found.start_logits[n])}
        if part := text[start:end].rstrip():  # a token may be only a space
            start, part = start + len(part) - len(part.lstrip()), part.lstrip()
            best.setdefault(part, {"text": part, "start": start, **logits})
        if len(best) == task.n_best_size:
            break
    surest = outputs[:, 0].sum(axis=1).argmin()  # the window that most believes in an answer
    logs = log_softmax(outputs, axis=1)
    return {
        "best": list(best.values()),
        "null_logits": outputs[surest, 0],
        "offsets": windows.offsets.ravel(),
        "log_probabilities": np.r_[logs.reshape(-1, 2)[windows.homes], logs[[surest], 0]].ravel(),
    }


def null_gap(task: Task, output: Any) -> float:
    """By how much no answer beats the best one."""
    best = output["best"][0]["score"] if len(output["best"]) else -np.inf
    return float(sum(output["null_logits"]) - best)


def chosen(task: Task, output: Any) -> dict[str, Any] | None:
    is_null = null_gap(task, output) > (task.null_score_diff_threshold or 0)
    has_none = not len(output["best"]) or (task.version_2_with_negative and is_null)
    return None if has_none else output["best"][0]


def answer(task: Task, output: Any) -> str:
    return (chosen(task, output) or {"text": ""})["text"]


def n_best(task: Task, output: Any) -> list[dict[str, Any]]:
    """As in nbest_predictions.json. The probabilities are among these answers alone."""
    entries = list(output["best"])
    if task.version_2_with_negative or not entries:
        start, end = map(float, output["null_logits"])
        null = {"text": "", "score": start + end, "start_logit": start}
        ranked = sorted([*entries, null], key=itemgetter("score"), reverse=True)
        entries = ranked[: task.n_best_size]
        entries += [] if null in entries else [null]
    chances = np.exp(log_softmax(np.array([each["score"] for each in entries]), 0)).tolist()
    return [
        {
            "text": each["text"],
            "probability": chance,
            "start_logit": each["start_logit"],
            "end_logit": each["score"] - each["start_logit"],
        }
        for each, chance in zip(entries, chances, strict=True)
    ]


def decide(task: Task, outputs: np.ndarray) -> np.ndarray:
    return objects(answer(task, each) for each in outputs)


def answers(task: Task, outputs: np.ndarray) -> Columns:
    given = [chosen(task, each) or {"text": "", "start": -1} for each in outputs]
    chances = [{e["text"]: e["probability"] for e in n_best(task, each)} for each in outputs]
    return {
        "prediction": [each["text"] for each in given],
        "start": [each["start"] for each in given],
        "end": [each["start"] + len(each["text"]) for each in given],
        "probability": [own.get(e["text"], 0.0) for e, own in zip(given, chances, strict=True)],
    }
