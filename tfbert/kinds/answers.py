"""What `predict` gives: a kind's own columns, and any that rank the answers or abstain."""

import numpy as np

from tfbert.errors import TfbertError
from tfbert.kinds import kind_of
from tfbert.kinds.interface import Columns
from tfbert.tasks import Task


def answers(
    task: Task, outputs: np.ndarray, top_k: int | None = None, min_confidence: float | None = None
) -> Columns:
    kind = kind_of(task)
    columns = kind.answers(task, outputs)
    if top_k is None and min_confidence is None:
        return columns
    if kind.probabilities is None:
        flag = "--top_k" if top_k else "--min_confidence"
        raise TfbertError(f"The task {task.name} gives no probabilities, so drop {flag}.")
    chances = kind.probabilities(outputs)
    ranked = np.argsort(-outputs, axis=1, kind="stable")[:, : top_k or 0]
    for rank, ids in enumerate(ranked.T, 1):
        # As outputs that give this answer, so that it has the type of `prediction`.
        one_hot = (ids[:, None] == np.arange(outputs.shape[1])).astype(np.float32)
        columns[f"top_{rank}"] = kind.answers(task, one_hot)["prediction"]
        columns[f"top_{rank}_probability"] = chances[np.arange(len(ids)), ids].tolist()
    if min_confidence is not None:
        confidence = chances.max(axis=1)
        abstained = (confidence < min_confidence).tolist()
        given = zip(columns["prediction"], abstained, strict=True)
        columns["prediction"] = [None if unsure else answer for answer, unsure in given]
        columns |= {"confidence": confidence.tolist(), "abstained": abstained}
    return columns
