"""The answers that run_squad.py considers. `ops` is NumPy or `keras.ops`."""

from typing import Any, NamedTuple

import numpy as np

from tfbert_serving.tasks import Task
from tfbert_serving.text.features import Array
from tfbert_serving.text.windows import Windows


class Candidates(NamedTuple):
    """Every pair of a likely start and a likely end, in every window."""

    scores: Array  # minus infinity for a pair that is no answer
    start_logits: Array
    first: Array  # token of the passage
    last: Array


def candidates(task: Task, windows: Windows, outputs: Array, ops: Any = np) -> Candidates:
    """`outputs` has a start and an end logit for each place of each window."""
    best = ops.argsort(-outputs, axis=1)[:, : task.n_best_size]
    logits = ops.take_along_axis(outputs, best, axis=1)
    first, last = (ops.take_along_axis(windows.tokens, best[..., n], axis=1) for n in (0, 1))
    count, length = ops.shape(windows.tokens)
    places = ops.arange(count, dtype="int32")[:, None] * length + best[..., 0]
    # An answer counts only in the window where its start has the most context.
    is_home = ops.take(ops.pad(windows.homes + 1, [(1, 0)]), first + 1) == places + 1
    first, last = first[:, :, None], last[:, None, :]
    is_valid = is_home[:, :, None] & (first <= last) & (last - first < task.max_answer_length)
    starts, ends = logits[:, :, None, 0], logits[:, None, :, 1]
    scores = ops.where(is_valid, starts + ends, -np.inf)
    parts = scores, starts + 0 * ends, first + 0 * last, last + 0 * first
    return Candidates(*(ops.reshape(each, [-1]) for each in parts))
