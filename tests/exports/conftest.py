"""An export is compared with its run in Keras, which shares no graph with it."""

import pytest


@pytest.fixture(scope="module", autouse=True)
def _runs_predict_with_keras(keras_predicts):
    pass
