from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from tests import plain_bert, toys
from tests.toys import CONFIG, random_features, random_weights
from tfbert.models.bert import Places
from tfbert.models.heads import MultitaskModel, PretrainingModel
from tfbert.models.layers import dropout, from_weights, named_variables
from tfbert.models.packing import pack
from tfbert.pretrained.weights import encoder_shapes, model_shapes, new_weights
from tfbert.runtime.config import HeadConfig, ModelConfig
from tfbert.runtime.features import Layout

FEATURES = random_features([16, 3, 9, 5, 2, 7, 4])
PACKED = pack(*FEATURES)


def constants(shapes):
    return {name: tf.constant(value) for name, value in random_weights(shapes).items()}


def with_gradients(function, weights):
    with tf.GradientTape() as tape:
        tape.watch(weights)
        outputs = function(weights)
        loss = sum(tf.reduce_sum(tf.sin(each)) for each in outputs.values())
    gradients = tape.gradient(loss, weights)
    return outputs | {name: tf.convert_to_tensor(each) for name, each in gradients.items()}


@pytest.mark.parametrize("head_kind", ["linear", "mlp", "bert"])
@pytest.mark.parametrize("pooling", ["pooler", "cls", "mean"])
def test_packed_outputs_and_gradients_equal_the_padded_ones(pooling, head_kind):
    model = ModelConfig(
        CONFIG, (HeadConfig("a", 3), HeadConfig("b", 1)), pooling, head_kind=head_kind
    )
    examples = {"a": np.array([0, 2, 3, 6], np.int32), "b": np.array([1, 4, 5], np.int32)}
    weights = constants(model_shapes(model))
    ours = from_weights(weights, MultitaskModel, model, Layout(16, "head"))
    variables = {name: each.value for name, each in named_variables(ours).items()}

    def padded(w):
        return {
            task: tf.gather(plain_bert.outputs(w, model, FEATURES, task), own)
            for task, own in examples.items()
        }

    def run(inputs):
        return with_gradients(lambda _: ours(inputs, examples=examples), variables)

    compiled = tf.function(run, jit_compile=head_kind == "linear", autograph=False)
    expected = with_gradients(padded, weights)
    assert len(PACKED.input_ids) < len(FEATURES.input_ids)
    for got in (compiled(PACKED), run(FEATURES._asdict())):
        assert got.keys() == expected.keys() > weights.keys()
        for name, value in expected.items():
            np.testing.assert_allclose(got[name], value, atol=1e-5, rtol=1e-5, err_msg=name)


@pytest.mark.parametrize(("mlm", "nsp"), [("tied", True), ("linear", False)])
def test_a_pretraining_model_has_the_weights_that_its_config_lists(mlm, nsp):
    config = ModelConfig(CONFIG, (), mlm=mlm, nsp=nsp)
    variables = named_variables(PretrainingModel(config))
    assert {name: each.shape for name, each in variables.items()} == model_shapes(config)


def test_the_last_layer_at_some_positions_equals_the_whole_layer_there():
    weights = constants(encoder_shapes(CONFIG))
    encoder, places = toys.encoder(CONFIG, weights), np.int32([[13, 0, 8, 8, 9]] * 3)
    examples, positions = (
        np.take_along_axis(each[:3], places, axis=1).ravel()
        for each in (PACKED.example_ids, PACKED.position_ids)
    )
    assert len(set(examples)) > 3
    assert examples.min() >= 0
    expected = plain_bert.sequence_output(weights, CONFIG, FEATURES).numpy()[examples, positions]
    got = encoder.last(encoder.below_last(PACKED), Places(places, np.int32([0, 1, 2])))
    np.testing.assert_allclose(got, expected, atol=1e-5)


def test_dropout_keeps_its_share_and_depends_on_the_seed_and_the_place():
    def dropped(seed, name):
        return dropout(tf.ones([500, 128]), 0.1, tf.constant(seed), name).numpy()

    first = dropped(1, "a")
    assert np.unique(first) == pytest.approx([0, 1 / 0.9])
    assert np.mean(first == 0) == pytest.approx(0.1, abs=0.005)
    assert np.array_equal(first, dropped(1, "a"))
    for other in (dropped(2, "a"), dropped(1, "b"), np.roll(first, 1, 0), np.roll(first, 1, 1)):
        assert np.mean((first == 0) & (other == 0)) == pytest.approx(0.01, abs=0.002)


@pytest.mark.parametrize("rate", ["hidden_dropout_prob", "attention_probs_dropout_prob"])
def test_each_rate_acts_in_training_only(rate):
    off = replace(CONFIG, hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    on, weights = replace(off, **{rate: 0.3}), constants(encoder_shapes(CONFIG))
    plain = toys.encoder(off, weights)(PACKED, training=True)["sequence_output"]
    encoder = toys.encoder(on, weights)
    assert np.array_equal(encoder(PACKED)["sequence_output"], plain)
    first, second = (encoder(PACKED, training=True)["sequence_output"] for _ in range(2))
    assert not np.allclose(first, plain)
    assert not np.allclose(first, second)


def test_new_weights_are_a_truncated_normal_that_ignores_its_neighbours():
    shapes = {"a/kernel": (200, 100), "a/bias": (100,), "a/LayerNorm/gamma": (100,)}
    weights = new_weights(shapes, CONFIG, seed=1)
    assert np.abs(weights["a/kernel"]).max() <= 0.04
    assert weights["a/kernel"].std() == pytest.approx(0.02 * 0.8796, rel=0.02)
    assert set(weights["a/bias"]) == {0}
    assert set(weights["a/LayerNorm/gamma"]) == {1}
    beside_others = new_weights({"b/kernel": (3, 3)} | shapes, CONFIG, seed=1)
    assert np.array_equal(weights["a/kernel"], beside_others["a/kernel"])


@pytest.mark.parametrize("width", [128, 768])
def test_a_new_mlp_head_keeps_the_size_of_its_input_at_any_width(width):
    config = replace(CONFIG, hidden_size=width)
    model = ModelConfig(config, (HeadConfig("a", 2),), head_kind="mlp")
    shapes = {name: shape for name, shape in model_shapes(model).items() if "heads/" in name}
    weights = new_weights(shapes, config, seed=1)
    x = np.random.default_rng(0).normal(size=(64, width))
    for name in model.hidden_head_layers:
        x = tf.nn.gelu(x @ weights[f"heads/a/{name}/kernel"]).numpy()
    assert 0.5 < np.sqrt(np.mean(x**2)) < 1.5
