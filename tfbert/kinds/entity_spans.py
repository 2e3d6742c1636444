"""Entities given as character spans: parses the tools' formats, and finds each span in its text."""

import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tfbert.runtime.cells import CellError, as_text, parse_structure
from tfbert.runtime.tag_decoder import locate_words

# What annotation tools call the parts of a span.
SPAN_START_KEYS = ("start", "start_offset", "begin")
SPAN_RANGE_KEYS = ("span", "offsets")  # the start and the end together
_SPAN_END_KEYS = ("end", "end_offset")
_SPAN_TYPE_KEYS = ("type", "label", "labels", "entity_group", "entity", "tag")

# A character that takes two units in UTF-16, such as an emoji.
_WIDE_CHARACTER = re.compile("[\U00010000-\U0010ffff]")

_UTF16_NOTE = (
    "offsets in UTF-16, which counts an emoji twice, were moved to the words that they mean"
)
_MOVED_NOTE = "a span is not at its offsets, and was moved to the nearest words that it quotes"


class EntitySpan(NamedTuple):
    """An entity as a file gives it."""

    start: int
    end: int
    type: str
    quote: str | None  # the span's own copy of its words, if it has one


class LocatedSpan(NamedTuple):
    """A span whose offsets count characters, and are known to fit its text."""

    span: EntitySpan
    note: str  # why the offsets were changed, if they were


def parse_span(value: Any) -> EntitySpan:
    """Parses an object, or a list of a start, an end and a type. Raises `CellError` for others."""
    try:
        span = _parse_span_parts(value)
    except (ValueError, TypeError, IndexError):
        span = None
    if span is None or not span.type:
        raise CellError(f"has the span {str(value)[:80]}. Each needs a start, an end and a type")
    return span


def _parse_span_parts(value: Any) -> EntitySpan:
    if isinstance(value, dict):
        fields = value
        if isinstance(value.get("value"), dict):  # as Label Studio nests them
            fields = value | value["value"]
        start = _get_first_value(fields, SPAN_START_KEYS)
        end = _get_first_value(fields, _SPAN_END_KEYS)
        if start is None:
            start, end = parse_structure(_get_first_value(fields, SPAN_RANGE_KEYS))
        entity_type = _get_first_value(fields, _SPAN_TYPE_KEYS)
        quote = fields.get("text")
    else:
        start, end, entity_type = value[:3]
        quote = None

    entity_type = parse_structure(entity_type)
    if isinstance(entity_type, list):
        [entity_type] = entity_type
    if quote is not None:
        quote = str(quote).strip()
    return EntitySpan(int(start), int(end), type=as_text(entity_type).strip(), quote=quote)


def _get_first_value(fields: Mapping[str, Any], keys: Sequence[str]) -> Any:
    for key in keys:
        if fields.get(key) is not None:
            return fields[key]
    return None


def has_wide_characters(text: str) -> bool:
    """Returns whether offsets in UTF-16, as a browser counts them, could differ from Python's."""
    return _WIDE_CHARACTER.search(text) is not None


def weigh_evidence_for_utf16(text: str, span: EntitySpan) -> int:
    """Returns by how much the span fits its text better if its offsets are read as UTF-16."""
    return _rate_fit(text, _convert_from_utf16(text, span)) - _rate_fit(text, span)


def locate_span(text: str, span: EntitySpan, is_utf16: bool) -> LocatedSpan:
    """Finds a span in its text: at its offsets, or else at the nearest copy of its quote."""
    converted = _convert_from_utf16(text, span) if is_utf16 else span
    if _is_at_offsets(text, converted):
        return LocatedSpan(converted, "" if converted == span else _UTF16_NOTE)

    matches = list(re.finditer(re.escape(span.quote), text)) if span.quote else []
    if matches:
        nearest = min(matches, key=lambda match: abs(match.start() - converted.start))
        return LocatedSpan(span._replace(start=nearest.start(), end=nearest.end()), _MOVED_NOTE)

    parts = [part for part in span if part is not None]
    text_at_offsets = text[converted.start : converted.end]
    raise CellError(
        f"has the span {parts}, but its text has {text_at_offsets[:40]!r} there. "
        "Count characters from 0, and end a span after its last"
    )


def _convert_from_utf16(text: str, span: EntitySpan) -> EntitySpan:
    matches = enumerate(_WIDE_CHARACTER.finditer(text), start=1)
    wide_ends = [match.end() + count for count, match in matches]  # in UTF-16
    start = span.start - bisect_right(wide_ends, span.start)
    end = span.end - bisect_right(wide_ends, span.end)
    return span._replace(start=start, end=end)


def _is_at_offsets(text: str, span: EntitySpan) -> bool:
    if not 0 <= span.start < span.end <= len(text):
        return False
    words = text[span.start : span.end].strip()
    return bool(words) and span.quote in (None, words)


def _rate_fit(text: str, span: EntitySpan) -> int:
    """Rates how likely a person chose these offsets, with a point for each end at a word's edge."""
    if not _is_at_offsets(text, span):
        return 0
    words = locate_words(text)
    points = 1
    if any(start == span.start for start, _ in words):
        points += 1
    if any(end == span.end for _, end in words):
        points += 1
    return points
