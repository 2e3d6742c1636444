"""A table's cells, which can be anything: as text, as arrays, and the most that they may hold."""

import ast
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from .config import Texts

if TYPE_CHECKING:
    import pandas as pd


T = TypeVar("T")
Arrays = dict[str, np.ndarray]  # by name

MOST_CHARACTERS = 10_000_000  # in a cell or a line: War and Peace, three times over
MOST_DOCUMENT_BYTES = 10**9  # of a JSON document or a workbook, which is read whole
MOST_DEPTH = 100  # of lists and objects within each other
# Text packs to between a third and a tenth. A small file may pack better, and does no harm.
MOST_TIMES_PACKED, ALWAYS_UNPACKED_BYTES = 100, 100 * 10**6
MOST_CLASSES, MOST_LABELS, MOST_TAGS = 50_000, 10_000, 2_000
MOST_ROWS_TIMES_LABELS = 10**9  # each row has a byte for every label

TOO_DEEP = f"has lists or objects nested deeper than the limit of {MOST_DEPTH} levels"

_NEVER_MISSING = (str, int, bool, list, tuple, dict, bytes)

_STRING = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?')
# A string, a mark or a word. NumPy's names for types match too, outside the group.
_LITERAL = re.compile(
    r"""(?:np\.\w+|array|list)(?=\()|,\s*dtype=[^)]*+|"""
    r"""([bu]?'(?:[^'\\]|\\.)*+'|[bu]?"(?:[^"\\]|\\.)*+"|[^][{}(),:\s'"]++|\S)"""
)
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


class CellError(ValueError):
    """A cell that cannot be what its column is for. Whoever knows the table adds the place."""


class Words(str):
    """A text that came as a list of words, or whose labels say where its words are."""

    offsets: Sequence[tuple[int, int]]  # where each word starts and ends


def divided(text: str, offsets: Iterable[tuple[int, int]]) -> Words:
    words = Words(text)
    words.offsets = list(offsets)
    return words


def joined_words(words: Sequence[str]) -> Words:
    ends = np.cumsum([len(word) + 1 for word in words]).tolist()
    places = ((end - len(word) - 1, end - 1) for word, end in zip(words, ends, strict=True))
    return divided(" ".join(words), places)


def structured(cell: object) -> Any:
    """The cell as a list or a dict, also from its text in JSON, or as Python or NumPy print it."""
    value = plain(cell)
    if isinstance(value, str) and (text := value.strip())[:1] + text[-1:] in ("[]", "{}"):
        if too_deep_at(text):
            raise CellError(TOO_DEEP)
        for read in (json.loads, _printed):
            try:
                value = read(text)
                break
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
        if isinstance(value, list) and ... in value:
            if value[3:-3] == [...]:
                raise CellError("holds a long list that NumPy has cut short. Save it as JSON")
            return cell
    return list(value) if isinstance(value, tuple | set) else value


def _printed(text: str) -> Any:
    """NumPy leaves the commas out, and Python would then join neighbouring strings into one."""
    parts = [","]
    for part in filter(None, _LITERAL.findall(text)):
        has_gap = parts[-1] not in "[{(,:" and part not in "]}),:"
        parts += [",", part] if has_gap else [part]
    return ast.literal_eval("".join(parts[1:]))


def label_list(cell: object) -> Any:
    """As `structured`. An object that only wraps a list of names is that list."""
    value = structured(cell)
    inner = structured(*value.values()) if isinstance(value, dict) and len(value) == 1 else None
    return inner if isinstance(inner, list) and all(isinstance(n, str) for n in inner) else value


def nested(cell: object, path: Sequence[str]) -> Any:
    """What stands under these keys in turn, or None. In a list, a key is an index or an item's."""
    if not path:
        return cell
    if isinstance(value := structured(cell), list):
        if not re.fullmatch(r"-?[0-9]+", path[0]):
            return [nested(each, path) for each in value]
        is_there = -len(value) <= int(path[0]) < len(value)
        return nested(value[int(path[0])], path[1:]) if is_there else None
    for size in range(len(path), 0, -1) if isinstance(value, dict) else ():  # a key may hold dots
        wanted = ".".join(path[:size])
        alike = (key for key in value if str(key).strip().casefold() == wanted.strip().casefold())
        if (key := wanted if wanted in value else next(alike, None)) is not None:
            return nested(value[key], path[size:])
    return None


