from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.toys import TOKENS, VOCABULARY
from tfbert.data.pretraining.masking import Masker, unmask
from tfbert.data.records.manifest import Masking
from tfbert.runtime.layout import Features

WORDS = st.lists(st.integers(1, 4), min_size=1, max_size=7)  # each is its number of pieces


def record(*texts, length=60):
    tokens = ["[CLS]"]
    for words in texts:
        tokens += [*(piece for n in words for piece in ["a"] + ["##b"] * (n - 1)), "[SEP]"]
    ids = np.zeros((1, length), np.int32)
    ids[0, : len(tokens)] = list(map(TOKENS.index, tokens))
    return tokens, Features(ids, (ids > 0).astype(np.int32), 0 * ids)


def words_of(tokens):
    words = []
    for place, token in enumerate(tokens):
        if token == "a":
            words.append({place})
        elif token == "##b":
            words[-1].add(place)
    return words


@given(
    st.lists(WORDS, min_size=1, max_size=2),
    st.integers(1, 12),
    st.sampled_from([0.01, 0.15, 0.25, 0.5, 1.0]),
    st.booleans(),
    st.integers(0, 99),
)
def test_the_recipe_s_invariants(texts, most, share, whole_words, seed):
    tokens, features = record(*texts)
    mask = Masker(VOCABULARY, Masking(most, share, whole_words))
    shown, masks = mask(features, np.random.default_rng(seed))
    count = int(masks.masked_lm_weights.sum())
    chosen = masks.masked_lm_positions[0, :count].tolist()

    assert chosen == sorted(set(chosen))
    assert {tokens[place] for place in chosen} <= {"a", "##b"}
    assert not any(each[0, count:].any() for each in masks)
    assert set(np.flatnonzero(shown.input_ids != features.input_ids)) <= set(chosen)
    np.testing.assert_equal(unmask(shown, masks), features)

    wanted, words = min(most, max(1, round(len(tokens) * share))), words_of(tokens)
    if whole_words:
        left_out = [word for word in words if not word <= set(chosen)]
        assert not any(word & set(chosen) for word in left_out)
        assert 0 <= wanted - count < min(map(len, left_out), default=99)
    else:
        assert count == min(wanted, sum(map(len, words)))


def test_places_are_even_and_80_10_10_is_drawn_for_each_piece():
    _, one = record([2] * 10)
    features = Features(*(each.repeat(5000, axis=0) for each in one))
    mask = Masker(VOCABULARY, Masking(2, do_whole_word_mask=True))
    shown, masks = mask(features, np.random.default_rng(0))
    places = Counter(masks.masked_lm_positions.ravel().tolist())
    assert [places[n] / 5000 for n in range(1, 21)] == pytest.approx([0.1] * 20, abs=0.015)

    seen = np.take_along_axis(shown.input_ids, masks.masked_lm_positions, axis=1)
    hidden = seen == TOKENS.index("[MASK]")
    assert hidden.mean() == pytest.approx(0.8, abs=0.015)
    assert hidden.all(axis=1).mean() == pytest.approx(0.64, abs=0.02)
    assert np.mean(seen == masks.masked_lm_ids) == pytest.approx(0.1, abs=0.01)
    assert len(np.unique(seen)) == len(TOKENS)
