import hashlib

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from tfbert.data.duplicates import hash_texts


def group_duplicates(texts):
    return pd.factorize(hash_texts(texts))[0].tolist()


def test_duplicates_ignore_case_spacing_and_a_pair_s_order():
    assert group_duplicates([["Good tea", " good  TEA", "good teas", "goodtea"]]) == [0, 0, 1, 2]
    assert group_duplicates([["a", "b", "a b", "a"], ["b", "a", "", "c"]]) == [0, 0, 1, 2]
    assert group_duplicates([["my card?", "my card ?", "my card", "my card!"]]) == [0, 0, 1, 2]


@given(st.lists(st.text("ab ?'_é茶\u200b", max_size=4), min_size=40, max_size=40))
def test_texts_are_duplicates_just_if_the_original_tokenizer_finds_the_same_words(original, texts):
    words = [" ".join(original.tokenization.BasicTokenizer().tokenize(text)) for text in texts]
    assert group_duplicates([texts]) == pd.factorize(np.array(words))[0].tolist()


def test_a_key_is_the_one_that_runs_have_stored():
    digest = hashlib.blake2b(b"my card?", digest_size=8).digest()
    assert hash_texts([["My card ?"]]).tolist() == [int.from_bytes(digest, "little", signed=True)]
