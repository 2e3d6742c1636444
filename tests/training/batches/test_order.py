import numpy as np

from tfbert.training.batches.order import TemperedOrder


def test_a_class_temperature_evens_the_classes_out_and_repeats_as_little_as_it_can():
    labels = np.repeat([0, 2], [90, 10])
    order = TemperedOrder("t", labels, batch_size=100, seed=0, temperature=2)
    first, second = (np.bincount(order.select([n]).indices, minlength=100) for n in (0, 1))
    # The square roots of 90 and 10 are as 3 to 1.
    assert (first[:90].sum(), set(first[:90]), set(first[90:])) == (75, {0, 1}, {2, 3})
    assert (first != second).any()
