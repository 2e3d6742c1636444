"""Splitting a text into sentences, by rule. No split falls inside a token."""

import re

_SHORT_FORMS = (
    *("mr", "mrs", "ms", "dr", "prof", "st", "jr", "sr", "vs", "inc", "ltd", "co", "approx"),
    *("oz", "fl", "lb", "lbs", "pkg", "tsp", "tbsp"),
)
# A full stop ends no sentence after a short form, an initial, or the last letter of "e.g.".
_NOT_SHORT = "".join(rf"(?<!\b{form}\.)" for form in _SHORT_FORMS) + r"(?<![ .][a-z]\.)"
_END = re.compile(rf"""([.!?]{_NOT_SHORT}["'”’)\]]*(?=\s)|[。！？]+[」』”]*)""", re.IGNORECASE)  # noqa: RUF001
_HTML_BREAK = re.compile(r"(?=</?(?:br|p|div|li|h[1-6])\b)", re.IGNORECASE)


def with_line_breaks(html: str) -> str:
    """Marks where HTML starts a new line, before clean-up takes the tags away."""
    return _HTML_BREAK.sub("\n", html) if "<" in html else html


def sentences(text: str) -> list[str]:
    lines = _END.sub("\\1\n", text).split("\n")
    return [sentence for line in lines if (sentence := line.strip())]
