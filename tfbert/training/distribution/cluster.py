"""Several machines, as TF_CONFIG names them: joining them, and the little that they exchange."""

import json
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf

from tfbert.console import say
from tfbert.errors import TfbertError, first_line
from tfbert.training.distribution.signals import handled_by

_LOST = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError)
_ROLES = ("chief", "worker")
_EXAMPLE = (
    '{"cluster": {"worker": ["HOST:PORT", "HOST:PORT"]}, "task": {"type": "worker", "index": 0}}'
)


@dataclass(frozen=True)
class Cluster:
    """Without a strategy, it is this process alone. Else all workers must make each call."""

    strategy: tf.distribute.Strategy | None = None
    index: int = 0
    size: int = 1

    @property
    def is_chief(self) -> bool:
        return self.index == 0

    def broadcast(self, array: np.ndarray) -> np.ndarray:
        """The chief's array. The others' must have its shape and type."""
        if self.strategy is None:
            return array
        with self.strategy.scope():  # where a variable starts from the chief's value
            return tf.Variable(array).numpy()

    def broadcast_json(self, value: Any) -> Any:
        """The chief's value, of any kind that JSON can hold."""
        own = np.frombuffer(json.dumps(value).encode(), np.uint8).astype(np.float32)
        size = int(self.broadcast(np.array(len(own), np.int64)))
        return json.loads(self.broadcast(np.resize(own, size)).astype(np.uint8).tobytes())

    def sums(self, *own: int) -> list[int]:
        """Of each number, over the workers."""
        if self.strategy is None:
            return list(own)
        return [int(each) for each in _sum(self.strategy, tf.constant(own, tf.float32)).numpy()]

    def wait_for_chief(self) -> None:
        """The last call before a worker may leave."""
        with suppress(*_LOST) if self.is_chief else nullcontext():
            self.sums(1)
        # Whoever leaves first may cut off another's last exchange, so that one has no meaning.
        with suppress(*_LOST):
            self.sums(1)


@tf.function(autograph=False)  # an eager all-reduce would leave a record behind at each call
def _sum(strategy: tf.distribute.Strategy, own: tf.Tensor) -> tf.Tensor:
    return strategy.reduce("SUM", strategy.run(tf.identity, (own,)), axis=None)


@contextmanager
def joined() -> Iterator[Cluster]:
    """The cluster. Within the block, the loss of another worker becomes a message."""
    config = os.environ.get("TF_CONFIG", "").strip()
    # Google Cloud's name for the chief, which TensorFlow's own strategy refuses.
    if '"master"' in config and '"chief"' not in config:
        config = os.environ["TF_CONFIG"] = config.replace('"master"', '"chief"')
    addresses, index = _members(config) if config not in ("", "{}") else ([], 0)
    if len(addresses) < 2:
        yield Cluster()
        return
    say(f"TF_CONFIG makes this worker {index} of {', '.join(addresses)}. Waiting for the others.")
    strategy = _strategy(config)
    try:
        yield (cluster := Cluster(strategy, index, len(addresses)))
        cluster.wait_for_chief()
    except _LOST as error:
        raise TfbertError(
            "Another worker has ended or is out of reach, and its output may say why. To resume "
            "from the last checkpoint, start all the workers again with the same --output_dir."
        ) from error


@cache  # a process can start only one server
def _strategy(config: str) -> tf.distribute.Strategy:
    ways = tf.distribute.experimental.CommunicationImplementation
    way = ways.NCCL if tf.config.list_physical_devices("GPU") else ways.AUTO
    options = tf.distribute.experimental.CommunicationOptions(implementation=way)
    try:
        # Python's handlers would not run during the wait, and there is nothing to save yet.
        with handled_by(signal.SIG_DFL):
            return tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    except (tf.errors.OpError, RuntimeError) as error:
        raise TfbertError(
            f"Could not join the workers of TF_CONFIG ({first_line(error)}). Check that each "
            "address can be reached and its port is free, and that each worker is a new process."
        ) from error


def _members(config: str) -> tuple[list[str], int]:
    """Every worker's address, with the chief's first, and which of them this process is."""
    try:
        fields = json.loads(config)
        jobs, task = fields["cluster"], fields["task"]
        members = [(role, n) for role in _ROLES for n in range(len(jobs.get(role, ())))]
        addresses = [jobs[role][n] for role, n in members]
        index = members.index((task["type"], int(task["index"])))
        valid = set(jobs) <= set(_ROLES) and all(a.rpartition(":")[2].isdigit() for a in addresses)
    except (ValueError, KeyError, TypeError, AttributeError):
        valid = False
    if not valid:
        raise TfbertError(
            "TF_CONFIG must list the workers, with at most a chief beside them, and say which of "
            f"them this is. Unset it, or write it like {_EXAMPLE}."
        )
    return addresses, index
