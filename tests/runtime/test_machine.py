"""Counting the cores that a process may use."""

from pathlib import Path

import pytest

from tfbert.runtime.machine import count_usable_cores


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
