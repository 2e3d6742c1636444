"""Training on several machines, through TensorFlow's MultiWorkerMirroredStrategy."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

import numpy as np
import tensorflow as tf

from tfbert.runtime.errors import TfbertError, first_line
from tfbert.training.cluster import Cluster
from tfbert.training.signals import handle_signals

_LOST_WORKER_ERRORS = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError)


class MultiWorkerCluster(Cluster):
    """Several workers, which exchange values through their strategy."""

    def broadcast(self, array: np.ndarray) -> np.ndarray:
        with self.strategy.scope():  # in which a variable starts from the chief's value
            return tf.Variable(array).numpy()

    def sum_over_workers(self, *numbers: int) -> list[int]:
        sums = _all_reduce(self.strategy, tf.constant(numbers, tf.float32))
        # Every replica has added its worker's numbers, and all workers have as many replicas.
        replicas_per_worker = self.strategy.num_replicas_in_sync // self.size
        return [int(total) // replicas_per_worker for total in sums.numpy()]

    def wait_for_chief(self) -> None:
        try:
            self.sum_over_workers(1)
        except _LOST_WORKER_ERRORS:
            if not self.is_chief:
                raise
        # Whoever leaves first may cut off another's last exchange, so that one has no meaning.
        with suppress(*_LOST_WORKER_ERRORS):
            self.sum_over_workers(1)


@contextmanager
def join_workers(tf_config: str, *, index: int, size: int) -> Iterator[Cluster]:
    """Waits for the other workers. Within the block, the loss of one becomes a `TfbertError`."""
    cluster = MultiWorkerCluster(_connect(tf_config), index=index, size=size)
    try:
        yield cluster
        cluster.wait_for_chief()
    except _LOST_WORKER_ERRORS as error:
        raise TfbertError(
            "Another worker has ended or is out of reach, and its output may say why. To resume "
            "from the last checkpoint, start all the workers again with the same --output_dir."
        ) from error


@cache  # a process can start only one server
def _connect(tf_config: str) -> tf.distribute.Strategy:
    """Starts this worker's server, and waits for the others. `tf_config` is the cache's key."""
    implementations = tf.distribute.experimental.CommunicationImplementation
    has_gpu = bool(tf.config.list_physical_devices("GPU"))
    implementation = implementations.NCCL if has_gpu else implementations.AUTO
    options = tf.distribute.experimental.CommunicationOptions(implementation=implementation)
    try:
        # Python's handlers would not run during the wait, and there is nothing to save yet.
        with handle_signals(signal.SIG_DFL):
            return tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    except (tf.errors.OpError, RuntimeError) as error:
        raise TfbertError(
            f"Could not join the workers of TF_CONFIG ({first_line(error)}). Check that each "
            "address can be reached and its port is free, and that each worker is a new process."
        ) from error


@tf.function(autograph=False)  # an eager all-reduce would leave a record behind at each call
def _all_reduce(strategy: tf.distribute.Strategy, numbers: tf.Tensor) -> tf.Tensor:
    on_each_replica = strategy.run(tf.identity, (numbers,))
    return strategy.reduce("SUM", on_each_replica, axis=None)
