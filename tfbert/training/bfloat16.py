"""bfloat16 on a CPU, where only the large matrix products gain from it.

XLA has no other arithmetic in that type, and converts before and after each op. So the model stays
in float32, and only a dense layer's operands are rounded.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import tensorflow as tf

from tfbert.configs.model import BertConfig
from tfbert.model.products import PLAIN
from tfbert.model.randomness import Tensor
from tfbert.settings.choices import Precision

_LEAST_WIDTH = 128  # narrower products gain less than their casts cost
_WIDTH_STEP = 16
_GAIN = 1.3  # the least that was measured, from that width on


def is_faster(config: BertConfig) -> bool:
    """On this CPU, under XLA."""
    return config.hidden_size >= _LEAST_WIDTH and has_instructions()


def expected_gain(precision: Precision, config: BertConfig) -> float:
    """A step's speed, beside that of float32. On a GPU it is unmeasured, so none is counted on."""
    is_taken = precision in ("auto", "bfloat16") and not tf.config.get_visible_devices("GPU")
    return _GAIN if is_taken and is_faster(config) else 1.0


@cache
def has_instructions() -> bool:
    flags = Path("/proc/cpuinfo")
    return flags.is_file() and "avx512_bf16" in flags.read_text().split()


def rounded_product(x: Tensor, kernel: Tensor) -> Tensor:
    # For other widths, such as a head's, XLA may take a loop that also sums in bfloat16.
    is_regular = all(width % _WIDTH_STEP == 0 for width in kernel.shape)
    return _rounded(x, kernel) if is_regular else PLAIN(x, kernel)


@tf.custom_gradient
def _rounded(x: Tensor, kernel: Tensor) -> tuple[Tensor, Callable[..., Tensor]]:
    a, b = tf.cast(x, tf.bfloat16), tf.cast(kernel, tf.bfloat16)

    def gradients(upstream: Tensor) -> tuple[Tensor, Tensor]:
        c = tf.cast(upstream, tf.bfloat16)
        # The narrower of the two costs less to turn.
        of_kernel = _turned(a, c) if b.shape[0] <= b.shape[1] else tf.transpose(_turned(c, a))
        return _wide(tf.matmul(c, b, transpose_b=True)), _wide(of_kernel)

    return _wide(tf.matmul(a, b)), gradients


def _turned(a: Tensor, b: Tensor) -> Tensor:
    """The transpose of `a`, times `b`.

    XLA folds a plain transpose into the product, and has that form only in float32. So this one
    also puts the even columns before the odd ones, which the small result then undoes.
    """
    rows, columns = a.shape[1], b.shape[1]
    shuffled = tf.reshape(tf.transpose(tf.reshape(a, [-1, rows // 2, 2])), [rows, -1])
    product = tf.reshape(tf.matmul(shuffled, b), [2, rows // 2, columns])
    return tf.reshape(tf.transpose(product, [1, 0, 2]), [rows, columns])


def _wide(x: Tensor) -> Tensor:
    return tf.cast(x, tf.float32)
