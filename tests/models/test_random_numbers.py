"""Dropout from a hash."""

import numpy as np
import pytest
import tensorflow as tf

from tfbert.models.random_numbers import dropout


def test_dropout_keeps_its_share_and_depends_on_the_seed_and_the_place():
    def dropped(seed, name):
        return dropout(tf.ones([500, 128]), 0.1, tf.constant(seed), name).numpy()

    first = dropped(1, "a")
    assert np.unique(first) == pytest.approx([0, 1 / 0.9])
    assert np.mean(first == 0) == pytest.approx(0.1, abs=0.005)
    assert np.array_equal(first, dropped(1, "a"))
    for other in (dropped(2, "a"), dropped(1, "b"), np.roll(first, 1, 0), np.roll(first, 1, 1)):
        assert np.mean((first == 0) & (other == 0)) == pytest.approx(0.01, abs=0.002)
