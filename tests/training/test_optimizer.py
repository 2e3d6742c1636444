import numpy as np
import pytest

from tfbert.training.optimizer import AdamWeightDecay, compute_learning_rate_multiplier


@pytest.mark.parametrize("size", [0.01, 10], ids=["unclipped", "clipped"])
def test_updates_follow_the_formula(size):
    rng = np.random.default_rng(0)
    expected = {"kernel": rng.normal(size=(3, 2)), "bias": rng.normal(size=2)}
    shares = {"kernel": 0.5, "bias": 1.0}
    adam = AdamWeightDecay(0.01, shares)
    now = {name: np.float32(value) for name, value in expected.items()} | adam.create_state(
        expected
    )
    m, v = dict.fromkeys(expected, 0), dict.fromkeys(expected, 0)

    for _ in range(5):
        gradients = {name: rng.normal(0, size, value.shape) for name, value in expected.items()}
        new, got = adam.apply_gradients(now, {k: np.float32(g) for k, g in gradients.items()}, 0.1)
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
    adam, now = AdamWeightDecay(0.0, {"w": 1.0}, scales_loss=True), {"w": np.float32([1])}
    now |= adam.create_state(now)
    scale = float(now["loss_scale"])
    now |= adam.apply_gradients(now, {"w": np.float32([np.inf])}, 0.1)[0]
    assert (float(now["w"][0]), float(now["loss_scale"])) == (1, scale / 2)
    new, norm = adam.apply_gradients(now, {"w": np.float32([0.25 * scale / 2])}, 0.1)
    assert float(norm) == 0.25
    assert float(new["w"][0]) == pytest.approx(1 - 0.1 * 0.1 / 0.001**0.5, abs=1e-4)


def test_layer_decay_compounds_downwards():
    names = ["heads/a/x", "bert/encoder/layer_11/x", "bert/encoder/layer_1/x", "bert/embeddings/x"]
    assert [
        compute_learning_rate_multiplier(name, num_layers=12, layer_decay=0.5) for name in names
    ] == [1, 1, 0.5**10, 0.5**12]
