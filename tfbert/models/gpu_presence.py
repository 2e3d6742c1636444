"""Tells whether the machine may have a GPU, without the seconds that importing TensorFlow takes."""

import importlib.util
import os
import sys
from pathlib import Path

# What NVIDIA's driver leaves on Linux, in a container that was given a GPU, and under WSL.
_DRIVER_FILES = (Path("/dev/nvidiactl"), Path("/proc/driver/nvidia/version"), Path("/dev/dxg"))
# TensorFlow loads other makers' devices, such as Apple's Metal, from this folder beside it.
_PLUGIN_FOLDER = "tensorflow-plugins"


def may_have_gpu() -> bool:
    """Returns False if TensorFlow would see no GPU, and True if it has to be asked."""
    # A module that another thread is still importing is listed too, and lacks its attributes.
    tensorflow_config = getattr(sys.modules.get("tensorflow"), "config", None)
    if hasattr(tensorflow_config, "get_visible_devices"):
        return bool(sys.modules["tensorflow"].config.get_visible_devices("GPU"))
    return _may_have_cuda_device() or _has_device_plugin()


def _may_have_cuda_device() -> bool:
    # CUDA reads the list only up to its first invalid entry.
    first_device = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    if not first_device or first_device.startswith("-"):
        return False
    return any(path.exists() for path in _DRIVER_FILES)


def _has_device_plugin() -> bool:
    if os.environ.get("TF_PLUGGABLE_DEVICE_LIBRARY_PATH"):
        return True
    return importlib.util.find_spec(_PLUGIN_FOLDER) is not None
