import numpy as np
import pytest
from scipy.special import softmax

from tfbert.heads.calibration.temperature import fit_logit_scale
from tfbert.runtime.task import Task

TASK = Task("t")


def test_the_temperature_that_made_the_labels_is_found():
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(20_000, 4))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    assert fit_logit_scale(TASK, labels, 3 * logits) == pytest.approx(1 / 3, rel=0.03)


def test_a_few_right_answers_give_no_certainty():
    logits = np.eye(2)[[0, 1, 0, 1]]
    assert softmax(fit_logit_scale(TASK, np.array([0, 1, 0, 1]), logits) * logits[0])[
        0
    ] == pytest.approx(0.9, abs=1e-3)
