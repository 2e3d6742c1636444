"""The weights of the tasks' losses, against NumPy."""

import numpy as np
import pytest
import tensorflow as tf

from tests.training.toy_batch import ONES, batch_loss, task_losses


@pytest.mark.parametrize("weights", [ONES, {"a": 2.0, "b": 0.0, "c": 0.25}], ids=["sum", "fixed"])
def test_the_weighted_sum(weights):
    expected = sum(weights[task] * loss for task, loss in task_losses().items())
    assert float(batch_loss(weights=weights).total) == pytest.approx(expected, rel=1e-5)


def test_uncertainty_weights():
    sigmas = {"a": 0.5, "b": 1.0, "c": 3.0}
    learned = {f"heads/{t}/log_sigma": tf.math.log([sigma]) for t, sigma in sigmas.items()}
    loss = batch_loss(learned=learned)
    expected = sum(x / (2 * sigmas[t] ** 2) + np.log(sigmas[t]) for t, x in task_losses().items())
    assert float(loss.total) == pytest.approx(expected, rel=1e-5)
    assert float(loss.terms["a/loss_weight"]) == pytest.approx(2)
