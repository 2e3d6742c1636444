"""Limits on the size of a user's input, so that a bad file is refused before it fills memory."""

import re

import numpy as np

MAX_CELL_CHARACTERS = 10_000_000  # also of a line: War and Peace, three times over
MAX_DOCUMENT_BYTES = 10**9  # of a JSON document or a workbook, which is read whole
MAX_NESTING_DEPTH = 100  # of lists and objects within each other

# Text compresses to between a third and a tenth of its size.
MAX_COMPRESSION_RATIO = 100
# A small file may compress better than that, and does no harm.
ALWAYS_UNPACKED_BYTES = 100 * 10**6

MAX_CLASSES = 50_000
MAX_LABELS = 10_000  # of a multi-label task
MAX_TAGS = 2_000
MAX_ROWS_TIMES_LABELS = 10**9  # each row has a byte for every label

# The end of a message. It follows the name of the file, the line or the cell.
TOO_DEEP = f"has lists or objects nested deeper than the limit of {MAX_NESTING_DEPTH} levels"

_JSON_STRING = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?')
_ALL_BUT_BRACKETS_AND_NEWLINES = bytes(set(range(256)) - set(b"[]{}\n"))


def find_too_deep_line(text: str) -> int | None:
    """Returns the number of the line at which a JSON text passes the nesting limit, or None.

    It counts brackets, because a parser would overflow its stack before it could report the depth.
    """
    if text.count("[") + text.count("{") <= MAX_NESTING_DEPTH:
        return None
    outside_strings = _JSON_STRING.sub("", text).encode("ascii", "ignore")
    brackets_and_newlines = outside_strings.translate(None, _ALL_BUT_BRACKETS_AND_NEWLINES)
    characters = np.frombuffer(brackets_and_newlines, np.uint8)

    opens = np.isin(characters, list(b"[{")).view(np.int8)
    closes = np.isin(characters, list(b"]}")).view(np.int8)
    is_too_deep = (opens - closes).cumsum(dtype=np.int32) > MAX_NESTING_DEPTH
    if not is_too_deep.any():
        return None
    before_fault = characters[: is_too_deep.argmax()]
    return int(np.count_nonzero(before_fault == ord("\n"))) + 1


def compute_unpacked_limit(packed_bytes: int) -> int:
    """Returns the largest size, in bytes, to which a compressed file of this size may unpack."""
    return max(ALWAYS_UNPACKED_BYTES, MAX_COMPRESSION_RATIO * packed_bytes)
