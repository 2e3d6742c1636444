"""A table with a row for each word, read as one with a row for each sentence."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import Any

from tfbert.data.tables.table import ROWS_TO_SEE, Rows, Table
from tfbert.runtime.cells import as_text
from tfbert.runtime.tags import OUTSIDE, has_prefixes


def as_sentences(table: Table, text: str, label: str) -> Table:
    """A sentence ends at an empty row, or where another column starts its next value."""
    if not table.options.has_words:
        labels = table.first_cells(label) if table.has(label) else []
        tags = {cell for cell in labels if isinstance(cell, str)}
        if OUTSIDE not in tags or not has_prefixes(tags):
            return table
    words = table.first_cells(text)
    if not all(isinstance(w, str | int | float) and len(str(w).split()) == 1 for w in words):
        return table
    if any(re.fullmatch(r"\[.+]", str(word)) for word in words[:1]):  # a list of words
        return table
    own = {table.index(name) for name in (text, label) if table.has(name)}
    column = _sentence_column(table, [n for n in range(len(table.header)) if n not in own])
    if column is None and all(row for _, row in islice(table.all_rows(), ROWS_TO_SEE)):
        return table

    def numbered() -> Iterator[tuple[int, int, Sequence[Any]]]:
        """Yields each word's row, after the number of its sentence and its place."""
        sentence = 0
        last_id = ""
        for place, row in table.all_rows():
            if not row:
                sentence += 1
                continue
            sentence_id = "" if column is None else as_text(row[column]).strip()
            if sentence_id and sentence_id != last_id:
                sentence += 1
                last_id = sentence_id
            yield sentence, place, row

    def rows() -> Rows:
        for _, group in groupby(numbered(), lambda each: each[0]):
            _, places, cells = zip(*group, strict=True)
            columns = [[as_text(cell) for cell in each] for each in zip(*cells, strict=True)]
            yield places[0], [each[0] if n == column else each for n, each in enumerate(columns)]

    unit = f"the sentence at {table.unit}"
    return table.adapt(unit=unit, all_rows=rows, holds_only_text=False, has_word_rows=True)


def _sentence_column(table: Table, among: Sequence[int]) -> int | None:
    """One that is named so, or else that with the most values, none of which ever comes back."""
    top, counts = [row for _, row in islice(table.rows(), 10 * ROWS_TO_SEE)], {}
    for n in among:
        runs = [mark for mark, _ in groupby(filter(None, (as_text(row[n]).strip() for row in top)))]
        is_named = bool(re.search("sent(ence|_?id|_?n|$)", table.header[n], re.IGNORECASE))
        if len(runs) < len(top) and (is_named or 1 < len(runs) == len(set(runs))):
            counts[n] = is_named, len(runs)
    return max(counts, key=counts.__getitem__, default=None)
