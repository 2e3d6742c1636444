"""Columns of texts, which is how examples are passed around: one column, or two for pairs."""

from collections.abc import Iterable, Iterator, Sequence

# Indexed as texts[column][row]. All columns have the same length.
Texts = Sequence[Sequence[str]]


def select_texts(texts: Texts, rows: Iterable[int]) -> list[list[str]]:
    """Returns these rows of every column, in the order given."""
    row_list = list(rows)
    return [[column[row] for row in row_list] for column in texts]


def concatenate_texts(*parts: Texts) -> list[list[str]]:
    """Returns the rows of all parts, one part after another. The parts have the same columns."""
    columns = []
    for column_parts in zip(*parts, strict=True):
        columns.append([text for part in column_parts for text in part])
    return columns


def iter_text_chunks(texts: Texts, size: int) -> Iterator[tuple[slice, Texts]]:
    """Yields up to `size` rows at a time: the slice that selects them, and their texts."""
    row_count = len(texts[0])
    for start in range(0, row_count, size):
        rows = slice(start, start + size)
        yield rows, [column[rows] for column in texts]


def as_column_names(names: str | Sequence[str] | None) -> tuple[str, ...]:
    """Returns one name, several names or None as a tuple of names."""
    if isinstance(names, str):
        return (names,)
    return tuple(names or ())


def name_text_columns(count: int) -> tuple[str, ...]:
    """Returns the names that stored rows and exports give to text columns: text, text_b, text_3…"""
    later_names = [f"text_{number}" for number in range(3, count + 1)]
    return ("text", "text_b", *later_names)[:count]
