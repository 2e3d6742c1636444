"""The clean-up that a task can ask for: HTML tags become spaces, and entities their characters."""

import re
import sys
from collections.abc import Sequence
from html.entities import name2codepoint

from tfbert_serving.settings.choices import Clean

# The parts of a tag, spelled so that Python and TensorFlow read them alike.
_SPACE = r"[\t\n\f\r ]"
OPENING = r"</?[A-Za-z][A-Za-z0-9]*"
# Attributes need their `=`, so that prose such as "a <b and c> d" stays.
ATTRIBUTE = rf"{_SPACE}+[A-Za-z0-9_:-]+{_SPACE}*={_SPACE}*"
VALUES = ('"[^"]*"', "'[^']*'", r"[^\t\n\f\r <>]+")
CLOSING = rf"{_SPACE}*/?>"
NUMBERED = r"&#([0-9]{1,7}|[xX][0-9A-Fa-f]{1,6});"
NAMED = {f"&{name};": point for name, point in (name2codepoint | {"apos": 39}).items()}

_OPENING, _CLOSING = re.compile(OPENING), re.compile(CLOSING)
_ATTRIBUTES = [re.compile(ATTRIBUTE + value) for value in VALUES]
_ENTITY = re.compile(rf"{NUMBERED}|&\w+;")


def cleaned(texts: Sequence[str], clean: Clean) -> list[str]:
    if clean == "none":
        return list(texts)
    return [_ENTITY.sub(_decoded, _without_tags(text)) for text in texts]


def _without_tags(text: str) -> str:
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
