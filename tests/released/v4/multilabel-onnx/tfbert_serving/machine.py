"""The cores and the memory that this process may use. A container may allow less than its host."""

import os
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
# The files that hold the CPU quota and its period, in cgroups v2 and in v1.
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])
# The file that holds the memory limit, likewise.
_MEMORY_LIMIT_FILES = ("memory.max", "memory/memory.limit_in_bytes")


def count_schedulable_cores() -> int:
    """Returns the count of cores that the process may run on, whatever its quota of their time."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def count_usable_cores(cgroup: Path = _CGROUP) -> int:
    """Returns the count of cores that `taskset` and a container's quota leave to the process."""
    cores = count_schedulable_cores()
    quota = _read_core_quota(cgroup)
    return cores if quota is None else min(cores, quota)


def _read_core_quota(cgroup: Path) -> int | None:
    for names in _QUOTA_FILES:
        try:
            text = " ".join((cgroup / name).read_text() for name in names)
            quota, period = map(int, text.split())
        except (OSError, ValueError):  # the other version, or v2's "max" for no limit
            continue
        if quota <= 0:  # v1's -1 for no limit
            return None
        return max(quota // period, 1)
    return None


def read_memory_bytes(cgroup: Path = _CGROUP) -> int:
    """Returns the machine's memory, or its container's limit if that is lower."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for name in _MEMORY_LIMIT_FILES:
        try:
            limit = int((cgroup / name).read_text())
        except (OSError, ValueError):  # the other version, or v2's "max" for no limit
            continue
        return min(physical, limit)  # v1 has a huge number for no limit
    return physical


ALL_CORES = count_usable_cores()
# For work that runs Python between its ops. With more threads, the interpreter lock is the limit.
CORES = min(8, ALL_CORES)
