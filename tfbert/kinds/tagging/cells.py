"""The ways in which a table holds a text's tags. Each becomes a tag and a place for every word."""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from typing import Any

from tfbert.console import counted
from tfbert.kinds.interface import LabelCell
from tfbert.kinds.tagging.decoding import words_of
from tfbert.kinds.tagging.schemes import OUTSIDE, bio_tag
from tfbert.tables.cells import CellError, Words, as_text, structured
from tfbert.tasks import Task

# What annotation tools call the parts of a span.
_START, _END = ("start", "start_offset", "begin"), ("end", "end_offset")
_TYPE = ("type", "label", "labels", "entity_group", "entity", "tag")

Offsets = Sequence[tuple[int, int]]


def read_tags(task: Task, texts: Sequence[str], cells: Sequence[Any]) -> LabelCell:
    [text], value = texts, structured(cells[0])
    if isinstance(value, dict) and value.keys() == {"tags", "starts", "ends"}:  # a record set's own
        return _cell(list(value["tags"]), list(zip(value["starts"], value["ends"], strict=True)))
    if isinstance(value, dict):
        value = structured(value["entities"]) if "entities" in value else _transposed(value)
    elif not isinstance(value, list):
        value = as_text(value).split() or None
    if value is None or (not value and isinstance(text, Words)):
        return LabelCell("")
    if all(isinstance(structured(each), list | dict) for each in value):
        return _from_spans(text, [_span(text, structured(each)) for each in value])
    tags = [as_text(each).strip() for each in value]
    words = (
        text.offsets if isinstance(text, Words) else [m.span() for m in re.finditer(r"\S+", text)]
    )
    if len(tags) != len(words) or not all(tags):
        raise CellError(
            f"has {counted(sum(map(bool, tags)), 'tag')} for {counted(len(words), 'word')}. "
            "Give each word one tag"
        )
    return _cell(tags, words)


def _cell(tags: list[str], words: Offsets, note: str = "") -> LabelCell:
    starts, ends = ([int(word[n]) for word in words] for n in (0, 1))
    return LabelCell(json.dumps({"tags": tags, "starts": starts, "ends": ends}), note)


def _transposed(columns: Mapping[str, Any]) -> list[Any]:
    """A list for each part of the spans, as Hugging Face's data sets have them, or one span."""
    if not all(isinstance(structured(each), list) for each in columns.values()):
        return [columns]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=False)]


def _span(text: str, given: Any) -> tuple[int, int, str]:
    parts = given
    if isinstance(given, dict):
        parts = [
            next((given[k] for k in keys if k in given), None) for keys in (_START, _END, _TYPE)
        ]
    try:
        start, end, name = int(parts[0]), int(parts[1]), structured(parts[2])
        [name] = name if isinstance(name, list) else [name]
    except (ValueError, TypeError, IndexError):
        name = None
    if not (type_ := as_text(name).strip()):
        raise CellError(
            f"has the span {str(given)[:80]}, and each needs a start, an end and a type"
        )
    quoted = given.get("text") if isinstance(given, dict) else None
    is_other = quoted is not None and str(quoted).strip() != text[start:end].strip()
    if not 0 <= start < end <= len(text) or not text[start:end].strip() or is_other:
        raise CellError(
            f"has the span {str(given)[:80]}, but its text has {text[start:end][:40]!r} there. "
            "Count characters from 0, and end a span after its last"
        )
    return start, end, type_


def _from_spans(text: str, spans: list[tuple[int, int, str]]) -> LabelCell:
    words, note = words_of(text), ""
    starts, ends = ([word[n] for word in words] for n in (0, 1))
    tags = [OUTSIDE] * len(words)
    for start, end, type_ in sorted(set(spans), key=lambda span: (span[0] - span[1], span)):
        first, stop = bisect_right(ends, start), bisect_left(starts, end)
        if set(tags[first:stop]) != {OUTSIDE}:
            note = "spans overlap, and only the longest was kept"
            continue
        if starts[first] < start or ends[stop - 1] > end:
            note = note or "a span starts or ends within a word, and now holds all of it"
        tags[first:stop] = [bio_tag("B", type_), *[bio_tag("I", type_)] * (stop - first - 1)]
    return _cell(tags, words, note)
