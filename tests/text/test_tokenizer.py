import json
import os
import subprocess
import sys
import unicodedata
from pathlib import Path

import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests import toys
from tfbert.pretrained.sources import find_source
from tfbert.text.cleanup import cleaned
from tfbert.text.tokenizer import Tokenizer
from tfbert.text.vocabulary import Vocabulary, read_vocabulary

# Python and TensorFlow know different versions of Unicode, so stay with settled characters.
CHARACTERS = st.characters(exclude_categories=["Cs"]).filter(
    lambda c: unicodedata.ucd_3_2_0.category(c) == unicodedata.category(c) != "Cn"
)
PIECES = [
    "[SEP]",
    "[UNK]",
    "##",
    " ",
    "\t",
    "\r\n",
    "\0",
    "Tea",
    "İ",
    "ΑΣ",
    "é",
    "e\u0301",
    "茶",
    "$",
]
TEXTS = st.lists(st.sampled_from(PIECES) | CHARACTERS, max_size=20).map("".join)


@pytest.fixture(scope="module")
def google():
    return find_source("tiny", "huggingface").vocabulary(None)


def both(original, vocabulary, folder):
    vocabulary.save(folder)
    theirs = original.tokenization.FullTokenizer(
        str(folder / "vocab.txt"), vocabulary.do_lower_case
    )
    ours = Tokenizer(vocabulary)
    return (
        lambda texts: ours(tf.constant(texts)).to_list(),
        lambda texts: [theirs.convert_tokens_to_ids(theirs.tokenize(text)) for text in texts],
    )


def test_awkward_texts_get_the_recorded_ids(reference, google):
    cases = list(map(json.loads, (reference / "token_ids.jsonl").read_text().splitlines()))
    ids = Tokenizer(google)(tf.constant([case["text"] for case in cases]))
    assert ids.to_list() == [case["ids"] for case in cases]


def test_every_real_review_gets_the_original_ids(shared, original, google, tmp_path):
    texts = pd.read_csv(shared / "data/finefoods/Reviews.csv")["Text"].unique().tolist()
    ours, theirs = both(original, google, tmp_path)
    assert len(texts) > 17_000
    assert ours(texts) == theirs(texts)


@pytest.mark.parametrize("do_lower_case", [True, False])
def test_any_text_gets_the_original_ids(original, google, tmp_path, do_lower_case):
    ours, theirs = both(original, Vocabulary(google.tokens, do_lower_case), tmp_path)

    @given(st.lists(TEXTS, min_size=1, max_size=10))
    def check(texts):
        assert ours(texts) == theirs(texts)

    check()


@pytest.mark.parametrize("letter", ["a", "я"])
def test_the_limit_on_a_word_counts_characters(original, google, tmp_path, letter):
    ours, theirs = both(original, google, tmp_path)
    longest, too_long = ours([letter * 200, letter * 201])
    assert [longest] == theirs([letter * 200])
    assert len(longest) > 1
    assert too_long == [google.ids["[UNK]"]]


def test_a_turkish_locale_does_not_change_the_ids():
    program = (
        "from tests.toys import VOCABULARY; from tfbert.text.tokenizer import Tokenizer, tf;"
        "print(Tokenizer(VOCABULARY)(tf.constant(['THIS IS'])).to_list())"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", program],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"LC_ALL": "tr_TR.UTF-8"},
    )
    assert json.loads(printed) == [[toys.TOKENS.index("this"), toys.TOKENS.index("is")]]


@pytest.mark.parametrize(("word", "do_lower_case"), [("tea", True), ("Tea", False)])
def test_casing_is_inferred_and_announced(tmp_path, capsys, word, do_lower_case):
    (tmp_path / "v.txt").write_bytes(f"[UNK]\r\n[CLS]\r\n[SEP]\r\n{word}\r\n".encode())
    vocabulary = read_vocabulary(tmp_path / "v.txt", None)
    assert vocabulary == Vocabulary(("[UNK]", "[CLS]", "[SEP]", word), do_lower_case)
    assert "casing is not stated" in capsys.readouterr().out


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
    assert cleaned([text], "html") == [expected]
    assert cleaned([text], "none") == [text]
