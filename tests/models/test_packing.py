import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.toys import random_features
from tfbert.models.packing import pack


@given(st.lists(st.integers(0, 16), min_size=1, max_size=40))
def test_every_example_lies_whole_in_one_row(lengths):
    features = random_features(lengths)
    packed = pack(*features)
    assert np.sum(packed.example_ids >= 0) == sum(lengths)
    for example, length in enumerate(lengths):
        place = packed.rows[example], slice(packed.starts[example], packed.starts[example] + length)
        assert packed.example_ids[place].tolist() == [example] * length
        assert packed.position_ids[place].tolist() == list(range(length))
        assert packed.input_ids[place].tolist() == features.input_ids[example, :length].tolist()
        assert packed.segment_ids[place].tolist() == features.segment_ids[example, :length].tolist()


def test_rows_are_nearly_full_and_come_in_few_shapes():
    rng = np.random.default_rng(0)
    batches = [pack(*random_features(rng.integers(8, 129, 64), 128)) for _ in range(50)]
    assert np.mean([np.mean(each.example_ids >= 0) for each in batches]) > 0.88
    assert len({each.input_ids.shape for each in batches}) <= 5
