"""F1 and exact match of answers, as SQuAD's script computes them.

In a script without spaces, each character counts as a word, as in MLQA's script.
"""

import re
import string
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tfbert.runtime.words import UNSPACED

_CJK_PUNCTUATION = "\u3001-\u3003\u3008-\u301f\u30fb\uff01-\uff0f\uff1a-\uff20"
_PUNCTUATION = re.compile(f"[{re.escape(string.punctuation)}{_CJK_PUNCTUATION}]")
_ARTICLE = re.compile(r"\b(an?|the)\b")
_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")


class AnswerScores(NamedTuple):
    """The scores of one predicted answer, each from 0 to 1."""

    f1: float
    exact_match: float


def score_answer(answers: Iterable[str], prediction: str) -> AnswerScores:
    """Scores a prediction against whichever of the true answers suits it best.

    A question without an answer has the empty string as its true answer.
    """
    predicted_words = _normalize_answer(prediction)
    true_answers = [words for words in map(_normalize_answer, answers) if words]
    if not true_answers:
        true_answers = [[]]
    f1 = max(_compute_word_f1(true_words, predicted_words) for true_words in true_answers)
    return AnswerScores(f1, exact_match=float(predicted_words in true_answers))


def score_answers(labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Returns F1 and exact match for each question, of shape [questions, 2]."""
    pairs = zip(labels, predictions, strict=True)
    return np.array([score_answer(label["text"], prediction) for label, prediction in pairs])


def count_answer_words(labels: np.ndarray) -> np.ndarray:
    """Returns the number of words in each question's first answer, or 0 if it has no answer."""
    counts = []
    for label in labels:
        answer = label["text"][0] if len(label["text"]) else ""
        counts.append(len(_WORD.findall(answer)))
    return np.array(counts)


def _normalize_answer(text: str) -> list[str]:
    """Returns the words in lower case, without punctuation and articles."""
    text = _PUNCTUATION.sub("", text.lower())
    text = _ARTICLE.sub(" ", text)
    return _WORD.findall(text)


def _compute_word_f1(true_words: list[str], predicted_words: list[str]) -> float:
    if not true_words and not predicted_words:
        return 1.0
    overlap = (Counter(true_words) & Counter(predicted_words)).total()
    return 2 * overlap / (len(true_words) + len(predicted_words))
