"""The clean-up of `--clean html`: tags become spaces, and entities become their characters."""

import re
import sys
from collections.abc import Sequence
from html.entities import name2codepoint

from .choices import Clean
from .task import Task
from .texts import Texts

# A SavedModel cleans texts with the same patterns, so they are spelled in a way that Python and
# TensorFlow read alike.
_SPACE = r"[\t\n\f\r ]"
HTML_TAG_START = r"</?[A-Za-z][A-Za-z0-9]*"
# An attribute needs its `=`, so that prose such as "a <b and c> d" stays.
HTML_ATTRIBUTE_NAME = rf"{_SPACE}+[A-Za-z0-9_:-]+{_SPACE}*={_SPACE}*"
HTML_ATTRIBUTE_VALUES = ('"[^"]*"', "'[^']*'", r"[^\t\n\f\r <>]+")
HTML_TAG_END = rf"{_SPACE}*/?>"
HTML_NUMERIC_ENTITY = r"&#([0-9]{1,7}|[xX][0-9A-Fa-f]{1,6});"
HTML_NAMED_ENTITIES = {
    f"&{name};": code_point for name, code_point in (name2codepoint | {"apos": ord("'")}).items()
}

_TAG_START = re.compile(HTML_TAG_START)
_TAG_END = re.compile(HTML_TAG_END)
_TAG_WITHOUT_ATTRIBUTES = re.compile(HTML_TAG_START + HTML_TAG_END)
_ATTRIBUTES = [re.compile(HTML_ATTRIBUTE_NAME + value) for value in HTML_ATTRIBUTE_VALUES]
_ENTITY = re.compile(rf"{HTML_NUMERIC_ENTITY}|&\w+;")


def clean_texts(task: Task, texts: Texts) -> Texts:
    """Applies the task's clean-up to every column of texts."""
    return [clean_column(column, task.clean) for column in texts]


def clean_column(texts: Sequence[str], clean: Clean) -> list[str]:
    """Applies a clean-up to one column of texts."""
    if clean == "none":
        return list(texts)
    return [_ENTITY.sub(_decode_entity, _remove_tags(text)) for text in texts]


def _remove_tags(text: str) -> str:
    """Replaces each tag by a space."""
    if "=" not in text:
        return _TAG_WITHOUT_ATTRIBUTES.sub(" ", text)
    between_tags = []
    position = 0
    for tag_start in _TAG_START.finditer(text):
        if tag_start.start() < position:  # within an attribute of the previous tag
            continue
        tag_end = _find_tag_end(text, tag_start.end())
        if tag_end is not None:
            between_tags.append(text[position : tag_start.start()])
            position = tag_end
    between_tags.append(text[position:])
    return " ".join(between_tags)


def _find_tag_end(text: str, name_end: int) -> int | None:
    """Returns the position after a tag's `>`, or None if the tag is never closed.

    This is a depth-first search that visits each position once. As one regular expression, an
    unclosed tag would take twice as long for each of its attributes.
    """
    stack = [name_end]
    visited = set()
    while stack:
        position = stack.pop()
        if position in visited:
            continue
        visited.add(position)
        tag_end = _TAG_END.match(text, position)
        if tag_end:
            return tag_end.end()
        for pattern in reversed(_ATTRIBUTES):  # so that a quoted value is tried first
            attribute = pattern.match(text, position)
            if attribute:
                stack.append(attribute.end())
    return None


def _decode_entity(match: re.Match[str]) -> str:
    """Returns the character that an entity stands for. An unknown name stays as it is."""
    digits = match[1]
    if not digits:
        entity = match[0]
        return chr(HTML_NAMED_ENTITIES[entity]) if entity in HTML_NAMED_ENTITIES else entity
    is_hexadecimal = digits[0] in "xX"
    code_point = int(digits[1:], 16) if is_hexadecimal else int(digits)
    is_surrogate = 0xD800 <= code_point <= 0xDFFF
    if is_surrogate or code_point > sys.maxunicode:
        return "\ufffd"
    return chr(code_point)
