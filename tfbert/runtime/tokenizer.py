"""From a text to its tokens, for records and for prediction alike.

A task may first ask for a clean-up: HTML tags become spaces, and entities their characters.
"""

import re
import string
import sys
import unicodedata
from array import array
from collections.abc import Callable, Sequence
from functools import cache
from html.entities import name2codepoint
from itertools import chain, pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from .config import Clean, Task, Texts
from .vocabulary import Vocabulary, compiled_tokenizer

Offsets = tuple[int, int]  # where a token starts and ends, in characters

MAX_WORD_CHARACTERS = 200
CJK = (
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
    "\U00020000-\U0002a6df\U0002a700-\U0002ceaf\U0002f800-\U0002fa1f"
)
# Scripts that put no spaces between words, so a label may start or end at any character: those of
# Chinese, kana, Thai, Lao, Burmese and Khmer.
UNSPACED = f"{CJK}\u3005\u3041-\u30ff\uff66-\uff9f\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
# What stands between spaces. To Python a few control characters are spaces, and BERT deletes them.
_WORD = re.compile(rf"[{CJK}]|(?:[^\s{CJK}]+|[\v\f\x1c-\x1f\x85])+")
_NOT_SPLIT = re.compile(rf"[{CJK}\v\f\x1c-\x1f\x85]")  # without these, `split` finds those words
_ASCII_PART = re.compile("[{0}]|[^{0}]+".format(re.escape(string.punctuation)))
_CACHED_WORDS, _LONGEST_CACHED = 2**17, 40


# The parts of a tag, spelled so that Python and TensorFlow read them alike.
_SPACE = r"[\t\n\f\r ]"
OPENING = r"</?[A-Za-z][A-Za-z0-9]*"
# Attributes need their `=`, so that prose such as "a <b and c> d" stays.
ATTRIBUTE = rf"{_SPACE}+[A-Za-z0-9_:-]+{_SPACE}*={_SPACE}*"
VALUES = ('"[^"]*"', "'[^']*'", r"[^\t\n\f\r <>]+")
CLOSING = rf"{_SPACE}*/?>"
NUMBERED = r"&#([0-9]{1,7}|[xX][0-9A-Fa-f]{1,6});"
NAMED = {f"&{name};": point for name, point in (name2codepoint | {"apos": 39}).items()}

_OPENING, _CLOSING, _BARE_TAG = map(re.compile, (OPENING, CLOSING, OPENING + CLOSING))
_ATTRIBUTES = [re.compile(ATTRIBUTE + value) for value in VALUES]
_ENTITY = re.compile(rf"{NUMBERED}|&\w+;")

SPACES = "\t\n\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"

_SHORT_FORMS = (
    *("mr", "mrs", "ms", "dr", "prof", "st", "jr", "sr", "vs", "inc", "ltd", "co", "approx"),
    *("oz", "fl", "lb", "lbs", "pkg", "tsp", "tbsp"),
)
# A full stop ends no sentence after a short form, an initial, or the last letter of "e.g.".
_NOT_SHORT = "".join(rf"(?<!\b{form}\.)" for form in _SHORT_FORMS) + r"(?<![ .][a-z]\.)"
_END = re.compile(rf"""([.!?]{_NOT_SHORT}["'”’)\]]*(?=\s)|[。！？]+[」』”]*)""", re.IGNORECASE)  # noqa: RUF001


class Tokens(NamedTuple):
    """Several texts' tokens, end to end, without [CLS] or [SEP]."""

    ids: Any  # (tokens,), int32
    lengths: Any  # (texts,), int32

    def to_list(self) -> list[list[int]]:
        return [self.ids[a:b].tolist() for a, b in pairwise([0, *np.cumsum(self.lengths)])]


class Tokenizer(Protocol):
    """It does a task's clean-up too. Its vocabulary knows the special tokens."""

    @property
    def vocabulary(self) -> Vocabulary: ...

    def __call__(self, texts: Sequence[str]) -> Tokens: ...

    def offsets(self, texts: Sequence[str]) -> list[list[Offsets]]:
        """The place of each token, in its text as that is after any clean-up."""


