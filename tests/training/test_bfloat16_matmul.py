import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

from tfbert.training.bfloat16_matmul import matmul_in_bfloat16


@pytest.mark.parametrize(
    ("inputs", "outputs"), [(128, 256), (256, 128), (16, 16), (128, 77), (128, 2)]
)
@pytest.mark.xla
def test_a_rounded_product_and_its_gradients_are_those_of_rounded_operands(inputs, outputs):
    rng = np.random.default_rng(0)
    shapes = (300, inputs), (inputs, outputs), (300, outputs)
    x, kernel, upstream = (rng.normal(size=shape).astype(np.float32) for shape in shapes)

    @tf.function(jit_compile=True)
    def found(x, kernel):
        with tf.GradientTape() as tape:
            tape.watch([x, kernel])
            y = matmul_in_bfloat16(x, kernel)
        return y, *tape.gradient(y, [x, kernel], tf.constant(upstream))

    operands = np.float32 if outputs in (2, 77) else ml_dtypes.bfloat16  # a head is left exact
    a, b, c = (each.astype(operands).astype(float) for each in (x, kernel, upstream))
    for own, expected in zip(found(x, kernel), (a @ b, c @ b.T, a.T @ c), strict=True):
        np.testing.assert_allclose(own, expected, rtol=2**-7, atol=1e-3)
