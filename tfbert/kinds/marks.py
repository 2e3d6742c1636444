"""A text with some of its parts marked, for the report."""

from collections.abc import Iterable
from typing import NamedTuple

_SHOWN, _BEFORE = 500, 150  # characters


class Marked(NamedTuple):
    title: str
    parts: list[tuple[str, str | None]]  # each with its mark's name, if it is marked


def marked(title: str, text: str, spans: Iterable[tuple[int, int, str]], focus: int = 0) -> Marked:
    """Of a long text, it keeps the part around the character `focus`. `spans` are in order."""
    done = max(0, min(focus - _BEFORE, len(text) - _SHOWN))
    stop = done + _SHOWN
    parts: list[tuple[str, str | None]] = [("…" if done else "", None)]
    for start, end, name in spans:
        if end > done and start < stop:
            parts += [(text[done:start], None), (text[max(start, done) : min(end, stop)], name)]
            done = end
    return Marked(title, [*parts, (text[done:stop] + ("…" if stop < len(text) else ""), None)])
