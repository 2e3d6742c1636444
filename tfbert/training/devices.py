"""The devices that training runs on: every visible GPU, or else the CPU, on each worker."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import tensorflow as tf

from tfbert.models.cuda_kernels import warn_of_missing_kernels
from tfbert.models.gpu_presence import warn_of_idle_gpu
from tfbert.runtime.errors import counted
from tfbert.training.cluster import Cluster
from tfbert.training.outcome import CPU_DESCRIPTION
from tfbert.training.plan import Plan
from tfbert.training.precision import choose_dtype

_GpuDetails = dict[str, Any]  # as TensorFlow's `get_device_details` gives them


@dataclass(frozen=True, kw_only=True)
class Devices:
    """Where a run's steps are computed, and in which precision."""

    strategy: tf.distribute.Strategy
    dtype: str  # of the computation; the weights are always float32
    description: str  # for messages and the report
    cluster: Cluster
    shards: int  # of each global batch: one for each replica, times the steps of accumulation
    has_gpu: bool


def choose_devices(plan: Plan, cluster: Cluster) -> Devices:
    """Returns this worker's devices, with the chief's precision. All workers must call this."""
    warn_of_missing_kernels()
    visible_gpus = tf.config.get_visible_devices("GPU")
    gpus = [tf.config.experimental.get_device_details(gpu) for gpu in visible_gpus]
    compute_capabilities = [gpu.get("compute_capability") or (0, 0) for gpu in gpus]
    dtype = cluster.broadcast_json(choose_dtype(plan, compute_capabilities))

    local_devices = tf.config.list_logical_devices("GPU" if gpus else "CPU")
    strategy = cluster.strategy
    if strategy is None:
        strategy = _create_mirrored_strategy(tuple(device.name for device in local_devices))
    warn_of_idle_gpu()

    replicas = strategy.num_replicas_in_sync
    return Devices(
        strategy=strategy,
        dtype=dtype,
        description=_describe(gpus, replicas=replicas, workers=cluster.size, dtype=dtype),
        cluster=cluster,
        shards=replicas * plan.settings.gradient_accumulation_steps,
        has_gpu=bool(gpus),
    )


@cache  # a second strategy in one process would reuse the first one's keys for its all-reduces
def _create_mirrored_strategy(device_names: tuple[str, ...]) -> tf.distribute.Strategy:
    return tf.distribute.MirroredStrategy(list(device_names))


def _describe(gpus: Sequence[_GpuDetails], *, replicas: int, workers: int, dtype: str) -> str:
    """Returns a phrase such as `1 GPU (NVIDIA H100), 2 replicas over 2 workers, mixed bfloat16`."""
    if gpus:
        names = ", ".join(gpu.get("device_name", "unnamed") for gpu in gpus)
        hardware = f"{counted(len(gpus), 'GPU')} ({names})"
    else:
        hardware = CPU_DESCRIPTION
    replication = counted(replicas, "replica")
    if workers > 1:
        replication += f" over {workers} workers"
    precision = dtype if dtype == "float32" else f"mixed {dtype}"
    return f"{hardware}, {replication}, {precision}"
