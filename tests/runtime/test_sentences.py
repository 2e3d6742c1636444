"""Splitting a text into sentences."""

import pytest

from tfbert.data.pretraining.sentences import with_line_breaks
from tfbert.runtime.cleaning import clean_column
from tfbert.runtime.sentences import split_sentences


@pytest.mark.parametrize(
    "expected",
    [
        ["Good tea.", "really!!", "Why not?", "no stop"],
        ["Dr. Smith paid $3.50 for 12 oz. of it, e.g. at amazon.com today.", "Fine."],
        ['She said "stale."', "(I agree...)", "Yes."],
        ["好茶。", "很好！"],
    ],
)
def test_a_text_splits_where_a_reader_would_split_it(expected):
    assert split_sentences(" ".join(expected)) == expected


def test_line_breaks_end_sentences_and_other_markup_does_not():
    [text] = clean_column([with_line_breaks("Pros<BR /><br>a <b>good</b> tea\r\nCons")], "html")
    assert [each.split() for each in split_sentences(text)] == [
        ["Pros"],
        ["a", "good", "tea"],
        ["Cons"],
    ]
