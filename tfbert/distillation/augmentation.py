"""Data augmentation: makes more texts by cropping and splicing real ones, and dropping words.

They need not make sense. They show the student how the teacher behaves between the real texts.
Stored labels continue a seeded stream, so the order of the random draws must never change.
"""

import math
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass

from tfbert.runtime.sentences import split_sentences
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts
from tfbert.runtime.words import CJK, Words, join_words

# A word with the space after it. Each Chinese character and each kana counts as a word.
_WORD = re.compile(rf"(?:[{CJK}\u3040-\u30ff]|[^\s{CJK}\u3040-\u30ff]+)\s*")

# One draw between 0 and 1 chooses a text's change. Above the last limit, it only loses words.
_CROP_BELOW = 0.25
_SPLICE_WITH_PARTNER_BELOW = 0.5  # only in a symmetric pair
_SPLICE_BELOW = 0.85
# Two texts that both change have nothing in common any more, and such pairs teach little.
_KEEP_PAIRED_TEXT_PROBABILITY = 0.5
_WORD_DROPOUT = 0.1

# A teacher's time goes by the token, so the parts of a long text give more labels than the whole.
_MAX_EXCERPT_WORDS = 48
_MAX_EXCERPT_SENTENCES = 2


def augment_texts(
    task: Task, real: Texts, *, count: int, seed: str, keeps_long_texts: bool
) -> list[list[str]]:
    """Returns `count` new rows, with the columns of the real ones.

    Unless `keeps_long_texts`, a long text is first cut down to a few of its sentences.
    """
    rng = random.Random(seed)
    augmenter = _Augmenter(
        real=real, rng=rng, is_symmetric=task.symmetric, keeps_long_texts=keeps_long_texts
    )
    rows = [rng.randrange(len(real[0])) for _ in range(count)]
    columns = []
    for column in range(len(real)):
        columns.append([augmenter.change_text(column, row) for row in rows])
    return columns


@dataclass(frozen=True, kw_only=True)
class _Augmenter:
    real: Texts
    rng: random.Random
    is_symmetric: bool
    keeps_long_texts: bool

    def change_text(self, column: int, row: int) -> str:
        """Returns a new text that starts from one of the real ones."""
        words = self._crop_or_splice(column, row)
        kept_words = [word for word in words if self.rng.random() >= _WORD_DROPOUT]
        if not kept_words:
            kept_words = words
        if isinstance(self.real[column][row], Words):
            return join_words([word.strip() for word in kept_words])
        return "".join(kept_words).strip()

    def _crop_or_splice(self, column: int, row: int) -> list[str]:
        words = self._take_words(column, row)
        draw = self.rng.random()
        has_several_columns = len(self.real) > 1
        if has_several_columns and self.rng.random() < _KEEP_PAIRED_TEXT_PROBABILITY:
            return words
        if draw < _CROP_BELOW:
            return _crop(words, self.rng)
        if draw < _SPLICE_WITH_PARTNER_BELOW and self.is_symmetric:
            return _splice(words, self._take_words(1 - column, row), self.rng)
        if draw < _SPLICE_BELOW:
            other_row = self.rng.randrange(len(self.real[0]))
            return _splice(words, self._take_words(column, other_row), self.rng)
        return words

    def _take_words(self, column: int, row: int) -> list[str]:
        """Returns the words of a real text or of an excerpt, each with the space after it."""
        text = self.real[column][row]
        if isinstance(text, Words):  # the user has divided it into words
            return [f"{text[start:end]} " for start, end in text.offsets]
        words = _WORD.findall(f"{text} ")
        if self.keeps_long_texts or len(words) <= _MAX_EXCERPT_WORDS:
            return words
        return _take_excerpt(text, self.rng)


def _take_excerpt(text: str, rng: random.Random) -> list[str]:
    """Returns the words of a few neighbouring sentences, from anywhere in the text."""
    sentences = split_sentences(text)
    first = rng.randrange(len(sentences))
    count = rng.randint(1, _MAX_EXCERPT_SENTENCES)
    words = _WORD.findall(" ".join(sentences[first : first + count]) + " ")
    start = rng.randint(0, max(len(words) - _MAX_EXCERPT_WORDS, 0))
    return words[start : start + _MAX_EXCERPT_WORDS]


def _crop(words: Sequence[str], rng: random.Random) -> list[str]:
    """Returns a stretch of at least a third of the words."""
    size = rng.randint(math.ceil(len(words) / 3), len(words))
    start = rng.randint(0, len(words) - size)
    return list(words[start : start + size])


def _splice(first: Sequence[str], second: Sequence[str], rng: random.Random) -> list[str]:
    """Returns the start of the first text, followed by the end of the second."""
    end = rng.randint(min(len(first), 1), len(first))
    start = rng.randint(0, max(len(second) - 1, 0))
    return [*first[:end], *second[start:]]
