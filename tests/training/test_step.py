import numpy as np
import pytest

from tfbert.training.distribute import best_dtype
from tfbert.training.optimizer import Adam, rate_multiplier
from tfbert.training.plan import Schedule


def test_the_rate_warms_up_and_then_joins_a_fall_from_step_zero():
    rates = [Schedule(1.0, steps=10, warmup_steps=4).rate(step) for step in range(10)]
    assert rates == pytest.approx([0, 0.25, 0.5, 0.75, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1])


@pytest.mark.parametrize("size", [0.01, 10], ids=["unclipped", "clipped"])
def test_updates_follow_the_formula(size):
    rng = np.random.default_rng(0)
    expected = {"kernel": rng.normal(size=(3, 2)), "bias": rng.normal(size=2)}
    shares = {"kernel": 0.5, "bias": 1.0}
    adam = Adam(0.01, shares)
    now = {name: np.float32(value) for name, value in expected.items()} | adam.first_state(expected)
    m, v = dict.fromkeys(expected, 0), dict.fromkeys(expected, 0)

    for _ in range(5):
        gradients = {name: rng.normal(0, size, value.shape) for name, value in expected.items()}
        new, got = adam.update(now, {k: np.float32(g) for k, g in gradients.items()}, 0.1)
        now |= new
        norm = np.sqrt(sum(np.sum(g**2) for g in gradients.values()))
        assert float(got) == pytest.approx(norm, rel=1e-5)
        for name, gradient in gradients.items():
            m[name] = 0.9 * m[name] + 0.1 * gradient / max(norm, 1)
            v[name] = 0.999 * v[name] + 0.001 * (gradient / max(norm, 1)) ** 2
            decay = 0.01 * expected[name] if name == "kernel" else 0
            expected[name] -= 0.1 * shares[name] * (m[name] / (np.sqrt(v[name]) + 1e-6) + decay)
            np.testing.assert_allclose(now[name], expected[name], atol=1e-5)


def test_a_float16_overflow_skips_the_step_and_halves_the_scale():
    adam, now = Adam(0.0, {"w": 1.0}, scales_loss=True), {"w": np.float32([1])}
    now |= adam.first_state(now)
    scale = float(now["loss_scale"])
    now |= adam.update(now, {"w": np.float32([np.inf])}, 0.1)[0]
    assert (float(now["w"][0]), float(now["loss_scale"])) == (1, scale / 2)
    new, norm = adam.update(now, {"w": np.float32([0.25 * scale / 2])}, 0.1)
    assert float(norm) == 0.25
    assert float(new["w"][0]) == pytest.approx(1 - 0.1 * 0.1 / 0.001**0.5, abs=1e-4)


def test_layer_decay_compounds_downwards():
    names = ["heads/a/x", "bert/encoder/layer_11/x", "bert/encoder/layer_1/x", "bert/embeddings/x"]
    assert [rate_multiplier(name, 12, 0.5) for name in names] == [1, 1, 0.5**10, 0.5**12]


def test_the_oldest_gpu_sets_the_precision():
    machines = [[], [(6, 1)], [(7, 5)], [(9, 0)], [(9, 0), (7, 0)]]
    assert list(map(best_dtype, machines)) == [
        "float32", "float32", "float16", "bfloat16", "float16"
    ]  # fmt: skip
