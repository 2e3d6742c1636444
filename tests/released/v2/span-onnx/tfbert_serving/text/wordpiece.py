"""The original BERT tokenizer in plain Python, with each token's place in its text."""

import re
import string
import unicodedata
from array import array
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tfbert_serving.settings.choices import Clean
from tfbert_serving.text.cleanup import cleaned
from tfbert_serving.text.tokenizer import Offsets, Tokens
from tfbert_serving.text.vocabulary import Vocabulary

MAX_WORD_CHARACTERS = 200
CJK = (
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
    "\U00020000-\U0002a6df\U0002a700-\U0002ceaf\U0002f800-\U0002fa1f"
)
# What stands between spaces. To Python a few control characters are spaces, and BERT deletes them.
_WORD = re.compile(rf"[{CJK}]|(?:[^\s{CJK}]+|[\v\f\x1c-\x1f\x85])+")
_CACHED_WORDS, _LONGEST_CACHED = 2**16, 40


class _WordCache(dict[str, Any]):
    """A hit runs no Python code, which makes this tokenizer faster than compiled ones."""

    def __init__(self, compute: Callable[[str], Any]) -> None:
        self._compute = compute

    def __missing__(self, word: str) -> Any:
        value = self._compute(word)
        if len(self) >= _CACHED_WORDS:
            self.clear()
        if len(word) <= _LONGEST_CACHED:
            self[word] = value
        return value


class WordPiece:
    def __init__(self, vocabulary: Vocabulary, clean: Clean = "none") -> None:
        self.vocabulary, self._clean = vocabulary, clean
        self._ids, self._offsets = _WordCache(self._id_bytes), _WordCache(self._places)

    def __call__(self, texts: Sequence[str]) -> Tokens:
        look_up = self._ids.__getitem__
        ids = [b"".join(map(look_up, _words(text))) for text in cleaned(texts, self._clean)]
        lengths = np.fromiter(map(len, ids), np.int32) // 4
        return Tokens(np.frombuffer(bytearray().join(ids), np.int32), lengths)

    def offsets(self, texts: Sequence[str]) -> list[list[Offsets]]:
        return [
            [
                (word.start() + start, word.start() + end)
                for word in _WORD.finditer(text)
                for start, end in self._offsets[word[0]]
            ]
            for text in cleaned(texts, self._clean)
        ]

    def _id_bytes(self, word: str) -> bytes:
        return array("i", [match[0] for match in self._matches(self._normalized(word))]).tobytes()

    def _places(self, word: str) -> list[Offsets]:
        text = self._normalized(word)
        # Which of the word's characters each of the normalized ones comes from.
        origins = [n for n, each in enumerate(word) for _ in self._normalized(each)] + [len(word)]
        # An accent that was dropped stays with its letter.
        return [
            (origins[a], max(origins[b], origins[b - 1] + 1)) for _, a, b in self._matches(text)
        ]

    def _matches(self, text: str) -> list[tuple[int, int, int]]:
        marks = () if text.isalnum() else (n for n, c in enumerate(text) if _is_punctuation(c))
        cuts = [0, *(cut for n in marks for cut in (n, n + 1)), len(text)]
        return [each for part in pairwise(cuts) for each in self._longest_matches(text, *part)]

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
