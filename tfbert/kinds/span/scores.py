"""SQuAD's exact match and F1."""

import re
import string
from collections import Counter
from collections.abc import Iterable

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def _words(text: str) -> list[str]:
    return re.sub(r"\b(an?|the)\b", " ", text.lower().translate(_NO_PUNCTUATION)).split()


def answer_scores(answers: Iterable[str], prediction: str) -> tuple[float, float]:
    """F1 and exact match, each against the answer that suits best. No answer is the empty one."""
    given, known = _words(prediction), [words for words in map(_words, answers) if words] or [[]]

    def f1(words: list[str]) -> float:
        shared = (Counter(words) & Counter(given)).total()
        return 2 * shared / (len(words) + len(given)) if words or given else 1.0

    return max(map(f1, known)), float(given in known)
