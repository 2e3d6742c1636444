"""One function for each command, and the loaders. Start reading at `finetune.py`."""

import os

from tfbert.runtime import machine

# XLA asks for its scratch memory anew at each step. TensorFlow's default CPU allocator gets that
# from the kernel every time, at a fifth of the step's cost. This one keeps it.
os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
# Its own limit is 64 GB. At the machine's or the container's, a batch that cannot fit gets a
# message and not a kill.
os.environ.setdefault("TF_CPU_BFC_MEM_LIMIT_IN_MB", str(machine.read_memory_bytes() // 2**20))
# TensorFlow starts a thread for each of the host's cores. Under a container's quota, those use up
# each period's time early, and then all of them wait.
if machine.count_schedulable_cores() > machine.ALL_CORES:
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(machine.ALL_CORES))
    os.environ.setdefault("TF_NUM_INTEROP_THREADS", str(machine.ALL_CORES))
# Otherwise any job takes all of a GPU's memory at once, even one that only writes records.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
# TensorFlow's own log lines, such as that it found no CUDA, read like errors and would bury ours.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
