"""The words that go best with each class in the train rows, which the report lists."""

from collections import Counter
from collections.abc import Mapping
from itertools import chain

import numpy as np
import pandas as pd

from tfbert.data.duplicates import select_main_texts
from tfbert.data.records.record_set import RecordSet
from tfbert.data.records.row_files import get_texts
from tfbert.kinds import kind_of
from tfbert.models.run.results import ClassWord
from tfbert.runtime.attribution_words import list_distinct_words
from tfbert.runtime.cleaning import clean_texts
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts, select_texts

_MAX_ROWS = 20_000
_MAX_CHARACTERS = 3_000_000
_MAX_CLASSES = 200
_WORDS_PER_CLASS = 8
_MIN_ROWS_PER_WORD = 3


def find_class_words(task: Task, records: RecordSet) -> dict[str, list[ClassWord]]:
    """Returns the strongest words of the commonest classes, in a sample without duplicates."""
    distinct_rows = records.train_rows(task, deduplicate=True)
    rows = np.random.default_rng(0).permutation(distinct_rows)[:_MAX_ROWS]
    texts = get_texts(records.rows("train", task, rows))
    sample = _limit_sample(task, texts)

    labels = records.labels("train", task)[rows[sample]]
    rows_by_class = kind_of(task).group_rows_by_class(task, labels)
    by_size = sorted(rows_by_class, key=lambda name: -len(rows_by_class[name]))
    commonest = set(by_size[:_MAX_CLASSES])
    rows_by_class = {name: rows for name, rows in rows_by_class.items() if name in commonest}
    return rank_words(clean_texts(task, select_texts(texts, sample)), rows_by_class)


def _limit_sample(task: Task, texts: Texts) -> np.ndarray:
    """Returns the positions of the first rows that fit the limit, with each main text once."""
    is_counted = np.ones(len(texts[0]), bool)
    if task.main_text is not None:
        is_counted = ~pd.Index(select_main_texts(task, texts)[0]).duplicated()
    row_sizes = np.sum([list(map(len, column)) for column in texts], axis=0)
    last_row = np.where(is_counted, row_sizes, 0).cumsum().searchsorted(_MAX_CHARACTERS)
    return np.flatnonzero(is_counted[: last_row + 1])


def rank_words(texts: Texts, rows_by_class: Mapping[str, np.ndarray]) -> dict[str, list[ClassWord]]:
    """Returns the words that go best with each class, by the phi coefficient, if it has any."""
    words_by_row = [list_distinct_words(row) for row in zip(*texts, strict=True)]
    total_rows = len(words_by_row)
    rows_with_word = Counter(chain.from_iterable(words_by_row))
    ranked = {}
    for name, class_rows in rows_by_class.items():
        counts = Counter(chain.from_iterable(words_by_row[row] for row in class_rows))
        words = [word for word, count in counts.items() if count >= _MIN_ROWS_PER_WORD]
        if not words:
            continue
        in_class = np.array([counts[word] for word in words])
        overall = np.array([rows_with_word[word] for word in words])
        class_shares = in_class / len(class_rows)
        other_shares = (overall - in_class) / max(total_rows - len(class_rows), 1)
        # This is phi but for a factor, which is the same for all words of the class.
        phi = (class_shares - other_shares) / np.sqrt(overall * (total_rows - overall) + 1)
        strongest = [
            ClassWord(words[index], float(class_shares[index]), float(other_shares[index]))
            for index in np.argsort(-phi, kind="stable")[:_WORDS_PER_CLASS]
            if phi[index] > 0
        ]
        if strongest:
            ranked[name] = strongest
    return ranked
