"""The ways in which a table holds a question's answers. Each becomes their texts and offsets."""

import json
import re
from collections.abc import Sequence
from typing import Any

from tfbert.kinds.interface import LabelCell
from tfbert.labels import NO_VALUE, as_number
from tfbert.tables.cells import CellError, as_text, plain, structured
from tfbert.tasks import Task

_MOVED = "an answer is not at its offset, and was taken from the nearest place that has it"
_ABSENT = "the answer is not in the passage, so the question was left out"


def read_answers(task: Task, texts: Sequence[str], cells: Sequence[Any]) -> LabelCell:
    """`cells` are the answer's, and that of its offset."""
    given = _given(texts[1], *cells)
    if plain(cells[0]) is None or (given is None and not task.version_2_with_negative):
        return LabelCell("")
    found, note = [], ""
    for text, offset in given or ():
        if (place := _place(texts[1], text, offset)) is None:
            note = "one of several answers is not in the passage, and was left out"
            continue
        found.append(place)
        if offset is not None and place[0] != offset + len(text) - len(text.lstrip()):
            note = _MOVED
    if given and not found:
        return LabelCell("", _ABSENT)
    label = {"text": [texts[1][a:b] for a, b in found], "answer_start": [a for a, _ in found]}
    return LabelCell(json.dumps(label), note)


def _given(passage: str, cell: Any, offset: Any) -> list[tuple[str, int | None]] | None:
    """Each answer and its offset. An empty list says that there is none, and None says nothing."""
    # An answer such as "[1]" is text, though it looks like a list.
    value = cell if isinstance(cell, str) and cell != "[]" and cell in passage else structured(cell)
    if isinstance(value, dict) and isinstance(texts := structured(value.get("text")), list):
        starts = structured(value.get("answer_start")) or [None] * len(texts)
        value = [{"text": t, "answer_start": n} for t, n in zip(texts, starts, strict=False)]
    if not isinstance(value, list | dict):
        return [(text, _offset(offset))] if (text := as_text(cell)).strip() else None
    answers = [
        structured(each) if isinstance(each, dict) else {"text": each}
        for each in (value if isinstance(value, list) else [value])
    ]
    if any("text" not in each for each in answers):
        raise CellError("holds an object without `text`. Give each answer its `text`")
    found = [(as_text(each["text"]), _offset(each.get("answer_start"))) for each in answers]
    return [each for each in found if each[0].strip()]


def _offset(cell: Any) -> int | None:
    if (text := as_text(cell).strip()).casefold() in {"", *NO_VALUE}:
        return None
    if (number := as_number(text)) is None:
        raise CellError(f"has the `answer_start` {text[:40]!r}, which must be a number")
    return int(number)


def _place(passage: str, answer: str, offset: int | None) -> tuple[int, int] | None:
    """Where the answer stands. Without an offset, it is rather a whole word than a part of one."""
    if offset is not None and offset >= 0 and passage.startswith(answer, offset):
        start = offset + len(answer) - len(answer.lstrip())
        return start, start + len(answer.strip())
    pattern = r"\s+".join(map(re.escape, answer.split()))
    whole = [rf"(?<!\w){pattern}(?!\w)"] if offset is None else []
    for each in (case + own for own in (*whole, pattern) for case in ("", "(?i)")):
        if places := [match.span() for match in re.finditer(each, passage)]:
            return min(places, key=lambda place: abs(place[0] - (offset or 0)))
    return None
