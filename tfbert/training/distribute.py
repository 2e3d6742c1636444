"""Where training runs: its devices and their precision, and any other machines of TF_CONFIG."""

import json
import os
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfbert.io.console import say, warn
from tfbert.models.devices import has_gpu
from tfbert.runtime.choices import Precision
from tfbert.runtime.errors import TfbertError, counted, first_line
from tfbert.runtime.model_config import BertConfig
from tfbert.training.plan import Plan

_LOST = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError)
_ROLES = ("chief", "worker")
_EXAMPLE_CONFIG = (
    '{"cluster": {"worker": ["HOST:PORT", "HOST:PORT"]}, "task": {"type": "worker", "index": 0}}'
)

_LEAST_BFLOAT16_WIDTH = 128  # narrower products gain less than their casts cost
_BFLOAT16_GAIN = 1.3  # the least that was measured, from that width on

_SECONDS_BETWEEN_CHECKS, _MOST_STEPS_UNCHECKED = 2.0, 100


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
        encoded = np.frombuffer(json.dumps(value).encode(), np.uint8).astype(np.float32)
        size = int(self.broadcast(np.array(len(encoded), np.int64)))
        return json.loads(self.broadcast(np.resize(encoded, size)).astype(np.uint8).tobytes())

    def sums(self, *numbers: int) -> list[int]:
        """Of each number, over the workers."""
        if self.strategy is None:
            return list(numbers)
        return [int(each) for each in _sum(self.strategy, tf.constant(numbers, tf.float32)).numpy()]

    def wait_for_chief(self) -> None:
        """The last call before a worker may leave."""
        with suppress(*_LOST) if self.is_chief else nullcontext():
            self.sums(1)
        # Whoever leaves first may cut off another's last exchange, so that one has no meaning.
        with suppress(*_LOST):
            self.sums(1)


@tf.function(autograph=False)  # an eager all-reduce would leave a record behind at each call
def _sum(strategy: tf.distribute.Strategy, numbers: tf.Tensor) -> tf.Tensor:
    return strategy.reduce("SUM", strategy.run(tf.identity, (numbers,)), axis=None)


@contextmanager
def joined_cluster() -> Iterator[Cluster]:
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
            f"them this is. Unset it, or write it like {_EXAMPLE_CONFIG}."
        )
    return addresses, index


@dataclass(frozen=True)
class Devices:
    strategy: tf.distribute.Strategy
    dtype: str
    description: str
    cluster: Cluster
    shards: int  # of each batch: one for each replica, times the steps of accumulation
    has_gpu: bool


def choose_devices(plan: Plan, cluster: Cluster) -> Devices:
    """Every visible GPU, or else the CPU, on each worker."""
    settings = plan.settings
    visible = tf.config.get_visible_devices("GPU")
    gpus = list(map(tf.config.experimental.get_device_details, visible))
    capabilities = [gpu.get("compute_capability") or (0, 0) for gpu in gpus]
    best = best_dtype(capabilities)
    if not gpus and plan.compiles and bfloat16_is_faster(plan.encoder):
        best = "bfloat16"
    dtype = cluster.broadcast_json(best if settings.precision == "auto" else settings.precision)
    devices = tf.config.list_logical_devices("GPU" if gpus else "CPU")
    strategy = cluster.strategy or _mirrored(*(each.name for each in devices))

    if gpus:
        names = ", ".join(gpu.get("device_name", "unnamed") for gpu in gpus)
        where = f"{counted(len(gpus), 'GPU')} ({names})"
    else:
        where = "the CPU (no GPU is visible)"
        _warn_of_idle_gpu()
    numbers = dtype if dtype == "float32" else f"mixed {dtype}"
    replicas = counted(strategy.num_replicas_in_sync, "replica")
    replicas += f" over {cluster.size} workers" if cluster.size > 1 else ""
    shards = strategy.num_replicas_in_sync * settings.gradient_accumulation_steps
    return Devices(strategy, dtype, f"{where}, {replicas}, {numbers}", cluster, shards, bool(gpus))


def _warn_of_idle_gpu() -> None:
    """TensorFlow gives the reason only in a log that our commands turn off."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if shutil.which("nvidia-smi") and not (is_hidden or tf.config.list_physical_devices("GPU")):
        warn(
            "NVIDIA's driver is installed, but TensorFlow finds no GPU. If there is one, CUDA's "
            f'libraries may be missing: pip install "tensorflow[and-cuda]=={tf.__version__}". '
            "Set TF_CPP_MIN_LOG_LEVEL=0 to see TensorFlow's own reason."
        )


@cache  # a second strategy in one process would reuse the first one's keys for its all-reduces
def _mirrored(*devices: str) -> tf.distribute.Strategy:
    return tf.distribute.MirroredStrategy(list(devices))


def best_dtype(compute_capabilities: list[tuple[int, int]]) -> str:
    """Tensor cores take float16 from Volta (7.0) on, and bfloat16 from Ampere (8.0) on."""
    oldest = min(compute_capabilities, default=(0, 0))
    return "bfloat16" if oldest >= (8, 0) else "float16" if oldest >= (7, 0) else "float32"


def bfloat16_is_faster(config: BertConfig) -> bool:
    """On this CPU, under XLA."""
    return config.hidden_size >= _LEAST_BFLOAT16_WIDTH and has_bfloat16_instructions()


def bfloat16_gain(precision: Precision, config: BertConfig) -> float:
    """A step's speed, beside that of float32. On a GPU it is unmeasured, so none is counted on."""
    is_taken = precision in ("auto", "bfloat16") and not has_gpu()
    return _BFLOAT16_GAIN if is_taken and bfloat16_is_faster(config) else 1.0


@cache
def has_bfloat16_instructions() -> bool:
    flags = Path("/proc/cpuinfo")
    return flags.is_file() and "avx512_bf16" in flags.read_text().split()


# --- Stopping, on Ctrl-C or SIGTERM. Workers must wait for each other to agree on it.


@contextmanager
def handled_by(handler: Any) -> Iterator[None]:
    # Only the main thread may set a handler, and only that thread gets signals.
    is_main = threading.current_thread() is threading.main_thread()
    before = {n: signal.signal(n, handler) for n in (signal.SIGINT, signal.SIGTERM) if is_main}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier or signal.SIG_DFL)


@contextmanager
def held_signals() -> Iterator[Callable[[], bool]]:
    """Yields whether one has come. It takes effect after the block, and a second one at once."""
    held: list[int] = []

    def hold(number: int, _: object) -> None:
        held.append(number)
        stack.close()

    with ExitStack() as stack:
        stack.enter_context(handled_by(hold))
        yield lambda: bool(held)
    if held:
        signal.raise_signal(held[0])


class StopCheck:
    """Each worker calls it after each step, and all get True after the same one."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._clock = cluster, time.monotonic()
        self._interval = self._left = 1

    def __call__(self, wants_stop: bool) -> bool:
        if self._cluster.size == 1:
            return wants_stop
        self._left -= 1
        if self._left:
            return False
        # The chief's clock sets the steps until the next check, and the same exchange carries it.
        pace = self._interval / max(time.monotonic() - self._clock, 1e-6)
        steps = int(np.clip(_SECONDS_BETWEEN_CHECKS * pace, 1, _MOST_STEPS_UNCHECKED))
        steps = steps if self._cluster.is_chief else 0
        stops, steps = self._cluster.sums(wants_stop, steps)
        self._interval = self._left = steps
        self._clock = time.monotonic()
        return stops > 0
