"""Where BERT itself sees words: between spaces, with each punctuation mark by itself."""

import re
import string
import sys
import unicodedata
from functools import cache

from tfbert_serving.text.wordpiece import CJK

SPACES = "\t\n\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"


def word_offsets(text: str) -> list[tuple[int, int]]:
    """Where each word starts and ends."""
    return [word.span() for word in _word(text.isascii()).finditer(text)]


@cache
def _word(is_ascii: bool) -> re.Pattern[str]:
    characters = () if is_ascii else map(chr, range(128, sys.maxunicode + 1))
    marks = "".join(each for each in characters if unicodedata.category(each).startswith("P"))
    alone = re.escape(string.punctuation) + marks + CJK
    return re.compile(f"[{alone}]|[^{alone}{SPACES}]+")
