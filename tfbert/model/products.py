"""How the encoder multiplies by its kernels, in the function that is being traced."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from keras import ops

from tfbert.model.randomness import Tensor

Product = Callable[[Tensor, Tensor], Tensor]
PLAIN: Product = ops.matmul
PRODUCT = ContextVar("PRODUCT", default=PLAIN)


@contextmanager
def multiplying_by(product: Product) -> Iterator[None]:
    token = PRODUCT.set(product)
    try:
        yield
    finally:
        PRODUCT.reset(token)
