"""Files with a word and its tag on each row or line."""

from pathlib import Path

import pytest

import tfbert
from tests import toys
from tests.data.tables.examples import read


@pytest.mark.parametrize(
    "marks", [["s1", "", "s2", ""], [7, 7, 8, 8], None], ids=["Kaggle", "numbers", "empty rows"]
)
def test_a_word_a_row(marks):
    rows = [["Ann", "B-PER"], ["Lee", "I-PER"], ["null", "O"], ["5", "B-N"]]
    rows = [[n, marks[n], *row] if marks else row for n, row in enumerate(rows)]
    header = ["", "line", "word", "tag"][-len(rows[0]) :]
    data = toys.write_table(Path("t.csv"), header, rows if marks else [*rows[:2], [], *rows[2:]])
    expected = {"Ann Lee": [("Ann Lee", "PER")], "null 5": [("5", "N")]}
    assert read(data, kind="tagging")[1] == read(data, text="word", label="tag")[1] == expected


@pytest.mark.parametrize("tags", [("B-PER x", "I-PER x", "O -"), ("PER_B", "PER_I", "-")])
def test_conlls_tags_are_found_in_any_column_and_with_suffixes(tags):
    lines = (f"{word} {tag}" for word, tag in zip(("Ann", "Lee", "left"), tags, strict=True))
    Path("t.conll").write_text("\n".join(lines))
    assert read("t.conll")[1] == {"Ann Lee left": [("Ann Lee", "PER")]}
    Path("t.conll").write_text("Ann B-NP B-PER x\nleft B-VP O x\n")
    with pytest.raises(tfbert.TfbertError, match=r"tags in column_2, column_3\. Name one"):
        read("t.conll")
