"""Answers from the words that a question and its passage share."""

import math
import re
from collections import Counter

import numpy as np

from tfbert.tables.arrays import objects
from tfbert.tasks import Task, Texts
from tfbert.text.sentences import sentences

_WORD = re.compile(r"\w+")
_NEARNESS = 8  # words, over which a shared word's pull falls to 1/e


def constant_baseline(labels: np.ndarray, count: int) -> dict[str, np.ndarray]:
    return {"No answer": objects([""] * count)}


def learned_baselines(
    task: Task, train: Texts, labels: np.ndarray, unseen: Texts, dev: np.ndarray
) -> dict[str, np.ndarray]:
    known = [each for passage in set(train[1]) for each in sentences(passage)]
    counts = Counter(word for each in known for word in set(_WORD.findall(each.lower())))
    sizes = [len(_WORD.findall(label["text"][0])) for label in labels if len(label["text"])]
    size = max(1, math.ceil(np.median(sizes or [1])))

    def rarity(word: str) -> float:
        return math.log((len(known) + 2) / (counts[word] + 1))

    def answer(question: str, passage: str) -> str:
        """In the sentence most like the question: the rarest new words near the shared ones."""
        asked = set(_WORD.findall(question.lower()))
        sentence = max(
            sentences(passage) or [""],
            key=lambda each: math.fsum(map(rarity, asked & set(_WORD.findall(each.lower())))),
        )
        if not (words := list(_WORD.finditer(sentence))):
            return ""
        weights = np.array([rarity(word[0].lower()) for word in words])
        is_asked, places = np.array([w[0].lower() in asked for w in words]), np.arange(len(words))
        pull = np.exp(-abs(places[:, None] - places[is_asked]) / _NEARNESS) @ weights[is_asked]
        run = np.ones(min(size, len(words)))
        first = int(np.convolve(weights * ~is_asked * (1 + pull), run, "valid").argmax())
        return sentence[words[first].start() : words[first + len(run) - 1].end()]

    return {"Word overlap": objects(map(answer, *unseen))}
