"""Selects the n-grams of the train rows that a model knows, and computes the IDF of each.

A run and its exports hold this table, so it decides what they reveal of the train texts.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfbert.heads.ngram_model.identifiers import remove_rare_identifiers
from tfbert.runtime.cleaning import clean_column
from tfbert.runtime.ngram_features import KEY_LIMIT, compute_ngram_keys
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts
from tfbert.runtime.tokenizer import Tokenizer, Tokens

# An n-gram of only one row predicts nothing, and an export would give it away.
_MIN_ROWS = 2
# An n-gram in this many rows is no trace of one identifier, even if identifiers are all that hold
# it. Texts that are lists of codes have no other n-grams.
_MIN_ROWS_IN_IDENTIFIERS = 8
_MAX_NGRAMS = 100_000
_ROWS_PER_BATCH = 2048


class NgramTable(NamedTuple):
    """The n-grams that a model knows."""

    keys: np.ndarray  # sorted; the last is `KEY_LIMIT`, which stands for every unknown n-gram
    idf: np.ndarray  # of each key


class _Cell(NamedTuple):
    """A text that counts towards the table."""

    row_id: int
    text: str
    ids: np.ndarray


def build_ngram_table(
    task: Task, tokenizer: Tokenizer, texts: Texts, tokens: Sequence[Tokens]
) -> NgramTable:
    """Builds the table of the n-grams that stand in the most rows.

    `tokens` are those of each column of `texts`. An n-gram counts once for a row, however many of
    the row's columns hold it. Within a rare identifier, only a common n-gram counts.
    """
    cells = _list_distinct_cells(texts, tokens, main_column=task.main_text)
    counts = _count_rows(cells)
    hidden = _hide_rare_identifiers(cells, task, tokenizer)
    if hidden is not None:
        common = counts[counts >= _MIN_ROWS_IN_IDENTIFIERS]
        counts = common.combine_first(_count_rows(hidden)).sort_index()
    keys = counts.index.to_numpy()
    row_counts = counts.to_numpy(np.int64)

    commonest = np.sort(np.argsort(-row_counts, kind="stable")[:_MAX_NGRAMS])
    kept = commonest[row_counts[commonest] >= _MIN_ROWS]

    total_rows = len({cell.row_id for cell in cells})
    idf = 1 + np.log((1 + total_rows) / (1 + np.append(row_counts[kept], 1)))
    # An unknown n-gram says nothing of a text. If both texts of a pair have it, it says much.
    if len(texts) != 2:
        idf[-1] = 0
    return NgramTable(np.append(keys[kept], KEY_LIMIT), idf.astype(np.float32))


def _list_distinct_cells(
    texts: Texts, tokens: Sequence[Tokens], main_column: int | None
) -> list[_Cell]:
    """Lists the texts in the order of their rows, without duplicates.

    Rows that share their main text are one row. A text beside it, such as a product's name, counts
    once for each main text.
    """
    ids_by_column = list(map(_split_ids, tokens))
    row_of_main_text: dict[bytes, int] = {}
    cells: dict[tuple[bytes, bytes], _Cell] = {}
    for row, token_ids in enumerate(zip(*ids_by_column, strict=True)):
        main_text = b"" if main_column is None else token_ids[main_column].tobytes()
        row_id = row_of_main_text.setdefault(main_text, row) if main_text else row
        for column, ids in zip(texts, token_ids, strict=True):
            cells.setdefault((ids.tobytes(), main_text), _Cell(row_id, column[row], ids))
    return sorted(cells.values(), key=lambda cell: cell.row_id)


def _hide_rare_identifiers(
    cells: list[_Cell], task: Task, tokenizer: Tokenizer
) -> list[_Cell] | None:
    """Returns the cells tokenized without their rare identifiers, or None if they have none."""
    texts = clean_column([cell.text for cell in cells], task.clean)
    changed_texts = remove_rare_identifiers(texts, row_ids=[cell.row_id for cell in cells])
    if not changed_texts:
        return None
    new_ids = _split_ids(tokenizer(list(changed_texts.values())))
    cells = list(cells)
    for index, ids in zip(changed_texts, new_ids, strict=True):
        cells[index] = cells[index]._replace(ids=ids)
    return cells


def _split_ids(tokens: Tokens) -> list[np.ndarray]:
    """Returns the ids of each text by themselves."""
    return np.split(tokens.ids, tokens.lengths.cumsum()[:-1])


def _count_rows(cells: Sequence[_Cell]) -> pd.Series:
    """Returns the number of rows that each n-gram stands in, by its key in sorted order."""
    keys, counts = np.unique(np.concatenate(list(_iterate_keys_by_row(cells))), return_counts=True)
    return pd.Series(counts, index=keys)


def _iterate_keys_by_row(cells: Sequence[_Cell]) -> Iterator[np.ndarray]:
    """Yields arrays that together hold each n-gram's key once for every row that has it."""
    row_ids = np.array([cell.row_id for cell in cells])
    # The cells of one row are neighbours, and must stay in one batch.
    batch_starts = np.flatnonzero(np.diff(row_ids // _ROWS_PER_BATCH)) + 1
    for indices in np.split(np.arange(len(cells)), batch_starts):
        ids = [cells[index].ids for index in indices]
        lengths = np.fromiter(map(len, ids), np.int32)
        tokens = Tokens(np.concatenate(ids), lengths)
        cell_numbers, keys = np.divmod(compute_ngram_keys(tokens), KEY_LIMIT)
        rows_in_batch = row_ids[indices][cell_numbers] % _ROWS_PER_BATCH
        row_key_pairs = rows_in_batch * KEY_LIMIT + keys  # each pair as one number
        yield pd.unique(row_key_pairs) % KEY_LIMIT
