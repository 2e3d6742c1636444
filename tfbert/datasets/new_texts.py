"""New texts for a teacher to label, made by splicing, cropping and dropping words.

They need not make sense. They show the student how the teacher behaves between the real ones.
"""

import random
import re
from collections.abc import Sequence

from tfbert.tables.cells import Words, joined
from tfbert.tasks import Task, Texts
from tfbert.text.sentences import sentences
from tfbert.text.wordpiece import CJK

_WORD = re.compile(rf"(?:[{CJK}\u3040-\u30ff]|[^\s{CJK}\u3040-\u30ff]+)\s*")
_DROPPED = 0.1  # of the words
# A teacher's time goes by the token, so the parts of a long text give more labels than the whole.
_LONG_WORDS, _MOST_SENTENCES = 48, 2


def new_texts(task: Task, real: Texts, count: int, seed: str, keeps_long: bool) -> list[list[str]]:
    """So many texts or pairs. With `keeps_long`, long ones are not cut down to a few sentences."""
    rng = random.Random(seed)

    def words(column: int, row: int) -> list[str]:
        text = real[column][row]
        if isinstance(text, Words):
            return [f"{text[start:end]} " for start, end in text.offsets]
        found = _WORD.findall(f"{text} ")
        return found if keeps_long or len(found) <= _LONG_WORDS else _excerpt(text, rng)

    def changed(column: int, row: int) -> str:
        own, choice = words(column, row), rng.random()
        # Two texts that both change have nothing in common any more, and such pairs teach little.
        if real[1:] and rng.random() < 0.5:
            pass
        elif choice < 0.25:
            own = _cropped(own, rng)
        elif choice < 0.5 and task.symmetric:
            own = _spliced(own, words(1 - column, row), rng)
        elif choice < 0.85:
            own = _spliced(own, words(column, rng.randrange(len(real[0]))), rng)
        kept = [word for word in own if rng.random() >= _DROPPED] or own
        if isinstance(real[column][row], Words):
            return joined([word.strip() for word in kept])
        return "".join(kept).strip()

    rows = [rng.randrange(len(real[0])) for _ in range(count)]
    return [[changed(column, row) for row in rows] for column in range(len(real))]


def _excerpt(text: str, rng: random.Random) -> list[str]:
    parts = sentences(text)
    first = rng.randrange(len(parts))
    words = _WORD.findall(" ".join([*parts[first : first + rng.randint(1, _MOST_SENTENCES)], ""]))
    start = rng.randint(0, max(len(words) - _LONG_WORDS, 0))
    return words[start : start + _LONG_WORDS]


def _cropped(words: Sequence[str], rng: random.Random) -> list[str]:
    size = rng.randint(-(-len(words) // 3), len(words))
    start = rng.randint(0, len(words) - size)
    return list(words[start : start + size])


def _spliced(first: Sequence[str], second: Sequence[str], rng: random.Random) -> list[str]:
    """The start of the one and the end of the other."""
    end = rng.randint(min(len(first), 1), len(first))
    start = rng.randint(0, max(len(second) - 1, 0))
    return [*first[:end], *second[start:]]
