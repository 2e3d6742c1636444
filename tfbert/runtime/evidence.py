"""The words that weigh most for an answer, which are found by deleting them."""

import re
import string
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain, pairwise

import numpy as np

from .texts import Texts
from .words import UNSPACED

_MARKS = (
    re.escape(string.punctuation)
    + "\xa1\xab\xbb\xbf\u2010-\u2027"
    + "\u3001-\u3004\u3006-\u303f\u30fb\uff01-\uff0f\uff1a\uff1b\uff1f\uff61-\uff65"  # East Asian
    + "\u0f0b-\u0f0e\u104a\u104b\u17d4\u17d5"  # Tibetan, Burmese and Khmer
)
# The vowel signs and tone marks of the scripts from Thai to Khmer, and the voicing marks of kana.
_COMBINING = "\u3099\u309a\uff9e\uff9f" + "".join(
    character
    for character in map(chr, range(0x0E00, 0x1800))
    if unicodedata.category(character).startswith("M")
)
# Only a dictionary could find the words of a script without spaces, so each character is one.
_CHARACTER = re.compile(rf"(?![{_MARKS}])[{UNSPACED}][{_COMBINING}]*")
_WORD = re.compile(rf"({_CHARACTER.pattern}|[^\s{_MARKS}{UNSPACED}]+(?:['\u2019][a-zA-Z]+)*)")
_MOST_WORDS, _LEAST_SHARE = 5, 0.1  # of the strongest word's weight

# From changed texts, and the row that each comes from, to how much each has lost of its answer.
Losses = Callable[[Texts, np.ndarray], np.ndarray]


def words_in(row: Sequence[str]) -> list[str]:
    """Each once, in lower case."""
    return list(dict.fromkeys(_WORD.findall(" ".join(row).lower())))


def places_of(words: Collection[str], text: str) -> list[tuple[int, int]]:
    """Finds where these words, or phrases of a script without spaces, start and end in a text."""
    wanted = {word.lower() for word in words}
    phrases = sorted(filter(_CHARACTER.match, wanted), key=len, reverse=True)
    whole_phrases = [f"{re.escape(phrase)}(?![{_COMBINING}])" for phrase in phrases]
    pattern = re.compile("|".join([*whole_phrases, _WORD.pattern])) if phrases else _WORD
    return [match.span() for match in pattern.finditer(text) if match[0].lower() in wanted]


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
    rows = zip(*texts, strict=True)
    return [
        _join_neighbours(_as_spelled(words, row), row)
        for words, row in zip(found, rows, strict=True)
    ]


def _join_neighbours(words: Sequence[str], row: Sequence[str]) -> list[str]:
    """Joins the characters among `words` that stand side by side in the row into phrases.

    A phrase takes the rank of its strongest character. It is never all of the row, which would
    explain nothing.
    """
    characters = set(filter(_CHARACTER.match, words))
    if not characters:
        return list(words)
    text = " ".join(row)
    row_words = list(_WORD.finditer(text))
    phrases: list[list[str]] = []
    phrase_end = None
    for match in row_words:
        if match[0] not in characters:
            continue
        if match.start() != phrase_end:
            phrases.append([])
        phrases[-1].append(match[0])
        phrase_end = match.end()
    phrases = [phrase for phrase in phrases if len(phrase) < len(row_words)]

    joined = []
    for word in words:
        with_word = ["".join(phrase) for phrase in phrases if word in phrase]
        joined.append(max(with_word, key=len, default=word))
    return list(dict.fromkeys(joined))


def _as_spelled(words: Sequence[str], row: Sequence[str]) -> list[str]:
    first = {word.lower(): word for word in reversed(_WORD.findall(" ".join(row)))}
    return [first.get(word, word) for word in words]


def _groups(words: Sequence[str], most: int) -> list[Sequence[str]]:
    ends = np.linspace(0, len(words), min(len(words), most) + 1).round().astype(int)
    return [words[start:end] for start, end in pairwise(ends)]
