"""Whether a GPU may be there is told from the driver's files, and without TensorFlow."""

from types import SimpleNamespace

import pytest

from tfbert.models import gpu_presence
from tfbert.models.gpu_presence import may_have_gpu


@pytest.fixture
def driver_file(monkeypatch, tmp_path):
    """Mocks a process without TensorFlow, and returns where it looks for NVIDIA's driver."""
    monkeypatch.setattr(gpu_presence, "sys", SimpleNamespace(modules={}))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpu_presence, "_DRIVER_FILES", (tmp_path / "nvidiactl",))
    return tmp_path / "nvidiactl"


def test_the_driver_decides(driver_file):
    assert not may_have_gpu()
    driver_file.touch()
    assert may_have_gpu()


@pytest.mark.parametrize(
    ("visible", "expected"), [("", False), ("-1", False), ("1,-1", True), ("GPU-8f6e", True)]
)
def test_cuda_visible_devices_can_hide_the_gpus(driver_file, monkeypatch, visible, expected):
    driver_file.touch()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert may_have_gpu() is expected


def test_a_device_plugin_may_bring_a_gpu(driver_file, monkeypatch, tmp_path):
    (tmp_path / "tensorflow-plugins").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    assert may_have_gpu()


@pytest.mark.parametrize("gpus", [[], ["GPU:0"]])
def test_an_imported_tensorflow_is_asked(driver_file, gpus):
    if not gpus:
        driver_file.touch()
    config = SimpleNamespace(get_visible_devices=lambda kind: gpus)
    gpu_presence.sys.modules["tensorflow"] = SimpleNamespace(config=config)
    assert may_have_gpu() is bool(gpus)
