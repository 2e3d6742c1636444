"""Reads a table's cells, which can hold anything, as Python values, as texts and as labels."""

import ast
import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from .limits import MAX_NESTING_DEPTH, TOO_DEEP, find_too_deep_line
from .words import join_words

_NEVER_MISSING = (str, int, bool, list, tuple, dict, bytes)
_PARSE_ERRORS = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)

# The tokens of a list or a dict as Python or NumPy prints it. NumPy's names for types match outside
# the group, so `findall` gives an empty string for them.
_TYPE_NAME = r"(?:np\.\w+|array|list)(?=\()|,\s*dtype=[^)]*+"
_QUOTED_STRING = r"""[bu]?'(?:[^'\\]|\\.)*+'|[bu]?"(?:[^"\\]|\\.)*+["]"""
_BARE_WORD = r"""[^][{}(),:\s'"]++"""
_PRINTED_TOKEN = re.compile(rf"{_TYPE_NAME}|({_QUOTED_STRING}|{_BARE_WORD}|\S)")


class CellError(ValueError):
    """A cell that its column cannot take. The code that knows the table adds the file and line."""


def to_python_value(cell: Any) -> Any:
    """Returns the cell in Python's own types, and None for any library's missing value."""
    if type(cell) in _NEVER_MISSING:  # most cells, and this runs for each
        return cell
    if isinstance(cell, np.ndarray | np.generic):
        cell = cell.tolist()
    elif hasattr(cell, "as_py"):  # a scalar of Arrow
        cell = cell.as_py()
    return None if _is_missing(cell) else cell


def _is_missing(value: Any) -> bool:
    """Recognises NaN, NaT and pandas' NA without importing pandas, which an export lacks."""
    if isinstance(value, _NEVER_MISSING):
        return False
    # NaN and NaT differ from themselves, and any comparison with NA gives NA.
    differs = value != value
    return differs is True or differs is np.True_ or differs is value


