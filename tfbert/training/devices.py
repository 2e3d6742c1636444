"""Where training runs, and in which precision."""

from dataclasses import dataclass

import tensorflow as tf

from tfbert.console import counted
from tfbert.settings.choices import Precision


@dataclass(frozen=True)
class Devices:
    strategy: tf.distribute.Strategy
    dtype: str
    description: str


def choose_devices(precision: Precision) -> Devices:
    """Every visible GPU, or else the CPU."""
    gpus = [
        tf.config.experimental.get_device_details(d) for d in tf.config.get_visible_devices("GPU")
    ]
    capabilities = [gpu.get("compute_capability") or (0, 0) for gpu in gpus]
    dtype = best_dtype(capabilities) if precision == "auto" else precision
    devices = tf.config.list_logical_devices("GPU" if gpus else "CPU")
    strategy = tf.distribute.MirroredStrategy([device.name for device in devices])

    if gpus:
        names = ", ".join(gpu.get("device_name", "unnamed") for gpu in gpus)
        where = f"{counted(len(gpus), 'GPU')} ({names})"
    else:
        where = "the CPU (no GPU is visible)"
    numbers = dtype if dtype == "float32" else f"mixed {dtype}"
    replicas = counted(strategy.num_replicas_in_sync, "replica")
    return Devices(strategy, dtype, f"{where}, {replicas}, {numbers}")


def best_dtype(compute_capabilities: list[tuple[int, int]]) -> str:
    """Tensor cores take float16 from Volta (7.0) on, and bfloat16 from Ampere (8.0) on."""
    oldest = min(compute_capabilities, default=(0, 0))
    return "bfloat16" if oldest >= (8, 0) else "float16" if oldest >= (7, 0) else "float32"
