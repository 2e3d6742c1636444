"""Warns of a GPU that TensorFlow's build has no kernels for.

TensorFlow says so too, but in a log that tfbert turns off.
"""

import re
from functools import cache
from pathlib import Path

import tensorflow as tf

from tfbert.io.console import warn

ComputeCapability = tuple[int, int]  # of an NVIDIA GPU

_CONFIG_HEADER = "third_party/gpus/cuda/cuda_config.h"


@cache  # once is enough for a process
def warn_of_missing_kernels() -> None:
    """Warns of each visible kind of GPU that none of the build's compiled kernels can run on."""
    names = {}
    for gpu in tf.config.get_visible_devices("GPU"):
        details = tf.config.experimental.get_device_details(gpu)
        if details.get("compute_capability"):  # only NVIDIA's have one
            names[details["compute_capability"]] = details.get("device_name", "the GPU")

    for (major, minor), name in names.items():
        built = read_built_capabilities()
        # A kernel also runs on the later GPUs of its own major version.
        has_kernels = any((major, 0) <= capability <= (major, minor) for capability in built)
        if built and not has_kernels:
            warn(
                f"TensorFlow {tf.__version__} has no kernels for {name}, whose compute capability "
                f"is {major}.{minor}. The driver has to compile them, which can take half an hour "
                "or fail. Install a TensorFlow that was built for this GPU, or set "
                'CUDA_VISIBLE_DEVICES="" to use the CPU.'
            )


def read_built_capabilities() -> list[ComputeCapability]:
    """Returns the compute capabilities that TensorFlow was built for, or none if it does not say.

    Some wheels leave them out of their build info, and have them only in a header of the build.
    """
    listed = " ".join(tf.sysconfig.get_build_info().get("cuda_compute_capabilities", ()))
    header = Path(tf.sysconfig.get_include(), _CONFIG_HEADER)
    if not listed and header.is_file():
        definition = re.search(r"#define TF_CUDA_COMPUTE_CAPABILITIES(.*)", header.read_text())
        listed = definition[1] if definition else ""
    # 8.9 is spelled sm_89, compute_89, 8.9 or 89.
    return [(int(major), int(minor)) for major, minor in re.findall(r"(\d+)\.?(\d)", listed)]
