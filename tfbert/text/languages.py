"""Whether some texts are English, judged by an English vocabulary."""

import re
import unicodedata
from collections.abc import Iterable

from tfbert.text.vocabulary import Vocabulary

_NO_PROSE = re.compile(r"\S*(?:://|@|#|www\.)\S*|<[^>]*>|&\w+;")
_WORD = re.compile(r"[^\W\d_]{3,}|[^\W\d_\x00-\u024f]+")
_LEAST_KNOWN = 0.6  # of a text's words
# Of the texts. English reviews, tweets and news gave at most 0.1, and other languages over 0.75.
_MUCH_FOREIGN = 0.2


def needs_multilingual(samples: Iterable[Iterable[str]], english: Vocabulary) -> bool:
    """From some texts of each task."""
    return any(_foreign_share(texts, english) >= _MUCH_FOREIGN for texts in samples)


def _foreign_share(texts: Iterable[str], english: Vocabulary) -> float:
    """The share of the texts in which the vocabulary lacks many words. Names do not count."""
    shares = []
    for text in texts:
        words = _WORD.findall(unicodedata.normalize("NFC", _NO_PROSE.sub(" ", text)))
        is_known = {word: word.isascii() and word.lower() in english.ids for word in words}
        counted = [is_known[w] for w in words if is_known[w] or not (w.isascii() and w.istitle())]
        shares += [sum(counted) / len(counted)] if counted else []
    return sum(share < _LEAST_KNOWN for share in shares) / max(len(shares), 1)
