"""The most that an input may hold. Past these, a small file could take all of the memory."""

import re

import numpy as np

MOST_CHARACTERS = 10_000_000  # in a cell or a line: War and Peace, three times over
MOST_DOCUMENT_BYTES = 10**9  # of a JSON document or a workbook, which is read whole
MOST_DEPTH = 100  # of lists and objects within each other
# Text packs to between a third and a tenth. A small file may pack better, and does no harm.
MOST_TIMES_PACKED, ALWAYS_UNPACKED_BYTES = 100, 100 * 10**6
MOST_CLASSES, MOST_LABELS, MOST_TAGS = 50_000, 10_000, 2_000
MOST_ROWS_TIMES_LABELS = 10**9  # each row has a byte for every label

TOO_DEEP = f"has lists or objects nested deeper than the limit of {MOST_DEPTH} levels"

_STRING = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?')
_NO_BRACKET = bytes(set(range(256)) - set(b"[]{}\n"))


def too_deep_at(text: str) -> int | None:
    """The line at which a JSON text passes the limit, if it does. A parser would recurse first."""
    if text.count("[") + text.count("{") <= MOST_DEPTH:
        return None
    outside = _STRING.sub("", text).encode("ascii", "ignore")
    marks = np.frombuffer(outside.translate(None, _NO_BRACKET), np.uint8)
    steps = np.isin(marks, list(b"[{")).view(np.int8) - np.isin(marks, list(b"]}")).view(np.int8)
    is_deep = steps.cumsum(dtype=np.int32) > MOST_DEPTH
    return int((marks[: is_deep.argmax()] == ord("\n")).sum()) + 1 if is_deep.any() else None


def most_unpacked(packed_bytes: int) -> int:
    return max(ALWAYS_UNPACKED_BYTES, MOST_TIMES_PACKED * packed_bytes)
