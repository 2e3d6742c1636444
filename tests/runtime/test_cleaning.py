"""The HTML clean-up, in Python and in a SavedModel's graph."""

import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tfbert.exports.savedmodel.cleaning import clean_in_graph
from tfbert.runtime.cleaning import clean_column


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("good<br />tea", "good tea"),
        ('<a href="http://x/?a=1&b=2">tea</a>', " tea "),
        ("fish &amp; chips &#233;&#xE9;", "fish & chips éé"),
        ("&lt;br /&gt; &amp;amp;", "<br /> &amp;"),
        ("3 < 4 and 5 > 2, a <b and c> d, R&D; <3", "3 < 4 and 5 > 2, a <b and c> d, R&D; <3"),
        ("", ""),
    ],
)
def test_html_is_cleaned_only_when_asked(text, expected):
    assert clean_column([text], "html") == [expected]
    assert clean_column([text], "none") == [text]


def in_graph(texts):
    return [each.decode() for each in clean_in_graph(tf.constant(texts), "html").numpy()]


MARKUP = [*"<>/=\"' \n\v&;#xé", "<a", "</b", " c=", ' d="', "/>", "&amp;", "&#", "65", "&é;"]


@given(st.lists(st.lists(st.sampled_from(MARKUP), max_size=16).map("".join), min_size=50))
def test_python_and_the_graph_clean_alike(texts):
    assert clean_column(texts, "html") == in_graph(texts)


def test_both_clean_ups_take_the_same_numbers_for_characters():
    edges = [0, 0xD800, 0xE000, 0xFDD0, 0xFDF0, 0xFFFE, 0x1FFFE, 0x110000, 9_999_990]
    texts = [
        f"&#{max(0, n + step)};&#x{max(0, n + step):x};" for n in edges for step in (-1, 0, 1, 2)
    ]
    assert clean_column(texts, "html") == in_graph(texts)


def test_an_unclosed_tag_of_many_attributes_stays():
    # A backtracking pattern would never end.
    text = "<a" + ' b="c"' * 200
    assert clean_column([text], "html") == [text]


def test_real_reviews_are_cleaned_alike(shared):
    texts = pd.read_csv(shared / "data/finefoods/Reviews.csv")["Text"].tolist()
    assert clean_column(texts, "html") == in_graph(texts) != texts
