"""Turns texts into token ids, for records and for prediction alike.

BERT's own WordPiece is written out here, because the `tokenizers` library gives other ids than
Google's code on a few texts. That library runs every other tokenizer.
"""

import re
import string
import unicodedata
from array import array
from collections.abc import Callable, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from .choices import Clean
from .cleaning import clean_column
from .tokenizer_json import compile_tokenizer
from .vocabulary import Vocabulary
from .words import CJK

Offsets = tuple[int, int]  # where a token starts and ends, in characters
_Piece = tuple[int, int, int]  # a WordPiece's id, and where it starts and ends in its word

MAX_WORD_CHARACTERS = 200  # as in Google's code, a longer word is one unknown token

_MAX_CACHED_WORDS = 2**17
_MAX_CACHED_WORD_CHARACTERS = 40
_BYTES_PER_ID = 4

# Python takes these control characters for spaces, but BERT deletes them, so they split no word.
_CONTROL_SPACES = r"\v\f\x1c-\x1f\x85"
# A word is a Chinese character, or whatever else stands between spaces.
_WORD = re.compile(rf"[{CJK}]|(?:[^\s{CJK}]+|[{_CONTROL_SPACES}])+")
# In a text without these characters, `str.split` finds the same words, and faster.
_NEEDS_WORD_PATTERN = re.compile(rf"[{CJK}{_CONTROL_SPACES}]")
_ASCII_PUNCTUATION = re.escape(string.punctuation)
# A part of a word is one punctuation mark, or a run of other characters.
_ASCII_PART = re.compile(f"[{_ASCII_PUNCTUATION}]|[^{_ASCII_PUNCTUATION}]+")


class Tokens(NamedTuple):
    """The token ids of several texts, end to end, without [CLS] or [SEP]."""

    ids: Any  # (tokens,), int32
    lengths: Any  # (texts,), int32

    def to_list(self) -> list[list[int]]:
        """Returns a list of ids for each text."""
        boundaries = [0, *np.cumsum(self.lengths)]
        return [self.ids[start:end].tolist() for start, end in pairwise(boundaries)]


class Tokenizer(Protocol):
    """What every tokenizer offers. It applies a task's clean-up before it tokenizes."""

    @property
    def vocabulary(self) -> Vocabulary:
        """The tokens, with the ids of the special ones."""

    def __call__(self, texts: Sequence[str]) -> Tokens:
        """Returns the token ids of the texts."""

    def offsets(self, texts: Sequence[str]) -> list[list[Offsets]]:
        """Returns where each token stands in its text, as that text is after any clean-up."""


def build_tokenizer(vocabulary: Vocabulary, clean: Clean = "none") -> Tokenizer:
    """Returns BERT's own WordPiece, unless the vocabulary has a tokenizer.json to follow."""
    if vocabulary.spec is None:
        return WordPiece(vocabulary, clean)
    return LibraryTokenizer(vocabulary, clean)


class _WordCache(dict[str, Any]):
    """Remembers a function's result for each word.

    It is a dict so that a hit runs no Python code, which makes `WordPiece` faster than compiled
    tokenizers.
    """

    def __init__(self, compute: Callable[[str], Any]) -> None:
        self._compute = compute

    def __missing__(self, word: str) -> Any:
        value = self._compute(word)
        if len(self) >= _MAX_CACHED_WORDS:
            self.clear()
        if len(word) <= _MAX_CACHED_WORD_CHARACTERS:
            self[word] = value
        return value


