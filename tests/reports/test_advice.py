"""The next command that a report suggests."""

import re
from dataclasses import replace

import numpy as np
import pytest

from tests.reports.scores import TASK, score_outputs
from tfbert.models.run.description import read_run
from tfbert.models.run.results import Kept, Results, read_results
from tfbert.reports.advice import advise
from tfbert.reports.findings import Findings


@pytest.mark.parametrize(
    ("right", "width", "words", "command"),
    [
        (120, 128, "A baseline wins.", "--model=auto"),
        (149, 128, "not clearly ahead", "--model=auto"),
        (149, 384, "more labelled rows", ""),
        (180, 128, None, None),
    ],
)
def test_advice_follows_the_evidence(toy_run, right, width, words, command):
    answers = [np.repeat([0, 1], [count, 200 - count]) for count in (right, 150)]
    result = score_outputs([0] * 200, np.eye(3)[answers[0]], baseline=answers[1])
    run = read_run(toy_run)
    encoder = replace(run.model.encoder, hidden_size=width)
    run = replace(run, model=replace(run.model, encoder=encoder))
    advice = advise(
        run, Results("", "", Kept(0, False, True), [], {}), [Findings(TASK, {}, [result])]
    )
    assert len(advice) == bool(words)
    for each in advice:
        assert words in each.reason
        assert "".join(re.findall(r"--model\S*", each.command)) == command


def test_the_advice_of_a_stronger_encoder_keeps_the_class_weights(toy_run):
    answers = np.repeat([0, 1], [120, 80])
    result = score_outputs([0] * 200, np.eye(3)[answers], baseline=np.zeros(200, int))
    run = read_run(toy_run)
    run = replace(run, settings=run.settings | {"class_weights": "balanced"})
    results = replace(read_results(run), history=[])
    [advice] = advise(run, results, [Findings(TASK, {}, [result])])
    assert "--model=auto" in advice.command
    assert "--class_weights=balanced" in advice.command
