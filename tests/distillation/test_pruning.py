"""The parts of pruning, against the plain BERT and least squares worked separately."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import tensorflow as tf

from tests import plain_bert, toys
from tfbert.distillation.pruning.cost_model import CostModel
from tfbert.distillation.pruning.curvature import Curvature, measure_curvatures
from tfbert.distillation.pruning.last_norm import align_last_norm
from tfbert.distillation.pruning.sublayers import Sublayer, keep_lowest_layers
from tfbert.distillation.pruning.surgeon import prune_to_seconds
from tfbert.models.model import Model
from tfbert.models.packing import pack
from tfbert.pretrained.shapes import list_model_shapes
from tfbert.runtime.layout import Layout
from tfbert.runtime.model_config import HeadConfig, LayerSize, ModelConfig
from tfbert.training.batches.batch import Batch, Targets

ENCODER = replace(toys.CONFIG, num_attention_heads=4, intermediate_size=48)
FEATURES = toys.random_features(np.random.default_rng(0).integers(3, 17, 40))
TARGETS = Targets(np.arange(40, dtype=np.int32), None, None, None)
BATCH = Batch(pack(*FEATURES), {"a": TARGETS}, dropout_seed=None, noise_seeds=None)
COSTS = CostModel(
    teacher_seconds=1, base_seconds=0, layer_seconds=0, head_seconds=16, unit_seconds=1
)
ATTENTION = Sublayer(0, "attention")
LAYER = "bert/encoder/layer_0"


def make_model(pooling="mean"):
    config = ModelConfig(ENCODER, (HeadConfig("a", 3),), pooling)
    weights = toys.random_weights(list_model_shapes(config))
    layout = Layout(16, "head")
    return Model(
        name="toy", config=config, vocabulary=toys.VOCABULARY, layout=layout, weights=weights
    )


def run_plainly(model):
    return plain_bert.outputs(model.weights, model.config, FEATURES, "a").numpy()


def test_the_curvature_is_that_of_the_plain_model_without_its_padding(monkeypatch):
    model = make_model()
    seen = {}
    real_dense = plain_bert.dense

    def dense(weights, name, x):
        output = real_dense(weights, name, x)
        tape.watch(output)
        seen[name] = (x, output)
        return output

    monkeypatch.setattr(plain_bert, "dense", dense)
    with tf.GradientTape(persistent=True) as tape:
        logits = plain_bert.outputs(model.weights, model.config, FEATURES, "a")
        pooled, _ = seen["heads/a/output"]
        # Examples do not interact, so the gradient of a column's sum is that of each of its values.
        scaled = [x / np.sqrt(np.var(x, axis=0).sum() * len(x)) for x in (logits, pooled)]
        columns = tf.unstack(tf.reduce_sum(tf.concat(scaled, axis=1), axis=0))
    inputs, output = seen[f"{LAYER}/output/dense"]
    gradients = np.concatenate([tape.gradient(column, output) for column in columns])
    gradients = gradients.reshape(-1, ENCODER.hidden_size)
    features = inputs.numpy()[FEATURES.input_mask > 0]

    curvature = measure_curvatures(model, [BATCH] * 12, seed=0)[Sublayer(0, "feed_forward")]
    assert curvature.token_count == 12 * len(features)
    np.testing.assert_allclose(curvature.feature_mean, features.mean(axis=0), atol=1e-5)
    covariance = np.cov(features.T, bias=True)
    np.testing.assert_allclose(curvature.feature_covariance, covariance, atol=1e-4)
    expected = gradients.T @ gradients
    error = np.linalg.norm(curvature.gradient_moment / 12 - expected)
    assert error < 0.2 * np.linalg.norm(expected)  # the noise is sampled 480 times


@pytest.mark.parametrize("seed", range(4))
def test_the_head_that_goes_is_the_one_that_least_squares_misses_least(seed, monkeypatch):
    monkeypatch.setattr("tfbert.distillation.pruning.surgeon._DAMPING", 0)
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(200, 16)) @ rng.normal(size=(16, 16)) + rng.normal(size=16)
    importance = rng.normal(size=(16, 2))
    curvature = Curvature(features.mean(axis=0), np.cov(features.T), importance @ importance.T, 200)
    model = make_model()
    scope = ATTENTION.output_scope
    outputs = plain_bert.dense(model.weights, scope, features)

    fits = []
    for heads in combinations(range(4), 3):
        kept = np.arange(16).reshape(4, 4)[list(heads)].ravel()
        inputs = np.c_[features[:, kept], np.ones(200)]
        solution = np.linalg.lstsq(inputs, outputs, rcond=None)[0]
        loss = np.square((inputs @ solution - outputs) @ importance).sum()
        fits.append((loss, kept, solution))
    _, kept, solution = min(fits, key=lambda fit: fit[0])

    pruned = prune_to_seconds(model, {ATTENTION: curvature}, COSTS, seconds=3.5 * 16)
    assert pruned.encoder.pruned_sizes == (LayerSize(3, 48), LayerSize(4, 48))
    np.testing.assert_allclose(pruned.weights[f"{scope}/kernel"], solution[:-1], atol=1e-4)
    np.testing.assert_allclose(pruned.weights[f"{scope}/bias"], solution[-1], atol=1e-4)
    key = f"{LAYER}/attention/self/key/kernel"
    np.testing.assert_array_equal(pruned.weights[key], model.weights[key][:, kept])


@pytest.mark.parametrize("pooling", ["mean", "pooler"])
def test_a_repeated_head_and_constant_units_go_without_a_change_in_the_outputs(pooling):
    model = make_model(pooling)
    for part in ("query", "key", "value"):
        for name in ("kernel", "bias"):
            values = model.weights[f"{LAYER}/attention/self/{part}/{name}"]
            values[..., 12:] = values[..., :4]
    model.weights["bert/encoder/layer_1/intermediate/dense/kernel"][:, ::3] = 0
    model.weights["bert/encoder/layer_1/intermediate/dense/bias"][::3] = 1

    curvatures = measure_curvatures(model, [BATCH], seed=0)
    whole_seconds = COSTS.estimate_feature_seconds(ENCODER.layer_sizes)
    pruned = prune_to_seconds(model, curvatures, COSTS, seconds=whole_seconds - 31)
    assert pruned.encoder.pruned_sizes == (LayerSize(3, 48), LayerSize(4, 32))
    np.testing.assert_allclose(run_plainly(pruned), run_plainly(model), atol=0.01)

    thinnest = prune_to_seconds(model, curvatures, COSTS, seconds=1)
    assert thinnest.encoder.pruned_sizes == (LayerSize(1, 16),) * 2
    assert np.abs(run_plainly(thinnest) - run_plainly(model)).max() > 0.1


def test_the_new_top_layer_gets_the_mean_and_the_spread_of_the_teacher_s():
    teacher = make_model("cls")
    student = align_last_norm(keep_lowest_layers(teacher, 1), teacher, [BATCH])
    found, expected = (
        plain_bert.sequence_output(model.weights, model.encoder, FEATURES).numpy()[:, 0]
        for model in (student, teacher)
    )
    np.testing.assert_allclose(found.mean(axis=0), expected.mean(axis=0), atol=1e-4)
    assert found.var(axis=0).sum() == pytest.approx(expected.var(axis=0).sum(), rel=1e-3)
