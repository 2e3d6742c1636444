"""The verdict in words."""

import numpy as np
import pytest

from tests.reports.scores import TASK, score_outputs
from tfbert.reports.findings import Findings
from tfbert.reports.verdict import state_run_verdict, state_verdict


@pytest.mark.parametrize(
    ("right", "words"),
    [
        (120, "is worse than"),
        (150, "is no better than"),
        (151, "is not clearly better than"),
        (180, "beats"),
    ],
)
def test_the_verdict_is_plain(right, words):
    def answers(right):
        return np.repeat([0, 1], [right, 200 - right])

    result = score_outputs([0] * 200, np.eye(3)[answers(right)], baseline=answers(150))
    assert f"BERT {words} the best baseline (TF-IDF)" in state_run_verdict(
        [Findings(TASK, {}, [result])]
    )


def test_a_constant_answer_is_pointed_out():
    result = score_outputs([0, 1, 2], np.eye(3)[[2, 2, 2]])
    assert "predicts '3' for every row" in state_verdict(Findings(TASK, {}, [result]))[1]
