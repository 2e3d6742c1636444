"""Truncating an example that has three or more texts."""

from hypothesis import given
from hypothesis import strategies as st

from tests import toys
from tfbert.runtime.features import build_features
from tfbert.runtime.layout import Layout
from tfbert.runtime.truncation import compute_full_lengths


@given(st.lists(st.integers(0, 14), min_size=3, max_size=5), st.integers(11, 30))
def test_the_longest_column_loses_a_token_until_all_fit(sizes, length):
    columns = [list(range(100 * n + 10, 100 * n + 10 + size)) for n, size in enumerate(sizes)]
    tokens, layout = [toys.tokens([each]) for each in columns], Layout(length, "head")
    features, is_cut = build_features(tokens, toys.VOCABULARY, layout)
    assert compute_full_lengths(tokens, layout) == [whole := sum(sizes) + len(sizes) + 1]
    while sum(map(len, columns)) + len(columns) + 1 > length:
        max(reversed(columns), key=len).pop()
    sep = toys.VOCABULARY.sep_id
    expected = [toys.VOCABULARY.cls_id, *(n for each in columns for n in [*each, sep])]
    assert features.input_ids[0].tolist() == expected + [0] * (length - len(expected))
    assert (features.input_mask.sum(), is_cut[0]) == (len(expected), whole > length)
