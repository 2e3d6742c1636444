"""The warning of a GPU that the build has no kernels for, with mocks of the GPU's answers."""

import pytest
import tensorflow as tf

from tfbert.models.cuda_kernels import read_built_capabilities, warn_of_missing_kernels


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="needs a build for CUDA")
def test_the_installed_build_tells_its_capabilities():
    assert (8, 0) in read_built_capabilities()


@pytest.mark.parametrize(
    ("capability", "built", "warns"),
    [
        ((12, 0), ["sm_80", "compute_90"], True),
        ((10, 0), ["sm_80", "compute_90"], True),
        ((8, 6), ["sm_80", "compute_90"], False),
        ((8, 6), ["8.9"], True),
        ((12, 0), ["sm_100", "compute_120"], False),
        ((12, 0), [], False),
        (None, ["sm_80"], False),
    ],
)
def test_only_a_gpu_without_kernels_gets_a_warning(monkeypatch, capsys, capability, built, warns):
    details = {"compute_capability": capability, "device_name": "Mock 5090"}
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["GPU:0", "GPU:1"])
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda gpu: details)
    monkeypatch.setattr(tf.sysconfig, "get_include", lambda: "absent")
    build_info = {"cuda_compute_capabilities": built}
    monkeypatch.setattr(tf.sysconfig, "get_build_info", lambda: build_info)
    warn_of_missing_kernels.__wrapped__()
    assert capsys.readouterr().err.count("no kernels for Mock 5090") == int(warns)
