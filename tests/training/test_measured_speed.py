"""The speed test, on mocks of devices whose every call also takes a quarter of a millisecond."""

import pytest
import tensorflow as tf

from tfbert.training.time_estimates import measured


@pytest.mark.parametrize(
    ("has_gpu", "speed", "products"),
    [(False, 1e11, 1), (True, 5e11, 1), (True, 8e12, 2), (True, 60e12, 3), (True, 200e12, 3)],
)
def test_a_faster_gpu_is_timed_on_larger_products(monkeypatch, has_gpu, speed, products):
    tf32_by_product = []

    def time_product(tokens, width, inner_width, *, xla):
        tf32_by_product.append(tf.config.experimental.tensor_float_32_execution_enabled())
        return 0.00025 + 2 * tokens * width * inner_width / speed

    monkeypatch.setattr(measured, "_time_product", time_product)
    monkeypatch.setattr(measured, "has_gpu", lambda: has_gpu)
    assert measured.measure_flops_per_second(xla=True) == pytest.approx(speed, rel=0.1)
    assert tf32_by_product == [False] * products
