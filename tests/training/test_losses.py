import numpy as np
import pytest
import tensorflow as tf

from tests.training.toy_batch import ONES, batch_loss, padded_outputs, task_losses


def test_any_term_joins_its_task_s_loss_and_gets_a_curve():
    class Size:
        weight, name = 0.5, "size"

        def __call__(self, model, batch, forward):
            return {"b": tf.reduce_sum(forward.outputs["b"] ** 2)}

    loss, size = batch_loss(Size(), weights=ONES | {"b": 3.0}), np.sum(padded_outputs()["b"] ** 2)
    a, b, c = map(task_losses().get, "abc")
    assert float(loss.total) == pytest.approx(a + 3 * (b + 0.5 * size) + c, rel=1e-5)
    assert {tag: float(v) for tag, v in loss.terms.items()} == pytest.approx({"b/size": size}, 1e-5)
