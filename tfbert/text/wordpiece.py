"""The original BERT tokenizer in plain Python, with each token's place in its text."""

import re
import string
import unicodedata
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from tfbert.settings.choices import Clean
from tfbert.text.cleanup import cleaned
from tfbert.text.tokenizer import Offsets, Tokens
from tfbert.text.vocabulary import Vocabulary

MAX_WORD_CHARACTERS = 200
CJK = (
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
    "\U00020000-\U0002a6df\U0002a700-\U0002ceaf\U0002f800-\U0002fa1f"
)
# What stands between spaces. To Python a few control characters are spaces, and BERT deletes them.
_WORD = re.compile(rf"[{CJK}]|(?:[^\s{CJK}]+|[\v\f\x1c-\x1f\x85])+")
_CACHED_WORDS = 2**17


class _Pieces(NamedTuple):
    ids: list[int]
    offsets: list[Offsets]


class WordPiece:
    def __init__(self, vocabulary: Vocabulary, clean: Clean = "none") -> None:
        self.vocabulary, self._clean = vocabulary, clean
        self._cache: dict[str, _Pieces] = {}

    def __call__(self, texts: Sequence[str]) -> Tokens:
        ids = [
            [each for word in _words(text) for each in self._pieces(word).ids]
            for text in cleaned(texts, self._clean)
        ]
        lengths = np.fromiter(map(len, ids), np.int32)
        return Tokens(np.fromiter(chain.from_iterable(ids), np.int32), lengths)

    def offsets(self, texts: Sequence[str]) -> list[list[Offsets]]:
        return [
            [
                (word.start() + start, word.start() + end)
                for word in _WORD.finditer(text)
                for start, end in self._pieces(word[0]).offsets
            ]
            for text in cleaned(texts, self._clean)
        ]

    def _pieces(self, word: str) -> _Pieces:
        if (pieces := self._cache.get(word)) is None:
            if len(self._cache) >= _CACHED_WORDS:
                self._cache.clear()
            pieces = self._cache[word] = self._split(word)
        return pieces

    def _split(self, word: str) -> _Pieces:
        text = self._normalized(word)
        # Which of the word's characters each of the normalized ones comes from.
        origins = [n for n, each in enumerate(word) for _ in self._normalized(each)] + [len(word)]
        marks = (n for n, each in enumerate(text) if _is_punctuation(each))
        cuts = [0, *(cut for n in marks for cut in (n, n + 1)), len(text)]
        pieces = _Pieces([], [])
        for first, last in pairwise(cuts):
            for token_id, start, end in self._longest_matches(text, first, last):
                pieces.ids.append(token_id)
                # An accent that was dropped stays with its letter.
                pieces.offsets.append((origins[start], max(origins[end], origins[end - 1] + 1)))
        return pieces

    def _normalized(self, word: str) -> str:
        if _is_plain(word):
            return word.lower() if self.vocabulary.do_lower_case else word
        word = _without(word.replace("\ufffd", ""), "Cc", "Cf")
        if self.vocabulary.do_lower_case:
            return _without(unicodedata.normalize("NFD", word.lower()), "Mn")
        return word

    def _longest_matches(self, text: str, first: int, last: int) -> list[tuple[int, int, int]]:
        """Each piece's id, start and end. What cannot be spelled whole is one unknown token."""
        ids, unknown = self.vocabulary.ids, [(self.vocabulary.unknown_id, first, last)]
        if last - first > MAX_WORD_CHARACTERS:
            return unknown
        matches: list[tuple[int, int, int]] = []
        start = first
        while start < last:
            prefix = "##" if matches else ""
            for end in range(last, start, -1):
                if (piece := prefix + text[start:end]) in ids:
                    break
            else:
                return unknown
            matches.append((ids[piece], start, end))
            start = end
        return matches


def _words(text: str) -> list[str]:
    return text.split() if _is_plain(text) else _WORD.findall(text)


def _is_plain(text: str) -> bool:
    """Most text is, and then the slow general steps would change nothing."""
    return text.isascii() and text.isprintable()


def _without(text: str, *categories: str) -> str:
    return "".join(each for each in text if unicodedata.category(each) not in categories)


def _is_punctuation(character: str) -> bool:
    return character in string.punctuation or unicodedata.category(character).startswith("P")
