import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tfbert.data.splitting.stratified import assign_splits

SHARES = {"dev": 0.2, "test": 0.3}


@given(st.lists(st.tuples(st.integers(0, 15), st.integers(0, 4)), min_size=1), st.integers(0, 99))
def test_duplicates_stay_together_and_every_class_reaches_train(rows, seed):
    groups, classes = np.array(rows).T
    splits = assign_splits(groups, classes, SHARES, seed)
    assert all(len(set(splits[groups == group])) == 1 for group in groups)
    assert set(classes[splits == "train"]) == set(classes)


def test_each_split_gets_its_share_of_each_class():
    classes = np.repeat([0, 1], [900, 100])
    splits = assign_splits(np.arange(1000), classes, SHARES, 0)
    assert [np.sum(splits == name) for name in ("train", "dev", "test")] == [500, 200, 300]
    assert abs(classes[splits == "dev"].sum() - 20) <= 1


def test_the_seed_decides_the_split():
    first, again, other = (
        assign_splits(np.arange(100), np.zeros(100), SHARES, seed).tolist() for seed in (1, 1, 2)
    )
    assert first == again != other


def test_dev_and_test_leave_half_of_the_new_rows_for_training():
    splits = assign_splits(
        np.arange(1000), np.zeros(1000), SHARES, 0, ["train"] * 900 + [None] * 100
    )
    assert [np.sum(splits[900:] == name) for name in ("train", "dev", "test")] == [50, 20, 30]
