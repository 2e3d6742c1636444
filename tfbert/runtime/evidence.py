"""The words that weigh most for an answer, which are found by deleting them."""

import re
import string
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain, pairwise

import numpy as np

from .config import Texts
from .tokenizer import CJK

_MARKS = (
    re.escape(string.punctuation) + "\xa1\xab\xbb\xbf\u2010-\u2027\u3001-\u303f\uff01-\uff0f\uff1f"
)
_WORD = re.compile(rf"([{CJK}]|[^\s{_MARKS}{CJK}]+(?:['\u2019][a-zA-Z]+)*)")
_MOST_WORDS, _LEAST_SHARE = 5, 0.1  # of the strongest word's weight

# From changed texts, and the row that each comes from, to how much each has lost of its answer.
Losses = Callable[[Texts, np.ndarray], np.ndarray]


def words_in(row: Sequence[str]) -> list[str]:
    """Each once, in lower case."""
    return list(dict.fromkeys(_WORD.findall(" ".join(row).lower())))


def places_of(words: Collection[str], text: str) -> list[tuple[int, int]]:
    wanted = {word.lower() for word in words}
    return [found.span() for found in _WORD.finditer(text) if found[0].lower() in wanted]


def without_words(text: str, groups: Sequence[Collection[str]]) -> Iterator[str]:
    """The text without each of these groups of words in turn."""
    parts, places = _WORD.split(text), dict[str, list[int]]()
    for n in range(1, len(parts), 2):
        places.setdefault(parts[n].lower(), []).append(n)
    for group in groups:
        rest = list(parts)
        for n in chain.from_iterable(places.get(word.lower(), ()) for word in group):
            rest[n] = ""
        yield "".join(rest)


def evidence(losses: Losses, texts: Texts, width: int) -> list[list[str]]:
    """For each row, the words whose deletion costs its answer the most, the strongest first.

    A round tries `width` deletions. With more words than that, it deletes groups of neighbours,
    and the next round looks into those that cost the most.
    """
    left = {n: words for n, row in enumerate(zip(*texts, strict=True)) if (words := words_in(row))}
    found: list[list[str]] = [[] for _ in texts[0]]
    while left:
        groups = {n: _groups(words, width) for n, words in left.items()}
        sizes = list(map(len, groups.values()))
        changed = [[t for n in left for t in without_words(c[n], groups[n])] for c in texts]
        lost = np.split(losses(changed, np.repeat(list(left), sizes)), np.cumsum(sizes)[:-1])
        for (n, tried), costs in zip(groups.items(), lost, strict=True):
            order, words = np.argsort(-costs, kind="stable"), left.pop(n)
            ranked = [word for each in order for word in tried[each]]
            if len(words) > width:
                left[n] = ranked[: max(width, len(words) // 8)]
            else:
                strong = (costs > max(_LEAST_SHARE * costs.max(), 0)).sum()
                found[n] = ranked[: min(strong, _MOST_WORDS)]
    return list(map(_as_spelled, found, zip(*texts, strict=True)))


def _as_spelled(words: Sequence[str], row: Sequence[str]) -> list[str]:
    first = {word.lower(): word for word in reversed(_WORD.findall(" ".join(row)))}
    return [first.get(word, word) for word in words]


def _groups(words: Sequence[str], most: int) -> list[Sequence[str]]:
    ends = np.linspace(0, len(words), min(len(words), most) + 1).round().astype(int)
    return [words[start:end] for start, end in pairwise(ends)]
