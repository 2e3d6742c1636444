import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.toys import VOCABULARY, tokens
from tfbert.text.features import Layout, lay_out
from tfbert.text.rearrange import prefixed, swapped

LENGTHS = st.lists(st.tuples(st.integers(0, 12), st.integers(0, 12)), min_size=1, max_size=8)
MODES = [("head", None), ("tail", None), *(("head+tail", n) for n in (None, 0, 2, 9))]


def features(pairs, layout):
    return lay_out(list(map(tokens, zip(*pairs, strict=True))), VOCABULARY, layout)[0]


def texts(lengths):
    return [(list(range(100, 100 + a)), list(range(200, 200 + b))) for a, b in lengths]


@given(LENGTHS)
def test_swapping_gives_the_record_of_the_pair_in_the_other_order(lengths):
    layout, chosen = Layout(27, "head"), np.arange(len(lengths)) % 3 != 1
    pairs = texts((max(a, 1), b) for a, b in lengths)
    other = [(b, a) if swap and b else (a, b) for (a, b), swap in zip(pairs, chosen, strict=True)]
    np.testing.assert_equal(
        swapped(features(pairs, layout), chosen, layout), features(other, layout)
    )


@given(LENGTHS, st.integers(6, 16), st.sampled_from(MODES))
def test_a_prefix_costs_the_token_that_a_shorter_record_loses(lengths, length, mode):
    got = prefixed(features(texts(lengths), Layout(length, *mode)), 999, Layout(length, *mode))
    shorter = features(texts(lengths), Layout(length - 1, *mode))
    for ours, theirs, value in zip(got, shorter, (999, 1, 0), strict=True):
        np.testing.assert_array_equal(ours, np.insert(theirs, 1, value, axis=1))
