import numpy as np
import pytest

from tests import toys
from tests.toy_runs import NAMES, TEA, make_run
from tfbert.models import inference
from tfbert.models.keras_engine import build_inference_model
from tfbert.models.run.description import read_run
from tfbert.models.run.storage import read_weights
from tfbert.runtime.layout import Features, Layout


@pytest.mark.parametrize("batch_size", [1, 7, 128])
def test_requests_of_any_size_meet_four_shapes_and_get_the_padded_outputs(batch_size, monkeypatch):
    run = read_run(make_run(tasks=(TEA, NAMES)))
    model = build_inference_model(run.model, run.layout, read_weights(run))
    model.layout = Layout(128, "head")
    predictor, shapes, rng = inference.Predictor(model, batch_size), set(), np.random.default_rng(0)
    traced = predictor._function

    def watched(wanted):
        def call(*arrays):
            shapes.add(tuple(each.shape for each in arrays))
            return traced(wanted)(*arrays)

        return call

    monkeypatch.setattr(predictor, "_function", watched)
    for longest in (4, 30, 128):
        features = toys.random_features(rng.integers(2, longest + 1, 128), 128)
        expected = model(features)
        for count in (1, 2, 3, 9, 17, 50, 128):
            some = Features(*(each[:count] for each in features))
            for task in ("tea", "names"):
                np.testing.assert_allclose(predictor(some, task), expected[task][:count], atol=1e-4)
    assert 2 <= len(shapes) <= 4
