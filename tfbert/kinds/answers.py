"""What `predict` gives: a kind's own columns, and any that rank the answers or abstain."""

import numpy as np

from tfbert.errors import TfbertError
from tfbert.kinds import kind_of
from tfbert.kinds.decoding import Columns, chances_of
from tfbert.tasks import Task


def answers(
    task: Task, outputs: np.ndarray, top_k: int | None = None, min_confidence: float | None = None
) -> Columns:
    kind = kind_of(task)
    columns = kind.answers(task, outputs)
    if top_k is not None:
        if kind.ranked is None:
            raise TfbertError(f"The task {task.name} gives no probabilities, so drop --top_k.")
        for rank, (names, chances) in enumerate(kind.ranked(task, outputs, top_k), 1):
            columns |= {f"top_{rank}": names, f"top_{rank}_probability": chances}
    if min_confidence is not None:
        if kind.probabilities is None:
            lacks = "has thresholds of its own" if kind.ranked else "gives no probabilities"
            raise TfbertError(f"The task {task.name} {lacks}, so drop --min_confidence.")
        confidence = chances_of(kind.decide(task, outputs), kind.probabilities(outputs))
        abstained = (confidence < min_confidence).tolist()
        given = zip(columns["prediction"], abstained, strict=True)
        columns["prediction"] = [None if unsure else answer for answer, unsure in given]
        columns |= {"confidence": confidence.tolist(), "abstained": abstained}
    return columns
