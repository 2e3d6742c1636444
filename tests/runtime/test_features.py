"""Truncating texts into records, and inserting a task prefix."""

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.toys import VOCABULARY, tokens
from tfbert.runtime.features import build_features
from tfbert.runtime.layout import Layout
from tfbert.runtime.task_prefix import insert_prefix
from tfbert.training.batches.augmentation import swap_pairs

CLS, SEP = VOCABULARY.ids["[CLS]"], VOCABULARY.ids["[SEP]"]


def laid_out(a, b, layout):
    """By NumPy, once Keras's ops are seen to agree."""
    texts = [tokens([ids]) for ids in (a, b)]
    features, truncated = build_features(texts, VOCABULARY, layout)
    tensors = keras.tree.map_structure(keras.ops.convert_to_tensor, texts)
    np.testing.assert_array_equal(
        build_features(tensors, VOCABULARY, layout, keras.ops)[0], features
    )
    assert {each.dtype for each in features} == {np.dtype("int32")}
    return *(each[0].tolist() for each in features), bool(truncated[0])


@pytest.mark.parametrize(
    ("layout", "kept"),
    [
        (Layout(8, "head"), [100, 101, 102, 103, 104, 105]),
        (Layout(8, "tail"), [104, 105, 106, 107, 108, 109]),
        (Layout(8, "head+tail"), [100, 101, 102, 107, 108, 109]),
        (Layout(8, "head+tail", head_length=1), [100, 105, 106, 107, 108, 109]),
    ],
)
def test_the_mode_chooses_which_tokens_stay(layout, kept):
    assert laid_out(list(range(100, 110)), [], layout)[0] == [CLS, *kept, SEP]


@given(st.integers(0, 20), st.integers(1, 20), st.integers(5, 24), st.booleans())
def test_a_pair_is_cut_by_the_official_loop(length_a, length_b, length, from_head):
    a, b = list(range(100, 100 + length_a)), list(range(200, 200 + length_b))
    got = laid_out(a, b, Layout(length, "head" if from_head else "tail"))

    while len(a) + len(b) > length - 3:
        (a if len(a) > len(b) else b).pop(-1 if from_head else 0)
    padding = [0] * (length - len(a) - len(b) - 3)
    assert got == (
        [CLS, *a, SEP, *b, SEP, *padding],
        [1] * (len(a) + len(b) + 3) + padding,
        [0] * (len(a) + 2) + [1] * (len(b) + 1) + padding,
        len(a) + len(b) < length_a + length_b,
    )


def test_head_and_tail_apply_to_each_text_of_a_pair():
    ids, *_ = laid_out(list(range(100, 110)), list(range(200, 210)), Layout(11, "head+tail"))
    assert ids == [CLS, 100, 101, 108, 109, SEP, 200, 201, 208, 209, SEP]


LENGTHS = st.lists(st.tuples(st.integers(0, 12), st.integers(0, 12)), min_size=1, max_size=8)
MODES = [("head", None), ("tail", None), *(("head+tail", n) for n in (None, 0, 2, 9))]


def of_pairs(pairs, layout):
    return build_features(list(map(tokens, zip(*pairs, strict=True))), VOCABULARY, layout)[0]


def id_pairs(lengths):
    return [(list(range(100, 100 + a)), list(range(200, 200 + b))) for a, b in lengths]


@given(LENGTHS)
def test_swapping_gives_the_record_of_the_pair_in_the_other_order(lengths):
    layout, chosen = Layout(27, "head"), np.arange(len(lengths)) % 3 != 1
    pairs = id_pairs((max(a, 1), b) for a, b in lengths)
    other = [(b, a) if swap and b else (a, b) for (a, b), swap in zip(pairs, chosen, strict=True)]
    np.testing.assert_equal(
        swap_pairs(of_pairs(pairs, layout), chosen, layout), of_pairs(other, layout)
    )


@given(LENGTHS, st.integers(6, 16), st.sampled_from(MODES))
def test_a_prefix_costs_the_token_that_a_shorter_record_loses(lengths, length, mode):
    got = insert_prefix(
        of_pairs(id_pairs(lengths), Layout(length, *mode)), 999, Layout(length, *mode)
    )
    shorter = of_pairs(id_pairs(lengths), Layout(length - 1, *mode))
    for ours, theirs, value in zip(got, shorter, (999, 1, 0), strict=True):
        np.testing.assert_array_equal(ours, np.insert(theirs, 1, value, axis=1))
