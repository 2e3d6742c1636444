"""Where training runs, and in which precision."""

import os
import shutil
from dataclasses import dataclass
from functools import cache

import tensorflow as tf

from tfbert.configs.model import BertConfig
from tfbert.console import counted, warn
from tfbert.training import bfloat16
from tfbert.training.distribution.cluster import Cluster
from tfbert.training.plan import TrainingPlan


@dataclass(frozen=True)
class Devices:
    strategy: tf.distribute.Strategy
    dtype: str
    description: str
    cluster: Cluster
    shards: int  # of each batch: one for each replica, times the steps of accumulation
    has_gpu: bool


def choose_devices(plan: TrainingPlan, config: BertConfig, cluster: Cluster) -> Devices:
    """Every visible GPU, or else the CPU, on each worker."""
    settings = plan.settings
    gpus = [
        tf.config.experimental.get_device_details(d) for d in tf.config.get_visible_devices("GPU")
    ]
    capabilities = [gpu.get("compute_capability") or (0, 0) for gpu in gpus]
    best = best_dtype(capabilities)
    if not gpus and plan.xla and bfloat16.is_faster(config):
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
