"""Word attribution by occlusion: the words whose deletion weakens a prediction the most.

They are the `evidence` column of --explain.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from .attribution_words import (
    delete_word_groups,
    join_unspaced_neighbours,
    list_distinct_words,
    restore_spelling,
)
from .texts import Texts

_MAX_WORDS = 5  # for one prediction
_MIN_SHARE_OF_STRONGEST = 0.1  # a word that weighs less is not reported
_NARROWING_FACTOR = 8  # a round on groups of words keeps one word in so many

# From changed texts, and the row that each comes from, to how much support each has lost for the
# prediction of that row.
MeasureLoss = Callable[[Texts, np.ndarray], np.ndarray]
_Groups = list[Sequence[str]]  # of words that are deleted together


def attribute_by_occlusion(measure_loss: MeasureLoss, texts: Texts, width: int) -> list[list[str]]:
    """Returns, for each row, the words whose deletion costs its prediction the most, in that order.

    A round tries `width` deletions for each row. With more words than that, it deletes groups of
    neighbours, and the next round looks into the groups that cost the most.
    """
    rows = list(zip(*texts, strict=True))
    strongest: list[list[str]] = [[] for _ in rows]
    words_by_row = enumerate(map(list_distinct_words, rows))
    candidates = {index: words for index, words in words_by_row if words}

    while candidates:
        groups = {index: _split_into_groups(words, width) for index, words in candidates.items()}
        losses = _measure_deletions(measure_loss, texts, groups)
        next_candidates = {}
        for index, words in candidates.items():
            ranked = _rank_words(groups[index], losses[index])
            if len(words) > width:
                next_candidates[index] = ranked[: max(width, len(words) // _NARROWING_FACTOR)]
            else:
                strongest[index] = ranked[: _count_strong_words(losses[index])]
        candidates = next_candidates

    return [
        join_unspaced_neighbours(restore_spelling(words, row), row)
        for words, row in zip(strongest, rows, strict=True)
    ]


def _split_into_groups(words: Sequence[str], max_groups: int) -> _Groups:
    group_count = min(len(words), max_groups)
    boundaries = np.linspace(0, len(words), group_count + 1).round().astype(int)
    return [words[start:end] for start, end in pairwise(boundaries)]


def _measure_deletions(
    measure_loss: MeasureLoss, texts: Texts, groups_by_row: dict[int, _Groups]
) -> dict[int, np.ndarray]:
    """Returns, by row, what the deletion of each of its groups costs. The model is called once."""
    changed_texts = []
    for column in texts:
        changed_column: list[str] = []
        for index, groups in groups_by_row.items():
            changed_column.extend(delete_word_groups(column[index], groups))
        changed_texts.append(changed_column)

    group_counts = [len(groups) for groups in groups_by_row.values()]
    source_rows = np.repeat(list(groups_by_row), group_counts)
    losses = measure_loss(changed_texts, source_rows)
    losses_by_row = np.split(losses, np.cumsum(group_counts)[:-1])
    return dict(zip(groups_by_row, losses_by_row, strict=True))


def _rank_words(groups: _Groups, losses: np.ndarray) -> list[str]:
    costliest_first = np.argsort(-losses, kind="stable")
    return [word for index in costliest_first for word in groups[index]]


def _count_strong_words(losses: np.ndarray) -> int:
    min_loss = max(_MIN_SHARE_OF_STRONGEST * losses.max(), 0)
    return min(int((losses > min_loss).sum()), _MAX_WORDS)
