"""The cores and the memory that a process may use."""

import os
import runpy
from pathlib import Path

import pytest

from tfbert import jobs
from tfbert.runtime import machine
from tfbert.runtime.machine import count_usable_cores, read_memory_bytes


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "200000 100000\n"}, 2),
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu.max": "max 100000\n"}, 32),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 32),
        ({}, 32),
    ],
)
def test_a_container_s_quota_limits_the_threads(files, cores, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(32), raising=False)
    Path("cpu").mkdir()
    for name, text in files.items():
        Path(name).write_text(text)
    assert count_usable_cores(Path()) == cores


@pytest.mark.parametrize(
    ("name", "text", "limit"),
    [
        ("memory.max", "1048576\n", 2**20),
        ("memory.max", "max\n", None),
        ("memory/memory.limit_in_bytes", "1048576\n", 2**20),
        ("memory/memory.limit_in_bytes", "9223372036854771712\n", None),
    ],
)
def test_a_container_s_limit_bounds_the_memory(name, text, limit):
    physical = read_memory_bytes(Path())
    Path("memory").mkdir()
    Path(name).write_text(text)
    assert read_memory_bytes(Path()) == (limit or physical)


@pytest.mark.parametrize(
    ("usable_cores", "own", "expected"),
    [
        (4, {}, ["4", "4", "2048"]),
        (32, {}, [None, None, "2048"]),
        (4, {"TF_NUM_INTRAOP_THREADS": "9", "TF_CPU_BFC_MEM_LIMIT_IN_MB": "7"}, ["9", "4", "7"]),
    ],
)
def test_tensorflow_gets_the_limits_unless_the_user_has_set_others(
    monkeypatch, usable_cores, own, expected
):
    monkeypatch.setattr(machine, "count_schedulable_cores", lambda: 32)
    monkeypatch.setattr(machine, "ALL_CORES", usable_cores)
    monkeypatch.setattr(machine, "read_memory_bytes", lambda: 2**31)
    monkeypatch.setattr(os, "environ", dict(own))
    runpy.run_path(jobs.__file__)
    names = "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "TF_CPU_BFC_MEM_LIMIT_IN_MB"
    assert [os.environ.get(name) for name in names] == expected