def plain(cell: Any) -> Any:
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
        return joined_words([text_cell(each, encoding) for each in value])
    if isinstance(value, dict):
        raise CellError(
            f"holds an object, with the keys {', '.join(map(str, value))[:100]}. "
            "Save the one that you need as a column of its own"
        )
    return as_text(cell)


def words_cell(cell: object, encoding: str) -> str:
    """As `text_cell`, for a task that expects lists of words."""
    value = structured(cell)
    is_words = isinstance(value, list) and all(isinstance(each, str) for each in value)
    return text_cell(value if is_words else cell, encoding)


def label_cell(cell: object, encoding: str) -> str:
    if isinstance(value := label_list(cell), list):
        if len(value) > 1:
            raise CellError(
                f"holds several labels ({as_text(cell)[:60]}), and this task takes one for each "
                "row. Keep one, or train with --kind multilabel"
            )
        cell = next(iter(value), None)
    return text_cell(cell, encoding)


def mended(cell: Any, depth: int = 0) -> Any:
    """Half of a surrogate pair, which a text cut within an emoji has, becomes U+FFFD."""
    if isinstance(cell, str) and not cell.isascii():
        whole = cell.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return cell if whole == cell else whole
    if depth > MOST_DEPTH and isinstance(cell, list | tuple | dict):
        raise CellError(TOO_DEEP)
    if isinstance(cell, list | tuple):
        items = [mended(each, depth + 1) for each in cell]
        return cell if all(a is b for a, b in zip(items, cell, strict=True)) else items
    if isinstance(cell, dict):
        pairs = list(cell.items())
        return cell if (new := mended(pairs, depth - 1)) is pairs else dict(new)
    return cell


def as_column(array: np.ndarray) -> np.ndarray | Sequence[np.ndarray]:
    return array if array.ndim == 1 else list(array)


def as_array(column: "pd.Series") -> np.ndarray:
    cells = column.to_numpy()
    is_numeric = any(isinstance(cell, np.ndarray) and cell.dtype != object for cell in cells[:1])
    return np.stack(cells.tolist()) if is_numeric else cells


def objects(items: Iterable[object]) -> np.ndarray:
    """An array of one dimension, even of lists that happen to have one length."""
    return np.fromiter(items, object)


def taken(texts: Texts, rows: Iterable[int]) -> list[list[str]]:
    chosen = list(rows)
    return [[column[n] for n in chosen] for column in texts]


def joined_texts(*parts: Texts) -> list[list[str]]:
    return [[text for column in columns for text in column] for columns in zip(*parts, strict=True)]


def in_chunks(texts: Texts, size: int) -> Iterator[tuple[slice, Texts]]:
    for start in range(0, len(texts[0]), size):
        yield (rows := slice(start, start + size)), [column[rows] for column in texts]


def parts_as_bytes(parts: Mapping[str, Any]) -> bytes:
    """A file of a run or an export, with a dataclass of arrays and numbers for each task."""
    arrays: dict[str, Any] = {
        f"{task}/{name}": value
        for task, part in parts.items()
        for name, value in vars(part).items()
    }
    np.savez_compressed(file := io.BytesIO(), **arrays)
    return file.getvalue()


def parts_from_bytes(data: bytes, part: Callable[..., T]) -> dict[str, T]:
    fields: dict[str, dict[str, Any]] = {}
    with np.load(io.BytesIO(data)) as arrays:
        for key, value in arrays.items():
            task, _, name = key.rpartition("/")
            fields.setdefault(task, {})[name] = value if value.ndim else value.item()
    return {task: part(**each) for task, each in fields.items()}
