"""Reads a text's tags from a table's cell, which has a tag for each word or a list of spans."""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from tfbert.kinds.entity_spans import (
    EntitySpan,
    has_wide_characters,
    locate_span,
    parse_span,
    weigh_evidence_for_utf16,
)
from tfbert.kinds.reading import LabelCell, LabelReader
from tfbert.runtime.cells import CellError, as_text, parse_structure
from tfbert.runtime.errors import counted
from tfbert.runtime.tag_decoder import locate_words
from tfbert.runtime.tags import OUTSIDE, join_tag
from tfbert.runtime.task import Task
from tfbert.runtime.words import Words

_OVERLAP_NOTE = "spans overlap, and only the longest was kept"
_WIDENED_NOTE = "a span starts or ends within a word, and now holds all of it"


def build_tag_reader(rows: Iterable[tuple[str, Any]]) -> LabelReader:
    """Returns the reader of a table's tags, given each row's text and cell.

    A browser counts an emoji as two characters. Only the whole table shows whether its offsets do.
    """
    evidence = 0
    for text, cell in rows:
        if not has_wide_characters(text):
            continue
        try:
            spans = _parse_spans(_list_items(cell))
        except CellError:
            continue  # reading the row will report the fault, with its line
        for span in spans or ():
            evidence += weigh_evidence_for_utf16(text, span)
    return partial(_read_tags, is_utf16=evidence > 0)


def build_tag_label(tags: list[str], word_offsets: Sequence[tuple[int, int]]) -> dict[str, Any]:
    """Returns a text's label, from the tag of each word and its start and end in characters."""
    return {
        "tags": tags,
        "starts": [int(start) for start, _ in word_offsets],
        "ends": [int(end) for _, end in word_offsets],
    }


def _read_tags(task: Task, texts: Sequence[str], cells: Sequence[Any], is_utf16: bool) -> LabelCell:
    [text] = texts
    value = parse_structure(cells[0])
    is_from_record_set = isinstance(value, dict) and value.keys() == {"tags", "starts", "ends"}
    if is_from_record_set:
        word_offsets = list(zip(value["starts"], value["ends"], strict=True))
        return _encode_label(list(value["tags"]), word_offsets)

    items = _list_items(value)
    # An empty list means "no entities" beside a string, and "not labelled" beside a list of words.
    if items is None or (not items and isinstance(text, Words)):
        return LabelCell("")
    spans = _parse_spans(items)
    if spans is None:
        return _read_word_tags(text, items)
    return _convert_spans_to_tags(text, spans, is_utf16)


def _list_items(cell: Any) -> list[Any] | None:
    """Returns the tags or the spans in a cell, unparsed, or None for a blank cell."""
    value = parse_structure(cell)
    if isinstance(value, list):
        return value
    if not isinstance(value, dict):
        return as_text(value).split() or None
    if "entities" in value:
        return parse_structure(value["entities"])
    return _split_span_object(value)


def _split_span_object(fields: Mapping[str, Any]) -> list[Any]:
    """Returns an object for each span.

    `fields` is one span or, as in Hugging Face's data sets, has a list for each part of the spans.
    """
    has_only_lists = all(isinstance(parse_structure(value), list) for value in fields.values())
    if not has_only_lists:
        return [fields]
    return [dict(zip(fields, parts, strict=True)) for parts in zip(*fields.values(), strict=False)]


def _parse_spans(items: list[Any] | None) -> list[EntitySpan] | None:
    """Returns the items as spans, or None if they are no spans."""
    if items is None or not all(isinstance(parse_structure(item), list | dict) for item in items):
        return None
    return [parse_span(parse_structure(item)) for item in items]


def _read_word_tags(text: str, items: list[Any]) -> LabelCell:
    tags = [as_text(item).strip() for item in items]
    word_offsets: Sequence[tuple[int, int]]
    if isinstance(text, Words):
        word_offsets = text.offsets
    else:
        word_offsets = [match.span() for match in re.finditer(r"\S+", text)]
    if len(tags) != len(word_offsets) or not all(tags):
        tag_count = len(tags) - tags.count("")
        raise CellError(
            f"has {counted(tag_count, 'tag')} for {counted(len(word_offsets), 'word')}. "
            "Give each word one tag"
        )
    return _encode_label(tags, word_offsets)


def _convert_spans_to_tags(text: str, spans: list[EntitySpan], is_utf16: bool) -> LabelCell:
    """Returns BIO tags for the text's words. Of spans that overlap, the longest is kept."""
    note = ""
    entities = set()
    for span in spans:
        located = locate_span(text, span, is_utf16)
        entities.add(located.span._replace(quote=None))  # so that a repeated span counts once
        if not note:
            note = located.note
    longest_first = sorted(entities, key=lambda entity: (entity.start - entity.end, entity))

    word_offsets = locate_words(text)
    word_starts = [start for start, _ in word_offsets]
    word_ends = [end for _, end in word_offsets]
    tags = [OUTSIDE] * len(word_offsets)
    for start, end, entity_type, _ in longest_first:
        first_word = bisect_right(word_ends, start)
        end_word = bisect_left(word_starts, end)
        if set(tags[first_word:end_word]) != {OUTSIDE}:
            note = _OVERLAP_NOTE
            continue
        splits_a_word = word_starts[first_word] < start or word_ends[end_word - 1] > end
        if splits_a_word and not note:
            note = _WIDENED_NOTE
        tags[first_word] = join_tag("B", entity_type)
        for word in range(first_word + 1, end_word):
            tags[word] = join_tag("I", entity_type)
    return _encode_label(tags, word_offsets, note)


def _encode_label(
    tags: list[str], word_offsets: Sequence[tuple[int, int]], note: str = ""
) -> LabelCell:
    return LabelCell(json.dumps(build_tag_label(tags, word_offsets)), note)
