"""A baseline for question answering, by the words that a sentence and a question share."""

import math
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from tfbert.runtime.sentences import split_sentences
from tfbert.runtime.words import UNSPACED

_WORD = re.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+")
_DECAY_WORDS = 8  # the distance at which a question word's pull has fallen to 1/e


class WordOverlapBaseline:
    """Answers with rare new words that stand near the question's words, in the likeliest sentence.

    From the train rows it learns each word's IDF, and the median length of an answer.
    """

    def __init__(self, passages: Sequence[str], labels: np.ndarray) -> None:
        self._sentence_count = 0
        self._sentences_with_word = Counter[str]()
        for passage in set(passages):
            for sentence in split_sentences(passage):
                self._sentence_count += 1
                self._sentences_with_word.update(_collect_words(sentence))

        answers = [label["text"][0] for label in labels if len(label["text"])]
        lengths = [len(_WORD.findall(answer)) for answer in answers]
        self._answer_length = max(1, math.ceil(np.median(lengths))) if lengths else 1

    def find_answer(self, question: str, passage: str) -> str:
        """Returns a few words of the passage, or the empty string if it has none."""
        question_words = _collect_words(question)

        def weigh_overlap(sentence: str) -> float:
            return math.fsum(map(self._compute_idf, question_words & _collect_words(sentence)))

        sentence = max(split_sentences(passage), key=weigh_overlap, default="")
        matches = list(_WORD.finditer(sentence))
        if not matches:
            return ""

        words = [match[0].lower() for match in matches]
        word_scores = self._score_words(words, question_words)
        length = min(self._answer_length, len(words))
        span_scores = np.convolve(word_scores, np.ones(length), "valid")
        first = int(span_scores.argmax())
        return sentence[matches[first].start() : matches[first + length - 1].end()]

    def _score_words(self, words: list[str], question_words: set[str]) -> np.ndarray:
        """Scores each word as a part of the answer. A word of the question gets 0."""
        idf = np.array([self._compute_idf(word) for word in words])
        is_in_question = np.array([word in question_words for word in words])
        positions = np.arange(len(words))
        distances = abs(positions[:, None] - positions[is_in_question])  # [words, question words]
        pull = np.exp(-distances / _DECAY_WORDS) @ idf[is_in_question]
        return np.where(is_in_question, 0, idf * (1 + pull))

    def _compute_idf(self, word: str) -> float:
        return math.log((self._sentence_count + 2) / (self._sentences_with_word[word] + 1))


def _collect_words(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))
