"""A text with highlighted spans, as the lists of mistakes show it."""

from collections.abc import Iterable
from typing import NamedTuple

_MAX_SHOWN_CHARACTERS = 500
_CHARACTERS_BEFORE_FOCUS = 150


class MarkedText(NamedTuple):
    """A text in parts, of which some are highlighted."""

    title: str
    parts: list[tuple[str, str | None]]  # each part, with the name of its mark if it has one


def mark_spans(
    title: str, text: str, spans: Iterable[tuple[int, int, str]], focus: int = 0
) -> MarkedText:
    """Highlights spans, which are given in order, each as its start, its end and its name.

    A long text is cut to the part around the character at `focus`.
    """
    latest_start = len(text) - _MAX_SHOWN_CHARACTERS
    position = max(0, min(focus - _CHARACTERS_BEFORE_FOCUS, latest_start))
    stop = position + _MAX_SHOWN_CHARACTERS

    opening = "…" if position > 0 else ""
    parts: list[tuple[str, str | None]] = [(opening, None)]
    for start, end, name in spans:
        if end > position and start < stop:
            parts.append((text[position:start], None))
            parts.append((text[max(start, position) : min(end, stop)], name))
            position = end
    ending = "…" if stop < len(text) else ""
    parts.append((text[position:stop] + ending, None))
    return MarkedText(title, parts)
