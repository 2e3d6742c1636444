"""The initial values of new weights."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from tests.toys import CONFIG
from tfbert.pretrained.shapes import list_model_shapes
from tfbert.pretrained.weights import initialize_weights
from tfbert.runtime.model_config import HeadConfig, ModelConfig


def test_new_weights_are_a_truncated_normal_that_ignores_its_neighbours():
    shapes = {"a/kernel": (200, 100), "a/bias": (100,), "a/LayerNorm/gamma": (100,)}
    weights = initialize_weights(shapes, CONFIG, seed=1)
    assert np.abs(weights["a/kernel"]).max() <= 0.04
    assert weights["a/kernel"].std() == pytest.approx(0.02 * 0.8796, rel=0.02)
    assert set(weights["a/bias"]) == {0}
    assert set(weights["a/LayerNorm/gamma"]) == {1}
    beside_others = initialize_weights({"b/kernel": (3, 3)} | shapes, CONFIG, seed=1)
    assert np.array_equal(weights["a/kernel"], beside_others["a/kernel"])


@pytest.mark.parametrize("width", [128, 768])
def test_a_new_mlp_head_keeps_the_size_of_its_input_at_any_width(width):
    config = replace(CONFIG, hidden_size=width)
    model = ModelConfig(config, (HeadConfig("a", 2),), head_kind="mlp")
    shapes = {name: shape for name, shape in list_model_shapes(model).items() if "heads/" in name}
    weights = initialize_weights(shapes, config, seed=1)
    x = np.random.default_rng(0).normal(size=(64, width))
    for name in model.hidden_head_layers:
        x = tf.nn.gelu(x @ weights[f"heads/a/{name}/kernel"]).numpy()
    assert 0.5 < np.sqrt(np.mean(x**2)) < 1.5
