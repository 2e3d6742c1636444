"""Tells whether the machine may have a GPU, without the seconds that importing TensorFlow takes."""

import importlib.util
import os
import shutil
import sys
from pathlib import Path
from typing import Any

from tfbert.io.console import warn

# What NVIDIA's driver leaves on Linux, in a container that was given a GPU, and under WSL.
_DRIVER_FILES = (Path("/dev/nvidiactl"), Path("/proc/driver/nvidia/version"), Path("/dev/dxg"))
# TensorFlow loads other makers' devices, such as Apple's Metal, from this folder beside it.
_PLUGIN_FOLDER = "tensorflow-plugins"


def may_have_gpu() -> bool:
    """Returns False if TensorFlow would see no GPU, and True if it has to be asked."""
    config = _get_tensorflow_config()
    if config is not None:
        return bool(config.get_visible_devices("GPU"))
    return _may_have_cuda_device() or _has_device_plugin()


def has_gpu() -> bool:
    """Returns whether TensorFlow sees a GPU, and imports it only if it may."""
    if not may_have_gpu():
        return False
    from tfbert.models import tensorflow_backend

    return tensorflow_backend.has_gpu()


def has_only_one_cpu() -> bool:
    """Returns whether TensorFlow has no device but a single CPU."""
    if has_gpu():
        return False
    config = _get_tensorflow_config()  # only a caller who has imported it can have split the CPU
    return config is None or len(config.list_logical_devices()) == 1


def warn_of_idle_gpu() -> None:
    """Warns if NVIDIA's driver is there, but TensorFlow finds no GPU that the user has not hidden.

    TensorFlow gives its reason only in a log that tfbert's commands turn off.
    """
    if _are_gpus_hidden() or not shutil.which("nvidia-smi"):
        return
    import tensorflow as tf

    if tf.config.list_physical_devices("GPU"):
        return
    warn(
        "NVIDIA's driver is installed, but TensorFlow finds no GPU. If there is one, CUDA's "
        f'libraries may be missing: pip install "tensorflow[and-cuda]=={tf.__version__}". '
        "Set TF_CPP_MIN_LOG_LEVEL=0 to see TensorFlow's own reason."
    )


def _get_tensorflow_config() -> Any:
    """Returns `tf.config`, or None if TensorFlow has not been imported."""
    # A module that another thread is still importing is listed too, and lacks its attributes.
    config = getattr(sys.modules.get("tensorflow"), "config", None)
    return config if hasattr(config, "get_visible_devices") else None


def _are_gpus_hidden() -> bool:
    # CUDA reads the list only up to its first invalid entry.
    first_device = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    return not first_device or first_device.startswith("-")


def _may_have_cuda_device() -> bool:
    return not _are_gpus_hidden() and any(path.exists() for path in _DRIVER_FILES)


def _has_device_plugin() -> bool:
    if os.environ.get("TF_PLUGGABLE_DEVICE_LIBRARY_PATH"):
        return True
    return importlib.util.find_spec(_PLUGIN_FOLDER) is not None