def as_text(cell: object) -> str:
    """Returns any cell as a text to show or to write. A missing value is the empty string."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    value = to_python_value(cell)
    if value is None:
        return ""
    return str(value if isinstance(cell, np.ndarray) else cell)


def parse_structure(cell: object) -> Any:
    """Returns the list or the dict that a cell holds, and any other cell as a Python value.

    A text is parsed if it spells a list or a dict, in JSON or as Python or NumPy prints it.
    """
    value = to_python_value(cell)
    if not isinstance(value, str):
        return list(value) if isinstance(value, tuple | set) else value
    stripped = value.strip()
    is_in_brackets = stripped[:1] + stripped[-1:] in ("[]", "{}")
    if not is_in_brackets:
        return value

    parsed = _parse_list_or_dict(value)
    if isinstance(parsed, list) and Ellipsis in parsed:
        # NumPy prints three items from each end of a long array, with "..." between them.
        if parsed[3:-3] == [Ellipsis]:
            raise CellError("holds a long list that NumPy has cut short. Save it as JSON")
        return cell  # prose, such as "[...]"
    return list(parsed) if isinstance(parsed, tuple | set) else parsed


def _parse_list_or_dict(text: str) -> Any:
    """Returns the value that a text spells, or the text itself if no parser accepts it."""
    stripped = text.strip()
    if find_too_deep_line(stripped):
        raise CellError(TOO_DEEP)
    for parse in (json.loads, _parse_printed_value):
        try:
            return parse(stripped)
        except _PARSE_ERRORS:
            continue
    return text


def _parse_printed_value(text: str) -> Any:
    """Parses a list or a dict as Python or NumPy prints it.

    NumPy leaves the commas out. They are put back, or Python would join neighbouring strings.
    """
    tokens: list[str] = []
    for token in _PRINTED_TOKEN.findall(text):
        if not token:
            continue
        lacks_comma = tokens and tokens[-1] not in "[{(,:" and token not in "]}),:"
        if lacks_comma:
            tokens.append(",")
        tokens.append(token)
    return ast.literal_eval("".join(tokens))


def parse_label_list(cell: object) -> Any:
    """Parses a cell as `parse_structure` does, but unwraps a dict that only holds a list of names.

    So `{"choices": ["a", "b"]}` gives `["a", "b"]`.
    """
    value = parse_structure(cell)
    if isinstance(value, dict) and len(value) == 1:
        [only_value] = value.values()
        wrapped = parse_structure(only_value)
        if _is_list_of_strings(wrapped):
            return wrapped
    return value


def _is_list_of_strings(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def get_nested(cell: object, path: Sequence[str]) -> Any:
    """Follows a path of keys into a cell, and returns the value there, or None.

    In a list, a number is an index, and any other key is looked up in every item.
    """
    if not path:
        return cell
    value = parse_structure(cell)
    if isinstance(value, list):
        return _get_from_list(value, path)
    if isinstance(value, dict):
        return _get_from_dict(value, path)
    return None


def _get_from_list(items: list[Any], path: Sequence[str]) -> Any:
    is_index = re.fullmatch(r"-?[0-9]+", path[0])
    if not is_index:
        return [get_nested(item, path) for item in items]
    index = int(path[0])
    if -len(items) <= index < len(items):
        return get_nested(items[index], path[1:])
    return None


def _get_from_dict(mapping: dict[Any, Any], path: Sequence[str]) -> Any:
    # A key may itself hold dots, so the longest start of the path that is a key wins.
    for length in range(len(path), 0, -1):
        key = _find_key(mapping, ".".join(path[:length]))
        if key is not None:
            return get_nested(mapping[key], path[length:])
    return None


def _find_key(mapping: dict[Any, Any], name: str) -> Any:
    """Returns the key with this name, or else one that differs only in case and outer spaces."""
    if name in mapping:
        return name
    folded_name = fold_name(name)
    for key in mapping:
        if fold_name(key) == folded_name:
            return key
    return None


def fold_name(name: object) -> str:
    """Returns a column's or a key's name as it is compared: without case or outer spaces."""
    return str(name).strip().casefold()


def read_text_cell(cell: object, encoding: str) -> str:
    """Returns the text that a model reads from a cell. A list of words becomes `Words`."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bytes):
        try:
            return cell.decode(encoding)
        except (UnicodeError, LookupError):
            raise CellError(
                f"holds bytes that are not {encoding} text. Name their encoding with --encoding"
            ) from None
    value = to_python_value(cell)
    if isinstance(value, list | tuple):
        return join_words([read_text_cell(word, encoding) for word in value])
    if isinstance(value, dict):
        keys = ", ".join(map(str, value))
        raise CellError(
            f"holds an object, with the keys {keys[:100]}. "
            "Save the one that you need as a column of its own"
        )
    return as_text(cell)


def read_words_cell(cell: object, encoding: str) -> str:
    """Returns a cell's text for a task that expects words, so a printed list is parsed too."""
    value = parse_structure(cell)
    if _is_list_of_strings(value):
        return read_text_cell(value, encoding)
    return read_text_cell(cell, encoding)


def read_label_cell(cell: object, encoding: str) -> str:
    """Returns a cell's one label, which may stand in a list. An empty list gives no label."""
    value = parse_label_list(cell)
    if not isinstance(value, list):
        return read_text_cell(cell, encoding)
    if len(value) > 1:
        raise CellError(
            f"holds several labels ({as_text(cell)[:60]}), and this task takes one for each "
            "row. Keep one, or train with --kind multilabel"
        )
    return read_text_cell(value[0], encoding) if value else ""


def repair_surrogates(cell: Any, depth: int = 0) -> Any:
    """Replaces each half of a surrogate pair by U+FFFD, also within lists and dicts.

    A text that was cut within an emoji has such a half. A cell that needs no repair is returned
    itself, so a caller can tell with `is`.
    """
    if isinstance(cell, str):
        if cell.isascii():
            return cell
        repaired = cell.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return cell if repaired == cell else repaired
    if depth > MAX_NESTING_DEPTH and isinstance(cell, list | tuple | dict):
        raise CellError(TOO_DEEP)
    if isinstance(cell, list | tuple):
        items = [repair_surrogates(item, depth + 1) for item in cell]
        is_unchanged = all(new is old for new, old in zip(items, cell, strict=True))
        return cell if is_unchanged else items
    if isinstance(cell, dict):
        pairs = list(cell.items())
        # A list of pairs is two levels, where the dict is one.
        repaired_pairs = repair_surrogates(pairs, depth - 1)
        return cell if repaired_pairs is pairs else dict(repaired_pairs)
    return cell
