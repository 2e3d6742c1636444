"""Finds the words of a text, to which tags and word attributions belong."""

import re
import string
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache

# These three are the insides of a regular expression's character class.
# Chinese characters, each of which BERT treats as a word.
CJK = (
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
    "\U00020000-\U0002a6df\U0002a700-\U0002ceaf\U0002f800-\U0002fa1f"
)
# Scripts that put no spaces between words, so a label may start or end at any character: Chinese,
# kana, Thai, Lao, Burmese and Khmer.
UNSPACED = f"{CJK}\u3005\u3041-\u30ff\uff66-\uff9f\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
SPACES = "\t\n\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"


class Words(str):
    """A text that knows its words, because it came as a list of them or its labels mark them."""

    offsets: Sequence[tuple[int, int]]  # where each word starts and ends, in characters


def attach_word_offsets(text: str, offsets: Iterable[tuple[int, int]]) -> Words:
    """Returns the text as `Words`, with a word at each of these (start, end) offsets."""
    words = Words(text)
    words.offsets = list(offsets)
    return words


def join_words(words: Sequence[str]) -> Words:
    """Joins words with spaces, and remembers where each one is."""
    offsets = []
    start = 0
    for word in words:
        end = start + len(word)
        offsets.append((start, end))
        start = end + 1
    return attach_word_offsets(" ".join(words), offsets)


def find_word_offsets(text: str) -> list[tuple[int, int]]:
    """Returns where each word of a text starts and ends, in characters.

    Spaces separate words. A punctuation mark is a word by itself, and so is each character of an
    `UNSPACED` script.
    """
    pattern = _compile_word_pattern(text.isascii())
    return [word.span() for word in pattern.finditer(text)]


@cache
def _compile_word_pattern(is_ascii: bool) -> re.Pattern[str]:
    punctuation = re.escape(string.punctuation)
    if not is_ascii:  # going through all of Unicode is slow, so ASCII texts do not wait for it
        characters = map(chr, range(128, sys.maxunicode + 1))
        punctuation += "".join(
            character for character in characters if unicodedata.category(character).startswith("P")
        )
    stands_alone = punctuation + UNSPACED
    return re.compile(f"[{stands_alone}]|[^{stands_alone}{SPACES}]+")
