"""Reads a table with a row for each word as one with a row for each sentence."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, islice

from tfbert.data.tables.table import SAMPLE_ROWS, Rows, Table
from tfbert.runtime.cells import as_text
from tfbert.runtime.tags import OUTSIDE, has_prefixes

_SAMPLE_WORDS = 10 * SAMPLE_ROWS  # enough to span many sentences
_SENTENCE_ID_NAME = re.compile("sent(ence|_?id|_?n|$)", re.IGNORECASE)
_PRINTED_LIST = re.compile(r"\[.+]")


def group_words_into_sentences(table: Table, text: str, label: str) -> Table:
    """Joins the rows of each sentence into one, whose cells are lists. Other tables are unchanged.

    A sentence ends at an empty row, or where a column of sentence ids starts its next value.
    """
    if not _may_be_tagged(table, label) or not _holds_single_words(table, text):
        return table
    id_column = _find_sentence_id_column(table, text, label)
    if id_column is None and not _has_empty_rows(table):
        return table

    def rows() -> Rows:
        for place, word_rows in _read_sentences(table, id_column):
            cells: list[object] = []
            for index, column in enumerate(zip(*word_rows, strict=True)):
                texts = [as_text(cell) for cell in column]
                cells.append(texts[0] if index == id_column else texts)
            yield place, cells

    unit = f"the sentence at {table.unit}"
    return table.adapt(unit=unit, all_rows=rows, holds_only_text=False, has_word_rows=True)


def _may_be_tagged(table: Table, label: str) -> bool:
    """Tells whether the task tags words, or the labels look like tags such as B-PER and O."""
    if table.options.has_words:
        return True
    if not table.has(label):
        return False
    tags = {cell for cell in table.first_cells(label) if isinstance(cell, str)}
    return OUTSIDE in tags and has_prefixes(tags)


def _holds_single_words(table: Table, text: str) -> bool:
    cells = table.first_cells(text)
    if cells and _PRINTED_LIST.fullmatch(str(cells[0])):
        return False
    return all(
        isinstance(cell, str | int | float) and len(str(cell).split()) == 1 for cell in cells
    )


def _has_empty_rows(table: Table) -> bool:
    return any(not row for _, row in islice(table.all_rows(), SAMPLE_ROWS))


def _find_sentence_id_column(table: Table, text: str, label: str) -> int | None:
    """Returns the index of the column that tells sentences apart, if there is one.

    A column that is named like that wins. Otherwise it is the one with the most values, of those
    in which no value ever comes back.
    """
    task_columns = {table.index(name) for name in (text, label) if table.has(name)}
    rows = [row for _, row in islice(table.rows(), _SAMPLE_WORDS)]
    ranks = {}
    for index, name in enumerate(table.header):
        if index in task_columns:
            continue
        cells = (as_text(row[index]).strip() for row in rows)
        # The value of each run of equal cells. An id may stand on a sentence's first row alone.
        runs = [value for value, _ in groupby(cell for cell in cells if cell)]
        spans_several_rows = len(runs) < len(rows)
        is_named_like_id = _SENTENCE_ID_NAME.search(name) is not None
        never_repeats = len(runs) > 1 and len(set(runs)) == len(runs)
        if spans_several_rows and (is_named_like_id or never_repeats):
            ranks[index] = (is_named_like_id, len(runs))
    return max(ranks, key=lambda index: ranks[index], default=None)


def _read_sentences(
    table: Table, id_column: int | None
) -> Iterator[tuple[int, list[Sequence[object]]]]:
    """Yields the place of each sentence's first word, and the rows of its words."""
    first_place = 0
    word_rows: list[Sequence[object]] = []
    current_id = ""
    for place, row in table.all_rows():
        # With ids, a sentence may go on in the next part. Without, a file's end also ends it.
        ends_sentence = not row or (id_column is None and place in table.part_starts)
        if row and id_column is not None:
            sentence_id = as_text(row[id_column]).strip()
            if sentence_id and sentence_id != current_id:
                current_id = sentence_id
                ends_sentence = True
        if ends_sentence and word_rows:
            yield first_place, word_rows
            word_rows = []
        if row:
            if not word_rows:
                first_place = place
            word_rows.append(row)
    if word_rows:
        yield first_place, word_rows
