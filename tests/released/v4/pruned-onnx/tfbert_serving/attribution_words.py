"""Finds and deletes the words that word attribution weighs.

Unlike the words that get tags, these include no punctuation, and "don't" is one word. They are
compared in lower case.
"""

import re
import string
import unicodedata
from collections.abc import Collection, Iterator, Sequence

from .words import UNSPACED

_PUNCTUATION = (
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
_UNSPACED_CHARACTER = re.compile(rf"(?![{_PUNCTUATION}])[{UNSPACED}][{_COMBINING}]*")
_SPACED_WORD = rf"[^\s{_PUNCTUATION}{UNSPACED}]+(?:['\u2019][a-zA-Z]+)*"
_WORD = re.compile(f"({_UNSPACED_CHARACTER.pattern}|{_SPACED_WORD})")


def list_distinct_words(row: Sequence[str]) -> list[str]:
    """Returns each word of a row's texts once, in lower case and in order."""
    words = _WORD.findall(" ".join(row).lower())
    return list(dict.fromkeys(words))


def find_word_spans(words: Collection[str], text: str) -> list[tuple[int, int]]:
    """Finds where these words, or phrases of a script without spaces, start and end in a text."""
    wanted = {word.lower() for word in words}
    phrases = sorted(filter(_UNSPACED_CHARACTER.match, wanted), key=len, reverse=True)
    whole_phrases = [f"{re.escape(phrase)}(?![{_COMBINING}])" for phrase in phrases]
    pattern = re.compile("|".join([*whole_phrases, _WORD.pattern])) if phrases else _WORD
    return [match.span() for match in pattern.finditer(text) if match[0].lower() in wanted]


def delete_word_groups(text: str, groups: Sequence[Collection[str]]) -> Iterator[str]:
    """Yields the text once for each group of words, without any occurrence of those words."""
    parts = _WORD.split(text)  # the words are at the odd indices
    indices_by_word: dict[str, list[int]] = {}
    for index in range(1, len(parts), 2):
        indices_by_word.setdefault(parts[index].lower(), []).append(index)

    for group in groups:
        kept_parts = list(parts)
        for word in group:
            for index in indices_by_word.get(word.lower(), ()):
                kept_parts[index] = ""
        yield "".join(kept_parts)


def restore_spelling(words: Sequence[str], row: Sequence[str]) -> list[str]:
    """Returns lower-case words as the row first spells them."""
    row_words = _WORD.findall(" ".join(row))
    first_spellings = {word.lower(): word for word in reversed(row_words)}
    return [first_spellings.get(word, word) for word in words]


def join_unspaced_neighbours(words: Sequence[str], row: Sequence[str]) -> list[str]:
    """Joins the characters among `words` that stand side by side in the row into phrases.

    A phrase takes the rank of its strongest character. It is never all of the row, which would
    explain nothing.
    """
    characters = set(filter(_UNSPACED_CHARACTER.match, words))
    if not characters:
        return list(words)
    row_words = list(_WORD.finditer(" ".join(row)))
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
        phrases_with_word = ["".join(phrase) for phrase in phrases if word in phrase]
        joined.append(max(phrases_with_word, key=len, default=word))
    return list(dict.fromkeys(joined))