class WordPiece:
    """Google's BERT tokenizer in plain Python, which also knows where each token is in its text.

    A text is split into words at spaces. Each word is normalized and split into parts at its
    punctuation, and each part is spelled with the longest pieces of the vocabulary. Ids are kept as
    the bytes of int32 values, because bytes are much faster to join than lists.
    """

    def __init__(self, vocabulary: Vocabulary, clean: Clean = "none") -> None:
        self.vocabulary = vocabulary
        self._clean = clean
        self._ids_by_word = _WordCache(self._encode_word)
        self._ids_by_part = _WordCache(self._encode_normalized)
        self._offsets_by_word = _WordCache(self._locate_pieces)

    def __call__(self, texts: Sequence[str]) -> Tokens:
        """Returns the token ids of the texts."""
        texts = clean_column(texts, self._clean)
        look_up = self._ids_by_word.__getitem__
        ids_by_text = [b"".join(map(look_up, _split_words(text))) for text in texts]
        lengths = np.fromiter(map(len, ids_by_text), np.int32) // _BYTES_PER_ID
        # An array over a bytearray is writable, and one over bytes is not.
        ids = np.frombuffer(bytearray().join(ids_by_text), np.int32)
        return Tokens(ids, lengths)

    def offsets(self, texts: Sequence[str]) -> list[list[Offsets]]:
        """Returns where each token stands in its text, as that text is after any clean-up."""
        return [self._locate_tokens(text) for text in clean_column(texts, self._clean)]

    def _locate_tokens(self, text: str) -> list[Offsets]:
        offsets = []
        for word in _WORD.finditer(text):
            word_start = word.start()
            for start, end in self._offsets_by_word[word[0]]:
                offsets.append((word_start + start, word_start + end))
        return offsets

    def _encode_word(self, word: str) -> bytes:
        normalized = self._normalize(word)
        if not normalized.isascii():
            return self._encode_normalized(normalized)
        # Most new words are known ones with other punctuation beside them, so parts are cached too.
        parts = _ASCII_PART.findall(normalized)
        return b"".join(map(self._ids_by_part.__getitem__, parts))

    def _encode_normalized(self, normalized: str) -> bytes:
        ids = [piece_id for piece_id, _, _ in self._find_pieces(normalized)]
        return array("i", ids).tobytes()

    def _locate_pieces(self, word: str) -> list[Offsets]:
        """Returns where each piece of a word stands in it, as it was before normalization."""
        # For each normalized character, the index of the word's character that it comes from.
        origins = [
            index for index, character in enumerate(word) for _ in self._normalize(character)
        ]
        origins.append(len(word))

        offsets = []
        for _, start, end in self._find_pieces(self._normalize(word)):
            # A piece reaches to the next one, so that a dropped accent stays with its letter. It
            # covers at least its own last character, from which the next piece may come too.
            original_end = max(origins[end], origins[end - 1] + 1)
            offsets.append((origins[start], original_end))
        return offsets

    def _normalize(self, word: str) -> str:
        """Deletes control characters. For an uncased model, also lower-cases and strips accents."""
        if _is_printable_ascii(word):
            return word.lower() if self.vocabulary.do_lower_case else word
        word = _remove_categories(word.replace("\ufffd", ""), ("Cc", "Cf"))
        if self.vocabulary.do_lower_case:
            decomposed = unicodedata.normalize("NFD", word.lower())
            return _remove_categories(decomposed, ("Mn",))
        return word

    def _find_pieces(self, normalized: str) -> list[_Piece]:
        """Splits a normalized word at its punctuation, and returns the pieces of all its parts."""
        boundaries = [0]
        if not normalized.isalnum():
            for index, character in enumerate(normalized):
                if _is_punctuation(character):
                    boundaries += [index, index + 1]
        boundaries.append(len(normalized))

        pieces = []
        for start, end in pairwise(boundaries):
            pieces += self._spell_part(normalized, start, end)
        return pieces

    def _spell_part(self, word: str, part_start: int, part_end: int) -> list[_Piece]:
        """Spells a part of a word from left to right, always with the longest piece that fits.

        A part that cannot be spelled to its end is one unknown token.
        """
        ids = self.vocabulary.ids
        unknown = [(self.vocabulary.unknown_id, part_start, part_end)]
        if part_end - part_start > MAX_WORD_CHARACTERS:
            return unknown
        pieces: list[_Piece] = []
        start = part_start
        while start < part_end:
            prefix = "##" if pieces else ""
            for end in range(part_end, start, -1):
                token = prefix + word[start:end]
                if token in ids:
                    break
            else:
                return unknown
            pieces.append((ids[token], start, end))
            start = end
        return pieces


def _split_words(text: str) -> list[str]:
    if _is_printable_ascii(text) or not _NEEDS_WORD_PATTERN.search(text):
        return text.split()
    return _WORD.findall(text)


def _is_printable_ascii(text: str) -> bool:
    """Returns True for most text, where the slow steps for Unicode would change nothing."""
    return text.isascii() and text.isprintable()


def _remove_categories(text: str, categories: tuple[str, ...]) -> str:
    """Deletes the characters of these Unicode categories."""
    return "".join(
        character for character in text if unicodedata.category(character) not in categories
    )


def _is_punctuation(character: str) -> bool:
    return character in string.punctuation or unicodedata.category(character).startswith("P")


class LibraryTokenizer:
    """Any tokenizer that a tokenizer.json describes, run by the `tokenizers` library."""

    def __init__(self, vocabulary: Vocabulary, clean: Clean = "none") -> None:
        self.vocabulary = vocabulary
        self._clean = clean
        self._tokenizer = compile_tokenizer(vocabulary.spec or "")

    def __call__(self, texts: Sequence[str]) -> Tokens:
        """Returns the token ids of the texts."""
        texts = clean_column(texts, self._clean)
        encodings = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        ids_by_text = [encoding.ids for encoding in encodings]
        lengths = np.fromiter(map(len, ids_by_text), np.int32)
        ids = np.fromiter(chain.from_iterable(ids_by_text), np.int32)
        return Tokens(ids, lengths)

    def offsets(self, texts: Sequence[str]) -> list[list[Offsets]]:
        """Returns where each token stands in its text, without any space that it starts with."""
        texts = clean_column(texts, self._clean)
        encodings = self._tokenizer.encode_batch(texts, add_special_tokens=False)
        return [
            _skip_leading_spaces(text, encoding.offsets)
            for text, encoding in zip(texts, encodings, strict=True)
        ]


def _skip_leading_spaces(text: str, offsets: Sequence[Offsets]) -> list[Offsets]:
    return [(end - len(text[start:end].lstrip()), end) for start, end in offsets]
