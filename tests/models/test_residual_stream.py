"""Under float16, a pre-norm encoder's residual stream may pass that type's limit."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from tests.toys import CONFIG, random_features, random_weights
from tfbert.models.multitask_model import MultitaskModel
from tfbert.models.packing import pack
from tfbert.models.variables import build_from_weights
from tfbert.pretrained.shapes import list_model_shapes
from tfbert.runtime.layout import Layout
from tfbert.runtime.model_config import HeadConfig, ModelConfig

FLOAT16_MAX = 65_504
PACKED = pack(*random_features([16, 3, 9, 5]))
HEADS = (HeadConfig("texts", 3), HeadConfig("tokens", 2, per_token=True))


def build_models(has_biases, head_kind="linear"):
    """Returns one model in float32 and in float16. Its first block makes one unit huge."""
    encoder = replace(CONFIG, num_hidden_layers=3, pre_norm=True, has_biases=has_biases)
    config = ModelConfig(encoder, HEADS, pooling="cls", head_kind=head_kind)
    weights = random_weights(list_model_shapes(config))
    weights["bert/encoder/layer_0/output/dense/kernel"][:, 0] = 20_000
    return [
        build_from_weights(weights, MultitaskModel, config, Layout(16, "head"), dtype=dtype)
        for dtype in ("float32", "mixed_float16")
    ]


@pytest.mark.parametrize(("has_biases", "head_kind"), [(False, "linear"), (True, "bert")])
def test_inference_gives_the_outputs_of_float32(has_biases, head_kind):
    exact, half = build_models(has_biases, head_kind)
    block_input = half.encoder.run_lower_blocks(PACKED)
    assert np.max(block_input.hidden_states) > 2 * FLOAT16_MAX
    assert half.encoder.run_last_block(block_input).dtype == tf.float16
    for task, expected in exact(PACKED).items():
        np.testing.assert_allclose(half(PACKED)[task], expected, atol=0.02)
    vectors = [model.encoder.embed(PACKED, "mean", [0, 2]) for model in (half, exact)]
    np.testing.assert_allclose(*vectors, rtol=0.01, atol=0.02)


def test_training_gives_the_gradients_of_float32():
    gradients = []
    for model in build_models(has_biases=False):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(PACKED, seed=tf.constant(1))["texts"] ** 2)
        by_variable = tape.gradient(loss, model.trainable_variables)
        dense = [tf.convert_to_tensor(each) for each in by_variable if each is not None]
        gradients.append(np.concatenate([np.ravel(each) for each in dense]))
    exact, half = gradients
    assert np.linalg.norm(half - exact) < 0.02 * np.linalg.norm(exact)


def test_the_blocks_still_multiply_in_float16():
    _, half = build_models(has_biases=False)
    graph = tf.function(lambda: half(PACKED), autograph=False).get_concrete_function().graph
    products = [op for op in graph.get_operations() if "MatMul" in op.type]
    assert {op.outputs[0].dtype for op in products} == {tf.float16}
