"""The type of a tensor, and the matrix product that the encoder's dense layers apply to one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from keras import ops

Tensor = Any  # of whichever back end Keras runs on
Matmul = Callable[[Tensor, Tensor], Tensor]

DEFAULT_MATMUL: Matmul = ops.matmul
ACTIVE_MATMUL = ContextVar("ACTIVE_MATMUL", default=DEFAULT_MATMUL)


@contextmanager
def using_matmul(matmul: Matmul) -> Iterator[None]:
    """Makes the encoder's dense layers multiply with `matmul` inside the `with` block.

    Training uses this to lower the precision of the matrix products alone.
    """
    token = ACTIVE_MATMUL.set(matmul)
    try:
        yield
    finally:
        ACTIVE_MATMUL.reset(token)
