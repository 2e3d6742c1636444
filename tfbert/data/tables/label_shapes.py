"""Reads labels in other shapes: multi-hot cells, or several columns of one name."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tfbert.data.tables.header import find_columns
from tfbert.data.tables.table import Table
from tfbert.runtime.cells import CellError, as_text, parse_structure


def join_repeated_columns(table: Table, label: str) -> Table:
    """Reads columns that share the label's name as one list. Jira writes one for each label."""
    indices = find_columns(table.header, label)
    if len(indices) < 2:
        return table

    def read_labels(_: int, row: Sequence[Any]) -> list[str] | None:
        cells = (as_text(row[index]).strip() for index in indices)
        labels = list(dict.fromkeys(cell for cell in cells if cell))
        return labels if labels else None

    table = table.with_columns({table.header[indices[0]]: read_labels})
    return table.without_columns(indices[1:])


def name_multi_hot_labels(table: Table, text: str, label: str) -> Table:
    """Reads labels that are a 0 or a 1 for each class as the names of the classes with a 1.

    A list names its classes by their indices, and an object by its keys.
    """
    if table.options.has_words:
        return table
    first_cells = table.first_cells(label)
    if not first_cells or _parse_multi_hot(first_cells[0]) is None:
        return table

    label_index = table.index(label)
    text_index = table.index(text)
    list_lengths = set()  # an object counts as 0
    label_sets = set()
    has_bit_for_each_word = True
    for _, row in table.rows():
        cell = row[label_index]
        if as_text(cell).strip() in ("", "[]"):
            continue
        bits = _parse_multi_hot(cell)
        if bits is None:
            return table
        list_lengths.add(len(bits) if isinstance(parse_structure(cell), list) else 0)
        label_sets.add(tuple(_list_chosen_classes(bits)))
        if count_words(row[text_index]) != len(bits):
            has_bit_for_each_word = False

    has_lists = list_lengths != {0}
    # Lists may instead be class ids, as in [1] or in [0, 1] every time, or a tag for each word.
    may_be_ids = len(list_lengths) > 1 or list_lengths == {1} or len(label_sets) == 1
    if has_lists and (may_be_ids or has_bit_for_each_word):
        return table

    def read_names(_: int, row: Sequence[Any]) -> Any:
        bits = _parse_multi_hot(row[label_index])
        return row[label_index] if bits is None else _list_chosen_classes(bits)

    has_one_label_each = all(len(labels) == 1 for labels in label_sets)
    table = table.with_columns({table.header[label_index]: read_names})
    return replace(table, is_multilabel=not has_one_label_each)


def _parse_multi_hot(cell: Any) -> dict[str, Any] | None:
    """Returns a cell's 0 or 1 for each class, or None if it holds anything else."""
    try:
        value = parse_structure(cell)
    except CellError:
        return None
    bits = dict(enumerate(value)) if isinstance(value, list) else value
    if not isinstance(bits, dict) or not bits:
        return None
    if not all(isinstance(bit, int | float) and bit in (0, 1) for bit in bits.values()):
        return None
    return {str(name): bit for name, bit in bits.items()}


def _list_chosen_classes(bits: Mapping[str, Any]) -> list[str]:
    return [name for name, bit in bits.items() if bit]


def count_words(cell: object) -> int:
    """Counts the words in a cell, which is a list of words or a text."""
    return len(cell) if isinstance(cell, list) else len(as_text(cell).split())
