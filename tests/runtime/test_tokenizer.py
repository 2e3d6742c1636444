"""The tokenizers give Google's ids, and know where each token stands in its text."""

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
from hypothesis import example, given
from hypothesis import strategies as st

from tests import toys
from tfbert.exports.savedmodel.strings import find_graph_word_offsets
from tfbert.exports.savedmodel.tokenizer import GraphWordPiece
from tfbert.io.vocabulary_files import save_vocabulary
from tfbert.pretrained.formats import find_source
from tfbert.runtime.tokenizer import WordPiece
from tfbert.runtime.vocabulary import Vocabulary
from tfbert.runtime.words import CJK, find_word_offsets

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
    @example("한\x00 한\u0301 a")  # dropped characters after a syllable of three tokens
    def check(text):
        ids, offsets = graph.tokenize_with_offsets(tf.constant(text))
        assert [ids.numpy().tolist()] == plain([text]).to_list()
        assert [list(map(tuple, offsets.numpy()))] == plain.offsets([text])
        assert list(
            map(tuple, find_graph_word_offsets(tf.constant(text)).numpy())
        ) == find_word_offsets(text)

    check()
