"""Which precision a device gets, and that half precision learns as float32 does."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

import tfbert
from tests import toys
from tests.outputs import curves, metrics
from tfbert.training.cluster import Cluster
from tfbert.training.devices import choose_devices
from tfbert.training.precision import choose_gpu_dtype

TINY = replace(toys.CONFIG, hidden_size=128)


def test_the_oldest_gpu_sets_the_precision():
    machines = [[], [(6, 1)], [(7, 5)], [(9, 0)], [(9, 0), (7, 0)]]
    assert list(map(choose_gpu_dtype, machines)) == [
        "float32", "float32", "float16", "bfloat16", "float16"
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("has_instructions", "config", "xla", "expected"),
    [
        (True, TINY, True, "bfloat16"),
        (False, TINY, True, "float32"),
        (True, TINY, False, "float32"),
        (True, toys.CONFIG, True, "float32"),
    ],
)
def test_a_cpu_gets_bfloat16_only_where_it_gains(
    monkeypatch, has_instructions, config, xla, expected
):
    monkeypatch.setattr(
        "tfbert.training.precision.has_bfloat16_instructions", lambda: has_instructions
    )
    plan = SimpleNamespace(
        settings=tfbert.FinetuneSettings(model="tiny"), uses_xla=xla, encoder=config
    )
    assert choose_devices(plan, Cluster()).dtype == expected


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.xla
def test_half_precision_learns_as_float32_does(trained, precision):
    flags = "--num_train_steps=60", "--learning_rate=3e-3", "--pooling=mean", "--eval_steps=0"
    trained("exact", *flags)
    assert f"mixed {precision}" in trained("half", *flags, f"--precision={precision}", "--xla")
    exact, half = (list(curves(run, "train")["loss"].values()) for run in ("exact", "half"))
    assert half != exact
    assert half[:10] == pytest.approx(exact[:10], abs=0.02)
    assert metrics("half")["dev"]["label"]["accuracy"] > 0.9
