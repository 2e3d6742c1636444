"""What the n-gram table of a run or an export reveals of the train rows."""

import string
from itertools import pairwise

import numpy as np
import pytest

from tests import toys
from tfbert.heads.ngram_model.identifiers import remove_rare_identifiers
from tfbert.heads.ngram_model.selection import build_ngram_table
from tfbert.runtime.task import Task
from tfbert.runtime.tokenizer import WordPiece
from tfbert.runtime.vocabulary import Vocabulary

CHARACTERS = [*string.digits, *(f"##{digit}" for digit in string.digits), *"@-_/+()"]
TOKENIZER = WordPiece(Vocabulary((*toys.TOKENS, *CHARACTERS), do_lower_case=True))
ORDINARY = [text for text, _ in toys.reviews(60)]


def table_of(*columns, **keys):
    return build_ngram_table(Task("t", **keys), TOKENIZER, columns, list(map(TOKENIZER, columns)))


def known_pairs(table, text):
    """The text's pairs of neighbouring tokens that the table lists. A key has two digits."""
    [ids] = TOKENIZER([text]).to_list()
    keys = set(table.keys.tolist())
    return [(a, b) for a, b in pairwise(ids) if (a + 2) * 2**21 + (b + 2) in keys]


def with_secret(secret, rows):
    """Each row has other words around it, so none is a duplicate."""
    return [f"{text} {secret} {text}" for text in ORDINARY[:rows]] + ORDINARY[rows:]


@pytest.mark.parametrize(
    ("secret", "other"),
    [
        ("4000123498765432", "5111902837465564"),
        ("4000 1234 9876 5432", "5111 9028 3746 5564"),
        ("4000 \n    1234 \n    9876 \n    5432", "5111 \n    9028 \n    3746 \n    5564"),
        ("4000 \u00b7 1234 \u00b7 9876", "5111 \u00b7 9028 \u00b7 3746"),
        ("4000\u200b1234\u200b9876", "5111\u200b9028\u200b3746"),
        ("(555) 013-4987", "(212) 770-1655"),
        ("quincy@zulu.org", "wolf_m@hotel.net"),
        ("sk-x7Q2vB9", "pk-m3Z8wJ1"),
        ("qwzxkvjhgfdplmnbyc", "cybnmlpdfghjvkxzwq"),
    ],
)
def test_an_identifier_in_three_rows_leaves_no_trace(secret, other):
    table = table_of(with_secret(secret, rows=3))
    assert known_pairs(table, secret) == []
    np.testing.assert_equal(tuple(table), tuple(table_of(with_secret(other, rows=3))))


def test_an_identifier_in_four_rows_is_a_feature():
    assert len(known_pairs(table_of(with_secret("b0012345", rows=4)), "b0012345")) == 7


@pytest.mark.parametrize("main_text", [None, 1])
@pytest.mark.parametrize("columns", [2, 3])
def test_what_one_row_has_in_several_columns_counts_once(columns, main_text):
    subjects = ["zebra"] + ["tea"] * 59
    bodies = with_secret("zebra", rows=1)
    table = table_of(*[subjects, bodies, ["a zebra"] + ["jam"] * 59][:columns], main_text=main_text)
    assert known_pairs(table, "zebra") == []

    bodies[1] += " zebra"
    assert len(known_pairs(table_of(subjects, bodies, main_text=main_text), "zebra")) == 4


def test_an_address_is_found_behind_html_entities():
    texts = with_secret("qz&#64;wx.de", rows=2)
    tokenizer = WordPiece(TOKENIZER.vocabulary, "html")
    table = build_ngram_table(Task("t", clean="html"), tokenizer, [texts], [tokenizer(texts)])
    assert known_pairs(table, "qz@wx.de") == []


def test_texts_that_are_lists_of_codes_keep_their_common_ngrams():
    rng = np.random.default_rng(0)
    texts = [" ".join(f"e{code}" for code in rng.integers(10, 20, 6)) for _ in range(100)]
    assert len(known_pairs(table_of(texts), "e11 e17")) == 5


def test_words_and_short_numbers_are_no_identifiers():
    texts = ["Order 12 arrived in 2024, well-packed.", "\u3053\u308c\u306f\u672c" * 10]
    assert remove_rare_identifiers(texts, row_ids=[0, 1]) == {}
