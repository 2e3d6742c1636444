"""Between a question's answer and its windows, as in run_squad.py.

A record's target is the place of the answer's first and last token, or twice that of [CLS], and
then whether the question has no answer at all.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special

from tfbert.kinds import marks
from tfbert.kinds.span import decoding
from tfbert.tables.arrays import objects
from tfbert.tasks import Task, Texts
from tfbert.text.tokenizer import Tokenizer
from tfbert.text.windows import Windows
from tfbert.text.wordpiece import CJK

# The original's words, except that it takes a whole Chinese passage for one.
_WORD = re.compile(f"[{CJK}]|[^ \t\r\n\u202f{CJK}]+")


def as_labelled(texts: Texts, labels: np.ndarray) -> Texts:
    return texts


def covering(offsets: np.ndarray, start: int, end: int) -> tuple[int, int]:
    """The first and the last token that have any of these characters."""
    first = np.searchsorted(offsets[:, 1], start, side="right")
    return int(first), int(np.searchsorted(offsets[:, 0], end)) - 1


def targets(
    task: Task, tokenizer: Tokenizer, text: str, windows: Windows, label: Any
) -> np.ndarray:
    """Training takes the first answer: its own tokens, if its words have them, or all of those."""
    result = np.zeros((len(windows.tokens), 3), np.int32)
    if not len(label["text"]):
        result[:, 2] = 1
        return result
    answer, start = label["text"][0], label["answer_start"][0]
    words = [w for w in _WORD.finditer(text) if w.end() > start and w.start() < start + len(answer)]
    first, last = covering(windows.offsets, words[0].start(), words[-1].end())
    if not tokenizer.vocabulary.rules:  # there, a text's tokens depend on what stands before it
        first, last = covering(windows.offsets, start, start + len(answer))
    ids = tokenizer([answer]).ids if tokenizer.vocabulary.rules else ()
    for n in range(first, last + 2 - len(ids)) if len(ids) else ():
        if np.array_equal(windows.ids[n : n + len(ids)], ids):
            first, last = n, n + len(ids) - 1
            break
    if first <= last:
        found = windows.tokens[:, :, None] == [first, last]
        result[:, :2] = found.argmax(axis=1) * found.any(axis=1).all(axis=1, keepdims=True)
    return result


def unreachable(label: Any, targets: np.ndarray) -> str:
    if targets.any():
        return ""
    return "no window holds the whole answer. Lower --doc_stride, or raise --max_seq_length"


def count(targets: np.ndarray) -> int:
    return len(targets)


def probe(vectors: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A frozen encoder does not match a passage to its question, so there is nothing to fit."""
    return vectors[:0, 0], targets[:0]


merge = decoding.merge


def consensus(text: str, answers: Sequence[tuple[Task, Any]]) -> dict[str, Any]:
    """Of the answers that the teachers give, that with the highest mean probability."""
    chances = Counter[str]()
    for task, output in answers:
        chances.update({e["text"]: e["probability"] for e in decoding.n_best(task, output)})
    given = (decoding.chosen(task, output) or {"text": ""} for task, output in answers)
    best = max(given, key=lambda each: chances[each["text"]])
    found = [best] if best["text"] else []
    return {"text": [e["text"] for e in found], "answer_start": [e["start"] for e in found]}


def as_examples(
    task: Task, targets: np.ndarray, outputs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each place is a word of six digits, so the scores compare places."""
    width, length = 7, outputs.shape[1]
    text, starts = "".join(f"{n:06} " for n in range(length)), width * np.arange(length)
    offsets = np.c_[starts, starts + width - 1].ravel()

    def spelled(first: int, last: int) -> list[str]:
        return [text[first * width : last * width + width - 1]] if 0 < first <= last else []

    def output(logits: np.ndarray) -> dict[str, Any]:
        logs = special.log_softmax(logits, axis=0)
        return {
            "best": [{"text": each, "score": np.inf} for each in spelled(*logits.argmax(axis=0))],
            "null_logits": logits[0],
            "offsets": offsets,
            "log_probabilities": np.r_[logs, logs[:1]].ravel(),
        }

    labels = ({"text": spelled(a, b), "answer_start": [a * width]} for a, b, _ in targets.tolist())
    return objects(labels), objects(map(output, outputs))


def marked(task: Task, texts: Sequence[str], label: Any, output: Any) -> list[marks.Marked]:
    shown = [marks.marked("question", texts[0], ())]
    true = list(zip(label["answer_start"], label["text"], strict=True))
    given = [(each["start"], each["text"]) for each in output["best"]]
    name, answers = ("true", true) if true else ("best", given)
    for start, answer in answers[:1]:
        shown.append(marks.marked("passage", texts[1], [(start, start + len(answer), name)], start))
    return shown


def signatures(task: Task, read: Callable[..., Any]) -> dict[str, Any]:
    from tfbert.kinds.span import graph  # only an export waits for TensorFlow

    return graph.signatures(task, read)
