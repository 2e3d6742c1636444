"""Detects texts that an English encoder cannot read, by the words that its vocabulary lacks."""

import re
import unicodedata
from collections.abc import Iterable

from tfbert.runtime.vocabulary import Vocabulary

# URLs, addresses, mentions and hashtags; HTML tags; HTML entities.
_NOT_PROSE = re.compile(r"\S*(?:://|@|#|www\.)\S*|<[^>]*>|&\w+;")
# Three letters or more, or any number of letters in a script other than Latin.
_WORD = re.compile(r"[^\W\d_]{3,}|[^\W\d_\x00-\u024f]+")

_MIN_KNOWN_WORD_SHARE = 0.6  # a text with fewer English words counts as foreign
# English reviews, tweets and news gave at most 0.1, and other languages over 0.75.
_MIN_FOREIGN_TEXT_SHARE = 0.2


def needs_multilingual(samples: Iterable[Iterable[str]], english: Vocabulary) -> bool:
    """Returns whether any task has many foreign texts. `samples` holds some texts of each task."""
    return any(
        _compute_foreign_share(texts, english) >= _MIN_FOREIGN_TEXT_SHARE for texts in samples
    )


def _compute_foreign_share(texts: Iterable[str], english: Vocabulary) -> float:
    """Returns the share of foreign texts, among those that have any words."""
    shares = [_compute_known_share(text, english) for text in texts]
    known_shares = [share for share in shares if share is not None]
    if not known_shares:
        return 0.0
    foreign_shares = [share for share in known_shares if share < _MIN_KNOWN_WORD_SHARE]
    return len(foreign_shares) / len(known_shares)


def _compute_known_share(text: str, english: Vocabulary) -> float | None:
    """Returns the share of a text's words that the vocabulary has, or None if there are none.

    An unknown word that looks like a name is not counted.
    """
    prose = unicodedata.normalize("NFC", _NOT_PROSE.sub(" ", text))
    num_known = 0
    num_unknown = 0
    for word in _WORD.findall(prose):
        looks_like_name = word.isascii() and word.istitle()
        if word.isascii() and word.lower() in english.ids:
            num_known += 1
        elif not looks_like_name:
            num_unknown += 1
    num_words = num_known + num_unknown
    return num_known / num_words if num_words else None
