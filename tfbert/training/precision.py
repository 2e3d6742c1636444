"""Chooses the precision of training: mixed bfloat16 or float16 where it is faster, or float32."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from tfbert.models.cuda_kernels import ComputeCapability
from tfbert.models.tensorflow_backend import has_gpu
from tfbert.runtime.choices import Precision
from tfbert.runtime.model_config import BertConfig
from tfbert.training.plan import Plan

_VOLTA = (7, 0)  # the first whose tensor cores take float16
_AMPERE = (8, 0)  # the first whose tensor cores take bfloat16

_MIN_CPU_BFLOAT16_WIDTH = 128  # narrower products gain less than their casts cost
_CPU_BFLOAT16_SPEEDUP = 1.3  # the least that was measured, from that width on


def choose_dtype(plan: Plan, gpus: Sequence[ComputeCapability]) -> str:
    """Returns the dtype of --precision or, for `auto`, the fastest on these GPUs or on the CPU."""
    if plan.settings.precision != "auto":
        return plan.settings.precision
    if not gpus and plan.uses_xla and _is_bfloat16_faster_on_cpu(plan.encoder):
        return "bfloat16"
    return choose_gpu_dtype(gpus)


def choose_gpu_dtype(gpus: Sequence[ComputeCapability]) -> str:
    """Returns the best dtype that the tensor cores of all these GPUs take, or else float32."""
    oldest = min(gpus, default=(0, 0))
    if oldest >= _AMPERE:
        return "bfloat16"
    if oldest >= _VOLTA:
        return "float16"
    return "float32"


def estimate_bfloat16_speedup(precision: Precision, config: BertConfig) -> float:
    """Returns a step's speed in this precision, as a multiple of its speed in float32.

    On a GPU the gain has not been measured, so none is counted on.
    """
    may_use_bfloat16 = precision in ("auto", "bfloat16")
    if may_use_bfloat16 and not has_gpu() and _is_bfloat16_faster_on_cpu(config):
        return _CPU_BFLOAT16_SPEEDUP
    return 1.0


@cache
def has_bfloat16_instructions() -> bool:
    """Returns whether this CPU has AVX-512 BF16. Only Linux tells."""
    cpu_info = Path("/proc/cpuinfo")
    return cpu_info.is_file() and "avx512_bf16" in cpu_info.read_text().split()


def _is_bfloat16_faster_on_cpu(config: BertConfig) -> bool:
    """Returns whether bfloat16 speeds up this encoder's step on this CPU, when XLA compiles it."""
    return config.hidden_size >= _MIN_CPU_BFLOAT16_WIDTH and has_bfloat16_instructions()
