"""Decodes question answering: from start and end logits to a part of the passage.

The rules are those of Google's run_squad.py. "No answer" is the span that starts and ends at [CLS].
"""

from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from .activations import log_softmax
from .arrays import make_object_array
from .decoder import Columns
from .layout import Array
from .task import Task
from .window_decoder import WindowDecoder
from .windows import Windows

Answer = dict[str, Any]  # its `text`, its `start` in characters, its `score` and its `start_logit`


class SpanCandidates(NamedTuple):
    """Every pair of a likely start and a likely end, in every window. The fields are flat."""

    scores: Array  # minus infinity for a pair that is no answer
    start_logits: Array
    first_tokens: Array  # by their index in the passage
    last_tokens: Array


class SpanDecoder(WindowDecoder):
    """Answers a question with a part of its passage or, if the task allows that, with none."""

    def merge_windows(self, task: Task, text: str, windows: Windows, outputs: np.ndarray) -> Any:
        """Returns the `best` distinct answers, the logits of no answer, and the tokens' scores.

        `log_probabilities` has a start and an end for each token, and last for no answer.
        """
        # No answer is scored in the window that most believes in an answer.
        null_window = outputs[:, 0].sum(axis=1).argmin()
        log_probabilities = log_softmax(outputs, axis=1)
        of_tokens = log_probabilities.reshape(-1, 2)[windows.homes]
        of_no_answer = log_probabilities[[null_window], 0]
        return {
            "best": _list_distinct_answers(task, text, windows, outputs),
            "null_logits": outputs[null_window, 0],
            "offsets": windows.offsets.ravel(),
            "log_probabilities": np.r_[of_tokens, of_no_answer].ravel(),
        }

    def decide(self, task: Task, outputs: np.ndarray) -> np.ndarray:
        """Returns the text of each example's answer, which is empty for no answer."""
        return make_object_array(choose_answer_text(task, output) for output in outputs)

    def decode_columns(self, task: Task, outputs: np.ndarray) -> Columns:
        """Returns each answer with its place and its probability. No answer is at -1."""
        answers = []
        probabilities = []
        for output in outputs:
            answer = choose_answer(task, output) or {"text": "", "start": -1}
            by_text = {entry["text"]: entry["probability"] for entry in list_n_best(task, output)}
            answers.append(answer)
            probabilities.append(by_text.get(answer["text"], 0.0))
        return {
            "prediction": [answer["text"] for answer in answers],
            "start": [answer["start"] for answer in answers],
            "end": [answer["start"] + len(answer["text"]) for answer in answers],
            "probability": probabilities,
        }


def score_span_candidates(
    task: Task, windows: Windows, outputs: Array, ops: Any = np
) -> SpanCandidates:
    """Pairs each window's `n_best_size` likeliest starts with its likeliest ends, and scores them.

    `outputs` has the shape (windows, max_seq_length, 2). `ops` is NumPy or `keras.ops`.
    """
    best_positions = ops.argsort(-outputs, axis=1)[:, : task.n_best_size]  # (windows, n, 2)
    best_logits = ops.take_along_axis(outputs, best_positions, axis=1)
    start_positions = best_positions[..., 0]
    first_tokens = ops.take_along_axis(windows.tokens, start_positions, axis=1)
    last_tokens = ops.take_along_axis(windows.tokens, best_positions[..., 1], axis=1)

    # An answer counts only in the window where its start has the most context. All is shifted by
    # one, so that the token -1, which is outside the passage, gets a home that matches no position.
    window_count, length = ops.shape(windows.tokens)
    flat_starts = ops.arange(window_count, dtype="int32")[:, None] * length + start_positions
    shifted_homes = ops.pad(windows.homes + 1, [(1, 0)])
    starts_at_home = ops.take(shifted_homes, first_tokens + 1) == flat_starts + 1

    # From here on, all broadcasts to (windows, starts, ends).
    first = first_tokens[:, :, None]
    last = last_tokens[:, None, :]
    start_logits = best_logits[:, :, None, 0]
    end_logits = best_logits[:, None, :, 1]
    is_short_enough = last - first < task.max_answer_length
    is_valid = starts_at_home[:, :, None] & (first <= last) & is_short_enough
    scores = ops.where(is_valid, start_logits + end_logits, -np.inf)
    # Adding zeros broadcasts, also to a shape that a graph does not know yet.
    return SpanCandidates(
        scores=ops.reshape(scores, [-1]),
        start_logits=ops.reshape(start_logits + 0 * end_logits, [-1]),
        first_tokens=ops.reshape(first + 0 * last, [-1]),
        last_tokens=ops.reshape(last + 0 * first, [-1]),
    )


def compute_null_gap(output: Any) -> float:
    """Returns by how much the score of no answer beats that of an example's best answer."""
    best_score = output["best"][0]["score"] if len(output["best"]) else -np.inf
    return float(sum(output["null_logits"]) - best_score)


def choose_answer(task: Task, output: Any) -> Answer | None:
    """Returns an example's best answer, or None if the model predicts that it has none."""
    if not len(output["best"]):
        return None
    prefers_no_answer = compute_null_gap(output) > (task.null_score_diff_threshold or 0)
    if task.version_2_with_negative and prefers_no_answer:
        return None
    return output["best"][0]


def choose_answer_text(task: Task, output: Any) -> str:
    """Returns the text of an example's answer, which is empty for no answer."""
    answer = choose_answer(task, output)
    return answer["text"] if answer else ""


def list_n_best(task: Task, output: Any) -> list[dict[str, Any]]:
    """Returns an example's entries of nbest_predictions.json.

    The probabilities are among these answers alone.
    """
    answers = list(output["best"])
    if task.version_2_with_negative or not answers:
        start_logit, end_logit = map(float, output["null_logits"])
        no_answer = {"text": "", "score": start_logit + end_logit, "start_logit": start_logit}
        ranked = sorted([*answers, no_answer], key=itemgetter("score"), reverse=True)
        answers = ranked[: task.n_best_size]
        if no_answer not in answers:
            answers.append(no_answer)

    scores = np.array([answer["score"] for answer in answers])
    probabilities = np.exp(log_softmax(scores, axis=0)).tolist()
    return [
        {
            "text": answer["text"],
            "probability": probability,
            "start_logit": answer["start_logit"],
            "end_logit": answer["score"] - answer["start_logit"],
        }
        for answer, probability in zip(answers, probabilities, strict=True)
    ]


def _list_distinct_answers(
    task: Task, passage: str, windows: Windows, outputs: np.ndarray
) -> list[Answer]:
    """Returns up to `n_best_size` answers with different texts, the best first."""
    candidates = score_span_candidates(task, windows, outputs)
    valid_count = np.isfinite(candidates.scores).sum()
    best_first = np.argsort(-candidates.scores, kind="stable")[:valid_count]

    answers: dict[str, Answer] = {}
    for index in best_first:
        start = int(windows.offsets[candidates.first_tokens[index], 0])
        end = int(windows.offsets[candidates.last_tokens[index], 1])
        span = passage[start:end]
        text = span.strip()  # a token may hold spaces, or be only a space
        if text and text not in answers:
            leading_spaces = len(span) - len(span.lstrip())
            answers[text] = {
                "text": text,
                "start": start + leading_spaces,
                "score": float(candidates.scores[index]),
                "start_logit": float(candidates.start_logits[index]),
            }
        if len(answers) == task.n_best_size:
            break
    return list(answers.values())
