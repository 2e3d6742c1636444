"""Which engine runs a model, and that both give what the padded Keras model does."""

from dataclasses import replace

import numpy as np
import pytest

from tests import plain_bert, toys
from tests.toy_runs import NAMES, TEA, make_run
from tfbert.models import keras_engine
from tfbert.models.engines import EngineUse, choose_engine, reload_engine, with_onnx_graph
from tfbert.models.keras_engine import KerasEngine, build_inference_model
from tfbert.models.onnx.model import build_whole_graph
from tfbert.runtime.features import featurize
from tfbert.runtime.layout import Features, Layout
from tfbert.runtime.onnx_engine import OnnxEngine
from tfbert.runtime.tokenizer import build_tokenizer


@pytest.fixture
def model():
    return toys.loaded(make_run(tasks=(TEA, NAMES)))


@pytest.fixture
def features():
    return toys.random_features(np.array([3, 16, 9, 2, 9]), 16)


@pytest.mark.parametrize("batch_size", [1, 7, 128])
def test_requests_of_any_size_meet_four_shapes_and_get_the_padded_outputs(
    model, batch_size, monkeypatch
):
    model = replace(model, layout=Layout(128, "head"))
    padded_model = build_inference_model(model.config, model.layout, model.weights)
    engine = choose_engine(model, EngineUse.PROBING, batch_size=batch_size)
    shapes = set()
    trace = keras_engine._Replica._trace

    def watch(replica, request):
        def call(*arrays):
            shapes.add(tuple(array.shape for array in arrays))
            return trace(replica, request)(*arrays)

        return call

    monkeypatch.setattr(keras_engine._Replica, "_trace", watch)
    rng = np.random.default_rng(0)
    for longest in (4, 30, 128):
        features = toys.random_features(rng.integers(2, longest + 1, 128), 128)
        expected = padded_model(features)
        for count in (1, 2, 3, 9, 17, 50, 128):
            first_rows = Features(*(array[:count] for array in features))
            for task in ("tea", "names"):
                logits = engine.logits(first_rows, task)
                np.testing.assert_allclose(logits, expected[task][:count], atol=1e-4)
    assert 2 <= len(shapes) <= 4


def test_the_engine_follows_the_use_the_encoder_s_width_and_any_graph(model, monkeypatch):
    def uses_of_keras(model):
        return {use.name for use in EngineUse if isinstance(choose_engine(model, use), KerasEngine)}

    monkeypatch.setattr("tfbert.models.engines.has_only_one_cpu", lambda: True)
    assert uses_of_keras(model) == {"PROBING"}
    with monkeypatch.context() as patch:
        patch.setattr("tfbert.models.engines._MAX_SMALL_MODEL_WEIGHTS", 100)
        assert uses_of_keras(model) == {"PREDICTION", "PROBING"}
    monkeypatch.setattr("tfbert.models.gpu_presence.may_have_gpu", lambda: True)
    assert uses_of_keras(model) == {"PROBING"}  # a driver, whose GPU TensorFlow cannot use
    monkeypatch.setattr("tfbert.models.engines._MAX_LIGHT_WIDTH", 0)
    monkeypatch.setattr("tfbert.models.tensorflow_backend.has_gpu", lambda: True)
    assert uses_of_keras(model) == {"PREDICTION", "PROBING", "SCORING", "BULK"}
    assert uses_of_keras(with_onnx_graph(model)) == set()


def test_both_engines_give_the_same_logits_and_vectors(model, features, monkeypatch):
    monkeypatch.setattr("tfbert.models.engines.has_only_one_cpu", lambda: True)
    onnx = choose_engine(model, EngineUse.SCORING)
    keras = choose_engine(model, EngineUse.PROBING, xla=False)
    assert isinstance(onnx, OnnxEngine)
    expected_logits, expected_vectors = keras.run_heads(features, ["tea"], with_vectors=["tea"])[
        "tea"
    ]
    logits, vectors = onnx.run_heads(features, ["tea"], with_vectors=["tea"])["tea"]
    np.testing.assert_allclose(logits, expected_logits, atol=1e-4)
    np.testing.assert_allclose(vectors.below_last, expected_vectors.below_last, atol=1e-4)
    np.testing.assert_allclose(vectors.head_input, expected_vectors.head_input, atol=1e-4)

    kernel = model.weights["heads/tea/output/kernel"]
    bias = model.weights["heads/tea/output/bias"]
    np.testing.assert_allclose(vectors.head_input @ kernel + bias, logits, atol=1e-4)


@pytest.mark.parametrize("is_int8", [False, True])
@pytest.mark.parametrize(
    ("hidden_size", "pooling"),
    [(64, "pooler"), (64, "mean"), (384, "mean")],  # the widest has two sessions, and four bits
)
def test_a_pruned_graph_matches_plain_bert_and_ignores_the_batch(hidden_size, pooling, is_int8):
    config = replace(toys.PRUNED_CONFIG, hidden_size=hidden_size)
    # Only heads that all pool let the last layer run for [CLS] alone.
    tasks = (TEA,) if pooling == "pooler" else (TEA, NAMES)
    scale = 0.8 * hidden_size**-0.5
    model = toys.loaded(make_run(tasks=tasks, config=config, scale=scale, pooling=pooling))
    graph = build_whole_graph(model, is_int8=is_int8)
    engine = OnnxEngine(graph, model.config, model.layout, threads=2)
    texts = [text for text, _ in toys.reviews(90)]
    features, _ = featurize(build_tokenizer(model.vocabulary), [texts], model.layout)
    tolerance = 0.2 if is_int8 else 1e-4
    # For [CLS] alone, a single text's products are of a vector, whose sums round otherwise.
    batch_tolerance = 2e-6 if pooling == "pooler" else 0

    for task in tasks:
        logits = engine.logits(features, task.name)
        alone = [engine.logits(features.select([row]), task.name) for row in range(90)]
        np.testing.assert_allclose(logits, np.concatenate(alone), rtol=0, atol=batch_tolerance)

        expected = plain_bert.outputs(model.weights, model.config, features, task.name).numpy()
        if task is NAMES:
            logits = logits[features.input_mask == 1]
            expected = expected[features.input_mask == 1]
        assert abs(logits - expected).mean() < tolerance * expected.std(axis=0).mean()


@pytest.mark.parametrize("is_light", [True, False])
def test_a_reloaded_engine_runs_the_new_weights(model, features, is_light, monkeypatch):
    monkeypatch.setattr("tfbert.models.engines.is_light", lambda encoder: is_light)
    engine = choose_engine(model, EngineUse.SCORING, xla=False)
    before = engine.logits(features, "tea")
    name = "heads/tea/output/bias"
    shifted = model.with_weights({**model.weights, name: model.weights[name] + 1})
    after = reload_engine(engine, shifted).logits(features, "tea")
    np.testing.assert_allclose(after, before + 1, atol=1e-5)
