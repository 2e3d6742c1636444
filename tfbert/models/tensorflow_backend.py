"""What work on TensorFlow's devices needs: exact float32, and a message when memory runs out."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import keras
import tensorflow as tf

from tfbert.runtime.errors import TfbertError

if keras.backend.backend() != "tensorflow":
    raise TfbertError(
        f"Keras runs on {keras.backend.backend()} here, and tfbert's jobs need TensorFlow. "
        "Set KERAS_BACKEND=tensorflow before Keras is imported."
    )

# For each call of `without_tf32` that is under way, whether TF32 was on when it began.
_TF32_BEFORE_CALLS: list[bool] = []
_TF32_LOCK = threading.Lock()

# A copy to a full GPU fails with this InternalError, and not with a ResourceExhaustedError.
_FAILED_COPY = "Dst tensor is not initialized"


class OutOfMemoryError(TfbertError):
    """Some work did not fit into the memory of its device."""


def has_gpu() -> bool:
    """Returns whether TensorFlow sees a GPU."""
    return bool(tf.config.get_visible_devices("GPU"))


def list_memory_limits(device_type: str) -> list[int]:
    """Returns the bytes that TensorFlow may allocate on each device of a type, such as `GPU`.

    A GPU's limit is about what other programs had left free when TensorFlow opened it.
    """
    # Only a session tells the limits. By default it has the configuration of the eager devices.
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        devices = session.list_devices()
    return [device.memory_limit_bytes for device in devices if device.device_type == device_type]


@contextmanager
def if_out_of_memory(work: str, advice: str) -> Iterator[None]:
    """Turns a lack of memory into an error that names the work and gives the advice."""
    message = f"{work} ran out of memory. {advice}"
    try:
        yield
    except (tf.errors.ResourceExhaustedError, MemoryError) as error:
        raise OutOfMemoryError(message) from error
    except tf.errors.InternalError as error:
        if _FAILED_COPY not in error.message:
            raise
        raise OutOfMemoryError(message) from error


def if_weights_do_not_fit() -> AbstractContextManager[None]:
    """Turns a lack of memory for a model's weights into an error. No smaller batch would help."""
    advice = "Use a smaller model, or free the memory that other programs hold."
    if has_gpu():
        advice += ' To use the CPU, set CUDA_VISIBLE_DEVICES="".'
    return if_out_of_memory("Loading the model", advice)


@contextmanager
def without_tf32() -> Iterator[None]:
    """Keeps float32 products exact. From Ampere on, TensorFlow would round them to 10 bits.

    The switch is the whole process's, so the last call to end leaves it as the first one found it.
    """
    with _TF32_LOCK:
        _TF32_BEFORE_CALLS.append(tf.config.experimental.tensor_float_32_execution_enabled())
        tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        with _TF32_LOCK:
            was_enabled = _TF32_BEFORE_CALLS.pop()
            if not _TF32_BEFORE_CALLS:
                tf.config.experimental.enable_tensor_float_32_execution(was_enabled)
