"""The matrix product of mixed precision on a CPU: float32 in and out, and bfloat16 within.

On a CPU, only large matrix products gain from bfloat16. XLA has no other arithmetic in that type,
and converts before and after each op. So the model stays in float32, and only the operands of its
dense layers are rounded.
"""

from collections.abc import Callable

import tensorflow as tf

from tfbert.models.tensors import DEFAULT_MATMUL, Tensor

# For other widths, such as a head's, XLA may take a loop that also sums in bfloat16.
_WIDTH_MULTIPLE = 16


def matmul_in_bfloat16(x: Tensor, kernel: Tensor) -> Tensor:
    """Multiplies (tokens, inputs) by (inputs, outputs), in bfloat16 where the widths suit it."""
    if all(width % _WIDTH_MULTIPLE == 0 for width in kernel.shape):
        return _multiply_rounded(x, kernel)
    return DEFAULT_MATMUL(x, kernel)


@tf.custom_gradient
def _multiply_rounded(x: Tensor, kernel: Tensor) -> tuple[Tensor, Callable[..., Tensor]]:
    rounded_x = tf.cast(x, tf.bfloat16)
    rounded_kernel = tf.cast(kernel, tf.bfloat16)

    def compute_gradients(upstream: Tensor) -> tuple[Tensor, Tensor]:
        rounded_upstream = tf.cast(upstream, tf.bfloat16)  # (tokens, outputs)
        # Of `x` and `upstream`, the narrower costs less to transpose.
        num_inputs, num_outputs = rounded_kernel.shape
        if num_inputs <= num_outputs:
            kernel_grad = _multiply_transposed(rounded_x, rounded_upstream)
        else:
            kernel_grad = tf.transpose(_multiply_transposed(rounded_upstream, rounded_x))
        x_grad = tf.matmul(rounded_upstream, rounded_kernel, transpose_b=True)
        return tf.cast(x_grad, tf.float32), tf.cast(kernel_grad, tf.float32)

    product = tf.matmul(rounded_x, rounded_kernel)
    return tf.cast(product, tf.float32), compute_gradients


def _multiply_transposed(a: Tensor, b: Tensor) -> Tensor:
    """Returns the transpose of `a` times `b`, from (tokens, rows) and (tokens, columns).

    XLA folds a plain transpose into the product, and has that form only in float32. So this
    transpose also puts the even rows before the odd ones, which the small result then undoes.
    """
    rows = a.shape[1]
    columns = b.shape[1]
    in_pairs = tf.reshape(a, [-1, rows // 2, 2])
    even_then_odd = tf.reshape(tf.transpose(in_pairs), [rows, -1])  # (rows, tokens)
    product = tf.reshape(tf.matmul(even_then_odd, b), [2, rows // 2, columns])
    interleaved = tf.transpose(product, [1, 0, 2])  # (rows // 2, 2, columns)
    return tf.reshape(interleaved, [rows, columns])
