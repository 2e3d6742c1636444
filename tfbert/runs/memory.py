"""Running out of memory, as a message that names the flags to change."""

from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf

from tfbert.errors import TfbertError


@contextmanager
def if_out_of_memory(work: str, cure: str) -> Iterator[None]:
    try:
        yield
    except (tf.errors.ResourceExhaustedError, MemoryError) as error:
        raise TfbertError(f"{work} ran out of memory. {cure}") from error
