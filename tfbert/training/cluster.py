"""Training on several machines: the workers that TF_CONFIG lists, and what they tell each other."""

import json
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfbert.io.console import say
from tfbert.runtime.errors import TfbertError, first_line
from tfbert.training.signals import handle_signals

_LOST_WORKER_ERRORS = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError)
_ROLES = ("chief", "worker")
_EXAMPLE_TF_CONFIG = (
    '{"cluster": {"worker": ["HOST:PORT", "HOST:PORT"]}, "task": {"type": "worker", "index": 0}}'
)

_SECONDS_BETWEEN_STOP_CHECKS = 2.0
_MAX_CALLS_BETWEEN_STOP_CHECKS = 100


@dataclass(frozen=True)
class Cluster:
    """The workers of a run. Without a strategy, it is this process alone.

    The methods are collective: every worker must call them, in the same order.
    """

    strategy: tf.distribute.Strategy | None = None
    index: int = 0  # of this worker
    size: int = 1

    @property
    def is_chief(self) -> bool:
        return self.index == 0

    def broadcast(self, array: np.ndarray) -> np.ndarray:
        """Returns the chief's array. Every worker must give one of the same shape and type."""
        if self.strategy is None:
            return array
        with self.strategy.scope():  # in which a variable starts from the chief's value
            return tf.Variable(array).numpy()

    def broadcast_json(self, value: Any) -> Any:
        """Returns the chief's value, which may be anything that JSON can hold."""
        own_bytes = np.frombuffer(json.dumps(value).encode(), np.uint8).astype(np.float32)
        chief_size = int(self.broadcast(np.array(len(own_bytes), np.int64)))
        chief_bytes = self.broadcast(np.resize(own_bytes, chief_size))
        return json.loads(chief_bytes.astype(np.uint8).tobytes())

    def sum_over_workers(self, *numbers: int) -> list[int]:
        """Returns, for each of the numbers, its sum over all workers."""
        if self.strategy is None:
            return list(numbers)
        sums = _all_reduce(self.strategy, tf.constant(numbers, tf.float32))
        # Every replica has added its worker's numbers, and all workers have as many replicas.
        replicas_per_worker = self.strategy.num_replicas_in_sync // self.size
        return [int(total) // replicas_per_worker for total in sums.numpy()]

    def wait_for_chief(self) -> None:
        """Waits until the chief has come this far. A worker calls it last, before it leaves."""
        try:
            self.sum_over_workers(1)
        except _LOST_WORKER_ERRORS:
            if not self.is_chief:
                raise
        # Whoever leaves first may cut off another's last exchange, so that one has no meaning.
        with suppress(*_LOST_WORKER_ERRORS):
            self.sum_over_workers(1)


class StopCheck:
    """Lets the workers agree to stop, so that a signal to one ends all after the same step.

    Every worker calls it after each call of the step. They exchange a message only every few
    seconds.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._last_check_time = time.monotonic()
        self._calls_between_checks = 1
        self._calls_until_check = 1

    def __call__(self, wants_stop: bool) -> bool:
        """Returns whether to stop now, which is the same on all workers."""
        if self._cluster.size == 1:
            return wants_stop
        self._calls_until_check -= 1
        if self._calls_until_check:
            return False

        # The chief's clock sets the next interval. The others add 0, so one sum carries both.
        proposed_interval = self._choose_interval() if self._cluster.is_chief else 0
        stop_votes, interval = self._cluster.sum_over_workers(int(wants_stop), proposed_interval)
        self._calls_between_checks = interval
        self._calls_until_check = interval
        self._last_check_time = time.monotonic()
        return stop_votes > 0

    def _choose_interval(self) -> int:
        seconds = max(time.monotonic() - self._last_check_time, 1e-6)
        calls_per_second = self._calls_between_checks / seconds
        calls = _SECONDS_BETWEEN_STOP_CHECKS * calls_per_second
        return int(np.clip(calls, 1, _MAX_CALLS_BETWEEN_STOP_CHECKS))


@contextmanager
def join_cluster() -> Iterator[Cluster]:
    """Joins the workers of TF_CONFIG, if it lists several, and yields the cluster.

    Within the block, the loss of another worker becomes a `TfbertError`.
    """
    tf_config = _read_tf_config()
    workers = _parse_workers(tf_config)
    if len(workers.addresses) < 2:
        yield Cluster()
        return

    addresses = ", ".join(workers.addresses)
    say(f"TF_CONFIG makes this worker {workers.own_index} of {addresses}. Waiting for the others.")
    strategy = _connect(tf_config)
    cluster = Cluster(strategy, index=workers.own_index, size=len(workers.addresses))
    try:
        yield cluster
        cluster.wait_for_chief()
    except _LOST_WORKER_ERRORS as error:
        raise TfbertError(
            "Another worker has ended or is out of reach, and its output may say why. To resume "
            "from the last checkpoint, start all the workers again with the same --output_dir."
        ) from error


class _Workers(NamedTuple):
    addresses: list[str]  # with the chief's first
    own_index: int


def _read_tf_config() -> str:
    """Returns TF_CONFIG, after renaming any `master` in it to `chief`.

    That is Google Cloud's name for the chief. TensorFlow's strategy refuses it, and reads the
    variable for itself, so the environment is changed too.
    """
    tf_config = os.environ.get("TF_CONFIG", "").strip()
    if '"master"' in tf_config and '"chief"' not in tf_config:
        tf_config = tf_config.replace('"master"', '"chief"')
        os.environ["TF_CONFIG"] = tf_config
    return tf_config


def _parse_workers(tf_config: str) -> _Workers:
    if tf_config in ("", "{}"):
        return _Workers(addresses=[], own_index=0)
    invalid = TfbertError(
        "TF_CONFIG must list the workers, with at most a chief beside them, and say which of "
        f"them this is. Unset it, or write it like {_EXAMPLE_TF_CONFIG}."
    )
    try:
        fields = json.loads(tf_config)
        addresses_by_role = fields["cluster"]
        members = []
        addresses = []
        for role in _ROLES:
            for index in range(len(addresses_by_role.get(role, ()))):
                members.append((role, index))
                addresses.append(addresses_by_role[role][index])
        own_index = members.index((fields["task"]["type"], int(fields["task"]["index"])))
        ports = [address.rpartition(":")[2] for address in addresses]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise invalid from None

    has_only_known_roles = set(addresses_by_role) <= set(_ROLES)
    if not has_only_known_roles or not all(port.isdigit() for port in ports):
        raise invalid
    return _Workers(addresses, own_index)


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
