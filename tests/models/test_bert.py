from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import tensorflow as tf

from tests import plain_bert, toys
from tests.toys import CONFIG, PRUNED_CONFIG, random_features, random_weights
from tfbert.models.multitask_model import MultitaskModel
from tfbert.models.packed_tokens import SelectedTokens
from tfbert.models.packing import pack
from tfbert.models.pretraining_model import PretrainingModel
from tfbert.models.variables import build_from_weights, get_named_variables
from tfbert.pretrained.shapes import list_encoder_shapes, list_model_shapes
from tfbert.runtime.layout import Layout
from tfbert.runtime.model_config import HeadConfig, ModelConfig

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


@pytest.mark.parametrize(
    ("encoder", "pooling", "head_kind"),
    [
        *product([CONFIG], ["pooler", "cls", "mean"], ["linear", "mlp", "bert"]),
        (PRUNED_CONFIG, "pooler", "mlp"),
        (PRUNED_CONFIG, "mean", "bert"),
    ],
)
def test_packed_outputs_and_gradients_equal_the_padded_ones(encoder, pooling, head_kind):
    model = ModelConfig(
        encoder, (HeadConfig("a", 3), HeadConfig("b", 1)), pooling, head_kind=head_kind
    )
    examples = {"a": np.array([0, 2, 3, 6], np.int32), "b": np.array([1, 4, 5], np.int32)}
    weights = constants(list_model_shapes(model))
    ours = build_from_weights(weights, MultitaskModel, model, Layout(16, "head"))
    variables = {name: each.value for name, each in get_named_variables(ours).items()}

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
    variables = get_named_variables(PretrainingModel(config))
    assert {name: each.shape for name, each in variables.items()} == list_model_shapes(config)


def test_the_last_layer_at_some_positions_equals_the_whole_layer_there():
    weights = constants(list_encoder_shapes(CONFIG))
    encoder, places = toys.encoder(CONFIG, weights), np.int32([[13, 0, 8, 8, 9]] * 3)
    examples, positions = (
        np.take_along_axis(each[:3], places, axis=1).ravel()
        for each in (PACKED.example_ids, PACKED.position_ids)
    )
    assert len(set(examples)) > 3
    assert examples.min() >= 0
    expected = plain_bert.sequence_output(weights, CONFIG, FEATURES).numpy()[examples, positions]
    got = encoder.run_last_block(
        encoder.run_lower_blocks(PACKED), SelectedTokens(places, np.int32([0, 1, 2]))
    )
    np.testing.assert_allclose(got, expected, atol=1e-5)


@pytest.mark.parametrize("rate", ["hidden_dropout_prob", "attention_probs_dropout_prob"])
def test_each_rate_acts_in_training_only(rate):
    off = replace(CONFIG, hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    on, weights = replace(off, **{rate: 0.3}), constants(list_encoder_shapes(CONFIG))
    plain = toys.encoder(off, weights)(PACKED, training=True)["sequence_output"]
    encoder = toys.encoder(on, weights)
    assert np.array_equal(encoder(PACKED)["sequence_output"], plain)
    first, second = (encoder(PACKED, training=True)["sequence_output"] for _ in range(2))
    assert not np.allclose(first, plain)
    assert not np.allclose(first, second)
