"""A table's cells as text. Outside delimited files, a cell can be anything."""

from typing import Any

import numpy as np


class CellError(ValueError):
    """A cell that cannot be what its column is for. Whoever knows the table adds the place."""


def plain(cell: Any) -> Any:
    """The cell in Python's own types. A missing value is None."""
    if isinstance(cell, np.ndarray | np.generic):
        cell = cell.tolist()
    return None if isinstance(cell, float) and cell != cell else cell


def as_text(cell: object) -> str:
    """For showing or writing any cell."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if (value := plain(cell)) is None:
        return ""
    return str(value if isinstance(cell, np.ndarray) else cell)


def text_cell(cell: object, encoding: str) -> str:
    """The text that a model reads. A list of words is those words."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bytes):
        try:
            return cell.decode(encoding)
        except (UnicodeError, LookupError):
            raise CellError(
                f"holds bytes that are not {encoding} text. Name their encoding with --encoding"
            ) from None
    if isinstance(value := plain(cell), list | tuple):
        return " ".join(text_cell(each, encoding) for each in value)
    if isinstance(value, dict):
        raise CellError(
            f"holds an object, with the keys {', '.join(map(str, value))[:100]}. "
            "Save the one that you need as a column of its own"
        )
    return as_text(cell)


def label_cell(cell: object, encoding: str) -> str:
    if isinstance(value := plain(cell), list | tuple | set):
        if len(value) > 1:
            raise CellError(
                f"holds several labels ({as_text(cell)[:60]}), and a task takes one for each row. "
                "Keep one, or make a 0/1 column and a task for each label"
            )
        cell = next(iter(value), None)
    return text_cell(cell, encoding)


def mended(cell: Any) -> Any:
    """Half of a surrogate pair, which a text cut within an emoji has, becomes U+FFFD."""
    if isinstance(cell, str) and not cell.isascii():
        whole = cell.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return cell if whole == cell else whole
    if isinstance(cell, list | tuple):
        items = list(map(mended, cell))
        return cell if all(a is b for a, b in zip(items, cell, strict=True)) else items
    if isinstance(cell, dict):
        pairs = list(cell.items())
        return cell if (new := mended(pairs)) is pairs else dict(new)
    return cell
