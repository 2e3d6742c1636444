import json
import os
import re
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
from tfbert.data.sentences import with_line_breaks
from tfbert.exports.savedmodel import GraphWordPiece, clean_up, graph_word_offsets
from tfbert.io.files import read_vocabulary, save_vocabulary
from tfbert.pretrained import find_source
from tfbert.runtime.tokenizer import (
    CJK,
    WordPiece,
    cleaned,
    sentences,
    word_offsets,
)
from tfbert.runtime.vocabulary import Vocabulary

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
    "\x1c",
    "\u2028",
    "한",
]
TEXTS = st.lists(st.sampled_from(PIECES) | CHARACTERS, max_size=20).map("".join)


@pytest.fixture(scope="module")
def google():
    return find_source("tiny", "huggingface").vocabulary(None)


@pytest.fixture(params=[WordPiece, toys.graph_tokenizer], ids=["python", "graph"])
def tokenizer(request):
    return request.param


def both(original, tokenizer, vocabulary, folder):
    save_vocabulary(vocabulary, folder)
    theirs = original.tokenization.FullTokenizer(
        str(folder / "vocab.txt"), vocabulary.do_lower_case
    )
    ours = tokenizer(vocabulary)
    return (
        lambda texts: ours(texts).to_list(),
        lambda texts: [theirs.convert_tokens_to_ids(theirs.tokenize(text)) for text in texts],
    )


def test_awkward_texts_get_the_recorded_ids(reference, tokenizer, google):
    cases = list(map(json.loads, (reference / "token_ids.jsonl").read_text().splitlines()))
    ids = tokenizer(google)([case["text"] for case in cases])
    assert ids.to_list() == [case["ids"] for case in cases]


def test_every_real_review_gets_the_original_ids(shared, original, google, tmp_path):
    texts = pd.read_csv(shared / "data/finefoods/Reviews.csv")["Text"].unique().tolist()
    ours, theirs = both(original, WordPiece, google, tmp_path)
    assert len(texts) > 17_000
    assert ours(texts) == theirs(texts) == toys.graph_tokenizer(google)(texts).to_list()


@pytest.mark.parametrize("do_lower_case", [True, False])
def test_any_text_gets_the_original_ids(original, tokenizer, google, tmp_path, do_lower_case):
    ours, theirs = both(original, tokenizer, Vocabulary(google.tokens, do_lower_case), tmp_path)

    @given(st.lists(TEXTS, min_size=1, max_size=10))
    def check(texts):
        assert ours(texts) == theirs(texts)

    check()


@pytest.mark.parametrize("letter", ["a", "я"])
def test_the_limit_on_a_word_counts_characters(original, tokenizer, google, tmp_path, letter):
    ours, theirs = both(original, tokenizer, google, tmp_path)
    longest, too_long = ours([letter * 200, letter * 201])
    assert [longest] == theirs([letter * 200])
    assert len(longest) > 1
    assert too_long == [google.ids["[UNK]"]]


def test_a_turkish_locale_does_not_change_the_ids():
    program = (
        "from tests.toys import VOCABULARY, graph_tokenizer;"
        "print(graph_tokenizer(VOCABULARY)(['THIS IS']).to_list())"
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


def in_graph(texts):
    return [each.decode() for each in clean_up(tf.constant(texts), "html").numpy()]


MARKUP = [*"<>/=\"' \n\v&;#xé", "<a", "</b", " c=", ' d="', "/>", "&amp;", "&#", "65", "&é;"]


@given(st.lists(st.lists(st.sampled_from(MARKUP), max_size=16).map("".join), min_size=50))
def test_python_and_the_graph_clean_alike(texts):
    assert cleaned(texts, "html") == in_graph(texts)


def test_both_clean_ups_take_the_same_numbers_for_characters():
    edges = [0, 0xD800, 0xE000, 0xFDD0, 0xFDF0, 0xFFFE, 0x1FFFE, 0x110000, 9_999_990]
    texts = [
        f"&#{max(0, n + step)};&#x{max(0, n + step):x};" for n in edges for step in (-1, 0, 1, 2)
    ]
    assert cleaned(texts, "html") == in_graph(texts)


def test_an_unclosed_tag_of_many_attributes_stays():
    # A backtracking pattern would never end.
    text = "<a" + ' b="c"' * 200
    assert cleaned([text], "html") == [text]


def test_real_reviews_are_cleaned_alike(shared):
    texts = pd.read_csv(shared / "data/finefoods/Reviews.csv")["Text"].tolist()
    assert cleaned(texts, "html") == in_graph(texts) != texts


def test_offsets_point_at_each_token_in_the_text_as_it_was_typed(google):
    text = " Cafe\u0301s, İs\u200btanbul's\tunaffable 茶😀!"
    [offsets] = WordPiece(google).offsets([text])
    assert [text[start:end] for start, end in offsets] == [
        *("Cafe\u0301s", ",", "İs\u200btanbul", "'", "s", "una", "ffa", "ble", "茶", "😀", "!")
    ]


@given(TEXTS)
def test_the_text_at_a_token_s_offsets_holds_that_token(original, google, text):
    tokenizer, basic = WordPiece(google), original.tokenization.BasicTokenizer()
    [ids], [offsets] = tokenizer([text]).to_list(), tokenizer.offsets([text])
    assert offsets == sorted(offsets)
    for token, (start, end) in zip(map(google.tokens.__getitem__, ids), offsets, strict=True):
        # By itself a sigma may be final, and a Hangul syllable holds several tokens.
        there = "".join(basic.tokenize(text[start:end])).casefold()
        assert there
        assert token == "[UNK]" or token.removeprefix("##").casefold() in there


@pytest.mark.parametrize("do_lower_case", [True, False])
def test_the_graph_finds_the_same_offsets_of_tokens_and_of_words(google, do_lower_case):
    vocabulary = Vocabulary(google.tokens, do_lower_case)
    plain, graph = WordPiece(vocabulary), GraphWordPiece(vocabulary)

    @given(TEXTS.map(lambda text: re.sub(f"([{CJK}])", r"\1 ", text)))
    def check(text):
        ids, offsets = graph.with_offsets(tf.constant(text))
        assert [ids.numpy().tolist()] == plain([text]).to_list()
        assert [list(map(tuple, offsets.numpy()))] == plain.offsets([text])
        assert list(map(tuple, graph_word_offsets(tf.constant(text)).numpy())) == word_offsets(text)

    check()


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
    assert sentences(" ".join(expected)) == expected


def test_line_breaks_end_sentences_and_other_markup_does_not():
    [text] = cleaned([with_line_breaks("Pros<BR /><br>a <b>good</b> tea\r\nCons")], "html")
    assert [each.split() for each in sentences(text)] == [["Pros"], ["a", "good", "tea"], ["Cons"]]
