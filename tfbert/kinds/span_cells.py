"""Reads a question's answers from a table's cells, and finds each answer in its passage."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tfbert.kinds.label_spelling import MISSING_VALUE_WORDS, parse_number
from tfbert.kinds.reading import LabelCell, LabelReader
from tfbert.runtime.cells import CellError, as_text, parse_structure, to_python_value
from tfbert.runtime.task import Task

_MOVED_NOTE = "an answer is not at its offset, and was taken from the nearest place that has it"
_ONE_ABSENT_NOTE = "one of several answers is not in the passage, and was left out"
_ALL_ABSENT_NOTE = "the answer is not in the passage, so the question was left out"


class _Answer(NamedTuple):
    """An answer as the table gives it."""

    text: str
    offset: int | None  # in characters

    @property
    def stripped_offset(self) -> int | None:
        """The offset of the first character that is not a space."""
        if self.offset is None:
            return None
        return self.offset + len(self.text) - len(self.text.lstrip())


def build_answer_reader(rows: Iterable[tuple[str, Any]]) -> LabelReader:
    """Returns the reader of a table's answers, which is the same for every table."""
    return _read_answers


def _read_answers(task: Task, texts: Sequence[str], cells: Sequence[Any]) -> LabelCell:
    passage = texts[1]
    answer_cell, offset_cell = cells
    answers = _parse_answers(passage, answer_cell, offset_cell)
    if to_python_value(answer_cell) is None:
        return LabelCell("")
    if answers is None:
        # A blank means "no answer" only where a question may have none.
        if not task.version_2_with_negative:
            return LabelCell("")
        answers = []

    answer_texts = []
    starts = []
    note = ""
    for answer in answers:
        span = _locate_answer(passage, answer)
        if span is None:
            note = _ONE_ABSENT_NOTE
            continue
        start, end = span
        answer_texts.append(passage[start:end])
        starts.append(start)
        if answer.offset is not None and start != answer.stripped_offset:
            note = _MOVED_NOTE
    if answers and not starts:
        return LabelCell("", _ALL_ABSENT_NOTE)
    return LabelCell(json.dumps({"text": answer_texts, "answer_start": starts}), note)


def _parse_answers(passage: str, cell: Any, offset_cell: Any) -> list[_Answer] | None:
    """Returns a cell's answers. An empty list says that there is none, and None is a blank cell."""
    # An answer such as "[1]" is text, though it looks like a list.
    is_quoted_from_passage = isinstance(cell, str) and cell != "[]" and cell in passage
    value = cell if is_quoted_from_passage else parse_structure(cell)

    if isinstance(value, dict):
        items = _split_answer_object(value)
    elif isinstance(value, list):
        items = value
    else:
        text = as_text(cell)
        if not text.strip():
            return None
        return [_Answer(text, _parse_offset(offset_cell))]

    objects = [
        parse_structure(item) if isinstance(item, dict) else {"text": item} for item in items
    ]
    if any("text" not in fields for fields in objects):
        raise CellError("holds an object without `text`. Give each answer its `text`")
    answers = []
    for fields in objects:
        text = as_text(fields["text"])
        offset = _parse_offset(fields.get("answer_start", fields.get("start")))
        if text.strip():
            answers.append(_Answer(text, offset))
    return answers


def _split_answer_object(fields: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns an object for each answer. `fields` has one answer, or lists of texts and offsets."""
    texts = parse_structure(fields.get("text"))
    if not isinstance(texts, list):
        return [fields]
    starts = parse_structure(fields.get("answer_start")) or [None] * len(texts)
    pairs = zip(texts, starts, strict=False)
    return [{"text": text, "answer_start": start} for text, start in pairs]


def _parse_offset(cell: Any) -> int | None:
    text = as_text(cell).strip()
    if not text or text.casefold() in MISSING_VALUE_WORDS:
        return None
    number = parse_number(text)
    if number is None:
        raise CellError(f"has the `answer_start` {text[:40]!r}, which must be a number")
    return int(number)


def _locate_answer(passage: str, answer: _Answer) -> tuple[int, int] | None:
    """Returns the answer's start and end in the passage, or None if the passage lacks it.

    An answer that is not at its offset is taken from the nearest place that has it. Without an
    offset, whole words are preferred to parts of words. The same case is preferred to another.
    """
    start = answer.stripped_offset
    offset = answer.offset or 0
    if start is not None and offset >= 0 and passage.startswith(answer.text, offset):
        return start, start + len(answer.text.strip())

    anywhere = r"\s+".join(map(re.escape, answer.text.split()))
    as_whole_words = rf"(?<!\w){anywhere}(?!\w)"
    patterns = [as_whole_words, anywhere] if answer.offset is None else [anywhere]
    for pattern in patterns:
        for flags in (re.NOFLAG, re.IGNORECASE):
            spans = [match.span() for match in re.finditer(pattern, passage, flags)]
            if spans:
                return min(spans, key=lambda span: abs(span[0] - offset))
    return None
