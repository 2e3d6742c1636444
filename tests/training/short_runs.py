"""What the tests of training share: a plan for the toy model, and a comparison of two runs."""

import numpy as np

from tests.outputs import weights
from tests.toys import CONFIG, VOCABULARY
from tfbert.models.model import Model
from tfbert.runtime.layout import Layout
from tfbert.runtime.model_config import ModelConfig
from tfbert.settings.finetune import FinetuneSettings
from tfbert.training.recipe.finetuning import plan_finetuning


def make_toy_plan(records, config=CONFIG, **flags):
    """Returns the plan of a run that starts from a pretrained model of this size."""
    start = Model(
        name="toy",
        config=ModelConfig(config, ()),
        vocabulary=VOCABULARY,
        layout=Layout(16, "head"),
        weights={},
    )
    return plan_finetuning(FinetuneSettings(model="toy", **flags), start, records)


def assert_same_weights(run, expected, tolerance):
    for name, value in weights(expected).items():
        np.testing.assert_allclose(weights(run)[name], value, atol=tolerance, err_msg=name)
