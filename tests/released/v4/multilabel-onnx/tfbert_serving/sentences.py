"""Splits a text into sentences, by rule."""

import re

_ABBREVIATIONS = (
    *("mr", "mrs", "ms", "dr", "prof", "st", "jr", "sr", "vs", "inc", "ltd", "co", "approx"),
    *("oz", "fl", "lb", "lbs", "pkg", "tsp", "tbsp"),
)
_NOT_AFTER_ABBREVIATION = "".join(rf"(?<!\b{word}\.)" for word in _ABBREVIATIONS)
_NOT_AFTER_INITIAL = r"(?<![ .][a-z]\.)"  # or after the last letter of "e.g."

# Both kinds of end take in any closing quotes and brackets. Only the first needs a space after it.
_LATIN_END = rf"""[.!?]{_NOT_AFTER_ABBREVIATION}{_NOT_AFTER_INITIAL}["'”’)\]]*(?=\s)"""  # noqa: RUF001
_CJK_END = r"[。！？]+[」』”]*"  # noqa: RUF001
_SENTENCE_END = re.compile(f"({_LATIN_END}|{_CJK_END})", re.IGNORECASE)


def split_sentences(text: str) -> list[str]:
    """Returns the sentences of a text. A line break ends one too. No split falls inside a token."""
    lines = _SENTENCE_END.sub("\\1\n", text).split("\n")
    sentences = [line.strip() for line in lines]
    return [sentence for sentence in sentences if sentence]