def tokenizer_for(vocabulary: Vocabulary, clean: Clean = "none") -> Tokenizer:
    return (WordPiece if vocabulary.spec is None else Subwords)(vocabulary, clean)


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
    """The original BERT tokenizer in plain Python, with each token's place in its text."""

    def __init__(self, vocabulary: Vocabulary, clean: Clean = "none") -> None:
        self.vocabulary, self._clean = vocabulary, clean
        self._ids, self._offsets = _WordCache(self._id_bytes), _WordCache(self._places)
        self._part_ids = _WordCache(self._spelled)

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
        """Most new words are known ones with other marks beside them, so parts are cached too."""
        if not (text := self._normalized(word)).isascii():
            return self._spelled(text)
        return b"".join(map(self._part_ids.__getitem__, _ASCII_PART.findall(text)))

    def _spelled(self, text: str) -> bytes:
        return array("i", [match[0] for match in self._matches(text)]).tobytes()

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
    return text.split() if _is_plain(text) or not _NOT_SPLIT.search(text) else _WORD.findall(text)


def _is_plain(text: str) -> bool:
    """Most text is, and then the slow general steps would change nothing."""
    return text.isascii() and text.isprintable()


def _without(text: str, *categories: str) -> str:
    return "".join(each for each in text if unicodedata.category(each) not in categories)


def _is_punctuation(character: str) -> bool:
    return character in string.punctuation or unicodedata.category(character).startswith("P")


class Subwords:
    """Any tokenizer that a tokenizer.json describes, run by the `tokenizers` library."""

    def __init__(self, vocabulary: Vocabulary, clean: Clean = "none") -> None:
        self.vocabulary, self._clean = vocabulary, clean
        self._library = compiled_tokenizer(vocabulary.spec or "")

    def __call__(self, texts: Sequence[str]) -> Tokens:
        texts = cleaned(texts, self._clean)
        ids = [e.ids for e in self._library.encode_batch_fast(texts, add_special_tokens=False)]
        lengths = np.fromiter(map(len, ids), np.int32)
        return Tokens(np.fromiter(chain.from_iterable(ids), np.int32), lengths)

    def offsets(self, texts: Sequence[str]) -> list[list[Offsets]]:
        """Without the space that a token holds before its word."""
        texts = cleaned(texts, self._clean)
        found = self._library.encode_batch(texts, add_special_tokens=False)
        return [
            [(end - len(text[start:end].lstrip()), end) for start, end in each.offsets]
            for text, each in zip(texts, found, strict=True)
        ]


# --- Clean-up, words and sentences


def cleaned(texts: Sequence[str], clean: Clean) -> list[str]:
    if clean == "none":
        return list(texts)
    return [_ENTITY.sub(_decoded, _without_tags(text)) for text in texts]


def clean_texts(task: Task, texts: Texts) -> Texts:
    return [cleaned(column, task.clean) for column in texts]


def _without_tags(text: str) -> str:
    if "=" not in text:  # so no tag has attributes
        return _BARE_TAG.sub(" ", text)
    parts, done = [], 0
    for opening in _OPENING.finditer(text):
        if opening.start() >= done and (end := _tag_end(text, opening.end())):
            parts.append(text[done : opening.start()])
            done = end
    return " ".join([*parts, text[done:]])


def _tag_end(text: str, start: int) -> int | None:
    """As one pattern, an unclosed tag would take `re` twice as long for each of its attributes."""
    waiting, tried = [start], set()
    while waiting:
        if (at := waiting.pop()) not in tried:
            tried.add(at)
            if closing := _CLOSING.match(text, at):
                return closing.end()
            waiting += [m.end() for each in reversed(_ATTRIBUTES) if (m := each.match(text, at))]
    return None


def _decoded(entity: re.Match[str]) -> str:
    if not (digits := entity[1]):
        return chr(NAMED[entity[0]]) if entity[0] in NAMED else entity[0]
    point = int(digits[1:], 16) if digits[0] in "xX" else int(digits)
    is_surrogate = 0xD800 <= point <= 0xDFFF
    return "\ufffd" if is_surrogate or point > sys.maxunicode else chr(point)


def word_offsets(text: str) -> list[tuple[int, int]]:
    """Between spaces. A punctuation mark is a word, and so is an `UNSPACED` character."""
    return [word.span() for word in _word_pattern(text.isascii()).finditer(text)]


@cache
def _word_pattern(is_ascii: bool) -> re.Pattern[str]:
    characters = () if is_ascii else map(chr, range(128, sys.maxunicode + 1))
    marks = "".join(each for each in characters if unicodedata.category(each).startswith("P"))
    alone = re.escape(string.punctuation) + marks + UNSPACED
    return re.compile(f"[{alone}]|[^{alone}{SPACES}]+")


def sentences(text: str) -> list[str]:
    """Split by rule. No split falls inside a token."""
    lines = _END.sub("\\1\n", text).split("\n")
    return [sentence for line in lines if (sentence := line.strip())]
